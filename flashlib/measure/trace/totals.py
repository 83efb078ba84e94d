"""Adds up a whole program: its kernels, and the plain JAX round them, through its loops."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from flashlib.measure.chips import Chip, MiB
from flashlib.measure.jaxprs.equations import inner_jaxprs
from flashlib.measure.jaxprs.flattening import Op, UnpriceableError
from flashlib.measure.jaxprs.known import KnownValues
from flashlib.measure.trace.control_flow import Visit
from flashlib.measure.trace.cores import core_of
from flashlib.measure.trace.cost import Cost, cheapest
from flashlib.measure.trace.footprint import spare_vmem
from flashlib.measure.trace.fusing import Array, Stage, Stages
from flashlib.measure.trace.kernel import Kernel, follow_kernel
from flashlib.measure.trace.pipeline import demand_of, time_kernel
from flashlib.measure.trace.sizes import LANES
from flashlib.measure.trace.work import depth_of

MOST_TURNS = 5000  # of loops that have to be followed a turn at a time
LARGEST_SIDE_ARRAY = 16 * MiB
_UNCOUNTED = ("conv_general_dilated", "ragged_dot_general")  # matmuls by another name


class Adder:
    """`kernels` has each Pallas call that the program may reach, as it was first followed."""

    def __init__(self, chip: Chip, program: Stages) -> None:
        self.chip, self.core = chip, core_of(chip.name)
        self.arguments = set(program.inputs)
        self.outside = {*program.inputs, *program.outputs}
        plain = [stage for stage in program.stages if not stage.operands]
        made = {array for stage in plain for array in stage.writes} - self.outside
        self.in_vmem = set(filter(_is_side_array, made))
        self.fetched: set[Array] = set()  # side arrays, which plain JAX reads only once
        self.kernels: dict[Op, Kernel] = {}
        self.turns = 0

    def cost(self, program: Stages, known: KnownValues) -> Cost:
        return sum((self._stage(stage, known) for stage in program.stages), Cost())

    def _stage(self, stage: Stage, known: KnownValues) -> Cost:
        op = stage.op
        if op and op.name == "pallas_call":
            return self._kernel(op, stage.operands, known)
        if op and op.name == "cond":
            return self._branch(op, stage.bodies, known)
        if op and op.bodies:
            scanned = sum(array.size for array in self.arguments.intersection(stage.scanned))
            return self._loop(op, stage.bodies[-1], known) + Cost(from_arguments=scanned)
        return self._plain(stage)

    def _plain(self, stage: Stage) -> Cost:
        reads = {a: n for a, n in stage.reads.items() if a not in self.in_vmem | self.fetched}
        writes = {a: n for a, n in stage.writes.items() if a not in self.in_vmem}
        self.fetched.update(filter(_is_side_array, reads))
        read, written = sum(reads.values()), sum(writes.values())
        flops = matmul_flops(stage.op) if stage.op else 0
        moved = [*reads.items(), *writes.items()]
        too_large = {a for a in writes.keys() - self.outside if a.size > spare_vmem(self.chip)}
        return Cost(
            flops=flops,
            seconds=max(flops / self.chip.peak_flops, self.core.transfer_seconds(read, written)),
            traffic=read + written,
            avoidable=sum(size for array, size in moved if self._may_stay_in_vmem(array)),
            spilled=2 * sum(writes[array] for array in too_large),
            from_arguments=sum(stage.reads[array] for array in self.arguments & stage.reads.keys()),
            leaves_out=f"the work of `{stage.op.name}`"
            if stage.op and _is_opaque(stage.op)
            else "",
        )

    def _kernel(self, op: Op, arrays: list[Array], known: KnownValues) -> Cost:
        in_vmem = [at for at, array in enumerate(arrays) if array in self.in_vmem]
        kernel = follow_kernel(op, known.tables(op.inputs), in_vmem)
        if op not in self.kernels or self.kernels[op].hides_time:
            self.kernels[op] = kernel
        visits = [event for event in kernel.events if isinstance(event, Visit)]
        each = {run: sum(map(matmul_flops, run.ops)) for run in {visit.run for visit in visits}}
        cost = Cost(
            flops=sum(len(visit.steps) * each[visit.run] for visit in visits),
            traffic=kernel.traffic(),
            avoidable=sum(
                track.traffic
                for track in kernel.tracks
                if self._may_stay_in_vmem(arrays[track.window.position], track.window.shape)
            ),
            hides_flops=kernel.hides_time,
            hides_traffic=kernel.hides_traffic,
        )
        try:
            seconds = time_kernel(demand_of(kernel, self.core), self.core).seconds
        except UnpriceableError as error:
            return dataclasses.replace(cost, hides_time=str(error))
        return dataclasses.replace(cost, seconds=seconds)

    def _may_stay_in_vmem(self, array: Array, kernels_shape: Sequence[int] = ()) -> bool:
        """An intermediate array may. So may XLA's copy of one that a kernel needs padded."""
        is_copied = len(kernels_shape) > 1 and kernels_shape[-1] % LANES != 0
        return (is_copied or array not in self.outside) and array.size <= spare_vmem(self.chip)

    def _branch(self, op: Op, branches: list[Stages], known: KnownValues) -> Cost:
        def cost(number: int) -> Cost:
            return self.cost(branches[number], KnownValues(op.bodies[number], [], known))

        if (which := known[op.inputs[0]]) is not None:
            return cost(int(np.clip(which, 0, len(branches) - 1)))
        least = cheapest([cost(number) for number in range(len(branches))])
        return least + Cost(
            leaves_out="the dearer side of a branch that the trace could not follow"
        )

    def _loop(self, op: Op, stages: Stages, known: KnownValues) -> Cost:
        any_turn = self.cost(stages, KnownValues(op.bodies[-1], [], known))
        turns_may_differ = any_turn.hides_flops or any_turn.leaves_out
        if op.turns is None or turns_may_differ:
            followed = self._turn_by_turn(op, stages, known)
            if followed is not None:
                return followed
        if op.turns is None:
            return any_turn * 0 + Cost(leaves_out="a loop whose length the trace could not find")
        return any_turn * op.turns

    def _turn_by_turn(self, op: Op, stages: Stages, known: KnownValues) -> Cost | None:
        body, total = op.bodies[-1], Cost()
        carry, scanned = known.tables(op.carry), known.tables(op.scanned)
        if op.params.get("reverse"):
            scanned = [x if x is None else x[::-1] for x in scanned]
        for turn in itertools.count():
            goes_on = _test(op, carry, known) if op.turns is None else turn < op.turns
            if goes_on is None or self.turns >= MOST_TURNS:
                return None
            if not goes_on:
                break
            self.turns += 1
            inside = KnownValues(
                body, [*carry, *(x if x is None else x[turn] for x in scanned)], known
            )
            total += self.cost(stages, inside)
            carry = inside.tables(body.outputs[: len(carry)])
        return total


def _is_side_array(array: Array) -> bool:
    """Positions and masks. XLA keeps in VMEM those that a program works out for its kernels."""
    return array.is_whole_numbers and array.size <= LARGEST_SIDE_ARRAY


def _is_opaque(op: Op) -> bool:
    """A scatter's or a reduction's own program only combines two numbers."""
    has_program = any(inner_jaxprs(op.equation))
    only_combines = op.name.startswith(("scatter", "reduce"))
    return (has_program and not only_combines) or op.name in _UNCOUNTED


def _test(loop: Op, carry: list[Any], known: KnownValues) -> bool | None:
    goes_on = KnownValues(loop.bodies[0], carry, known)[loop.bodies[0].outputs[0]]
    return None if goes_on is None else bool(np.any(goes_on))


def matmul_flops(op: Op) -> int:
    return 2 * math.prod(op.outputs[0].shape) * depth_of(op) if op.name == "dot_general" else 0
