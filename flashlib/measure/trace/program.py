"""Adds up a whole program: its kernels, and the plain JAX round them, through its loops."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from flashlib.measure.chips import Chip
from flashlib.measure.trace.cores import core_of
from flashlib.measure.trace.flattening import Body, Op, UnpriceableError, Value
from flashlib.measure.trace.footprint import spare_vmem
from flashlib.measure.trace.fusing import Stage, Stages
from flashlib.measure.trace.kernel import Kernel, follow_kernel
from flashlib.measure.trace.known import Known
from flashlib.measure.trace.pipeline import demand_of, time_kernel
from flashlib.measure.trace.walking import Visit

MOST_TURNS = 5000  # of loops that have to be followed a turn at a time
_UNCOUNTED = ("conv_general_dilated", "ragged_dot_general")  # matmuls by another name


@dataclasses.dataclass(frozen=True)
class Cost:
    flops: float = 0  # in matmuls
    traffic: float = 0
    spilled: float = 0  # the traffic of intermediate arrays that VMEM could not hold
    seconds: float = 0
    # What could not be followed, if anything.
    hides_time: str = ""
    hides_traffic: str = ""
    leaves_out: str = ""  # then every figure is a lower bound

    def __add__(self, other: "Cost") -> "Cost":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Cost(*((a or b) if isinstance(a, str) else a + b for a, b in pairs))

    def __mul__(self, times: int) -> "Cost":
        return Cost(*(x if isinstance(x, str) else x * times for x in vars(self).values()))

    @property
    def is_sure(self) -> bool:
        return not (self.hides_time or self.hides_traffic or self.leaves_out)


class Adder:
    """`kernels` has each Pallas call that the program may reach, as it was first followed."""

    def __init__(self, chip: Chip, program: Stages) -> None:
        self.chip, self.core = chip, core_of(chip.name)
        self.outside = {*program.inputs, *program.outputs}
        self.kernels: dict[Op, Kernel] = {}
        self.turns = 0

    def cost(self, program: Stages, known: Known) -> Cost:
        return sum((self._stage(stage, known) for stage in program.stages), Cost())

    def _stage(self, stage: Stage, known: Known) -> Cost:
        op = stage.op
        if op and op.name == "pallas_call":
            return self._kernel(op, known)
        if op and op.name == "cond":
            return self._branch(op, stage.bodies, known)
        if op and op.bodies:
            return self._loop(op, stage.bodies[-1], known)
        flops = matmul_flops(op) if op else 0
        read, written = sum(stage.reads.values()), sum(stage.writes.values())
        large = [a for a in stage.writes.keys() - self.outside if a.size > spare_vmem(self.chip)]
        return Cost(
            flops,
            read + written,
            2 * sum(stage.writes[array] for array in large),
            max(flops / self.chip.peak_flops, self.core.transfer_seconds(read, written)),
            leaves_out=f"the FLOPs of `{op.name}`" if op and op.name in _UNCOUNTED else "",
        )

    def _kernel(self, op: Op, known: Known) -> Cost:
        kernel = follow_kernel(op, [known[x] if _may_be_table(x) else None for x in op.inputs])
        if op not in self.kernels or self.kernels[op].hides_time:
            self.kernels[op] = kernel
        visits = [event for event in kernel.events if isinstance(event, Visit)]
        each = {run: sum(map(matmul_flops, run.ops)) for run in {visit.run for visit in visits}}
        flops = sum(len(visit.steps) * each[visit.run] for visit in visits)
        cost = Cost(flops, kernel.traffic(), hides_traffic=kernel.hides_traffic)
        try:
            seconds = time_kernel(demand_of(kernel, self.core), self.core).seconds
        except UnpriceableError as error:
            return dataclasses.replace(cost, hides_time=str(error))
        return dataclasses.replace(cost, seconds=seconds)

    def _branch(self, op: Op, branches: list[Stages], known: Known) -> Cost:
        def cost(number: int) -> Cost:
            return self.cost(branches[number], Known(op.bodies[number], [], known))

        if (which := known[op.inputs[0]]) is not None:
            return cost(int(np.clip(which, 0, len(branches) - 1)))
        costs = [vars(cost(number)).values() for number in range(len(branches))]
        least = [max(x) if isinstance(x[0], str) else min(x) for x in zip(*costs, strict=True)]
        return Cost(*least) + Cost(leaves_out="the dearer side of a branch that depends on data")

    def _loop(self, op: Op, stages: Stages, known: Known) -> Cost:
        any_turn = self.cost(stages, Known(op.bodies[-1], [], known))
        if op.turns is not None and any_turn.is_sure:
            return any_turn * op.turns
        if (followed := self._turn_by_turn(op, stages, known)) is not None:
            return followed
        if op.turns is not None:
            return any_turn * op.turns
        return any_turn * 0 + Cost(leaves_out="a loop whose length the trace could not find")

    def _turn_by_turn(self, op: Op, stages: Stages, known: Known) -> Cost | None:
        body, total, turn = op.bodies[-1], Cost(), 0
        carry = _tables(op.carry, known)
        scanned = _tables(op.scanned, known)
        if op.params.get("reverse"):
            scanned = [x if x is None else x[::-1] for x in scanned]
        while turn < op.turns if op.turns is not None else (goes_on := _test(op, carry, known)):
            if (spent := self.turns) >= MOST_TURNS:
                return None
            self.turns = spent + 1
            inside = Known(body, [*carry, *(x if x is None else x[turn] for x in scanned)], known)
            total, turn = total + self.cost(stages, inside), turn + 1
            carry = _tables(body.outputs[: len(carry)], inside)
        return None if op.turns is None and goes_on is None else total


def _test(loop: Op, carry: list[Any], known: Known) -> bool | None:
    test: Body = loop.bodies[0]
    goes_on = Known(test, carry, known)[test.outputs[0]]
    return None if goes_on is None else bool(np.any(goes_on))


def _may_be_table(value: Value) -> bool:
    return getattr(value.aval.dtype, "kind", "") in ("i", "u", "b")


def _tables(values: Sequence[Value], known: Known) -> list[Any]:
    found = [known[value] if _may_be_table(value) else None for value in values]
    return [x if x is None else np.asarray(x) for x in found]


def matmul_flops(op: Op) -> int:
    if op.name != "dot_general":
        return 0
    (inner, _), _ = op.params["dimension_numbers"]
    return 2 * math.prod(op.outputs[0].shape) * math.prod(op.inputs[0].shape[i] for i in inner)
