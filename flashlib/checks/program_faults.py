"""Faults that an answer's trace shows. They are asked for only once its values are wrong."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from flashlib.checks import grid_faults, provenance
from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import Case
from flashlib.checks.inputs import LOGIT
from flashlib.checks.rubric import Outcome
from flashlib.checks.verdict import Diagnosis
from flashlib.measure.jaxprs.equations import equations
from flashlib.measure.jaxprs.flattening import Op, Value, flatten

MOVES = ("broadcast_in_dim", "convert_element_type", "reshape", "squeeze", "transpose", "slice")
UPDATES = ("scatter", "scatter-add", "dynamic_update_slice")


class Trace:
    """The operations that the results depend on, those of kernels among them."""

    def __init__(self, program: Any) -> None:
        self.program = program
        outer = list(flatten(program).every_op())
        kernels = (flatten(op.params["jaxpr"], True) for op in outer if op.name == "pallas_call")
        self.ops = outer + [op for kernel in kernels for op in kernel.every_op()]
        self.makers = {x: op for op in self.ops for x in op.outputs}
        self.starts = {
            inside: first
            for op in self.ops
            if op.carry
            for inside, first in zip(op.bodies[-1].inputs, op.carry, strict=False)
        }

    def named(self, *names: str) -> list[Op]:
        return [op for op in self.ops if op.name in names]

    def origin(self, x: Value) -> Value:
        """Back through casts and changes of shape, and from a loop's carry to its start."""
        if x in self.makers and self.makers[x].name in MOVES:
            return self.origin(self.makers[x].inputs[0])
        return self.origin(self.starts[x]) if x in self.starts else x

    def maker(self, x: Value) -> str:
        return getattr(self.makers.get(self.origin(x)), "name", "")

    def in_bf16(self, values: Iterable[Value]) -> set[str]:
        """The operations that made those of the values that are bf16."""
        return {self.maker(x) for x in values if getattr(x.aval, "dtype", None) == "bfloat16"}

    def behind(self, ops: Sequence[Op]) -> set[Value]:
        """The values that these operations' inputs are made from, within one turn of a loop."""
        found, pending = set(), [x for op in ops for x in op.inputs]
        while pending:
            if (x := pending.pop()) not in found:
                found.add(x)
                pending += self.makers[x].inputs if x in self.makers else []
        return found


def _traced(answer: Answer, case: Case) -> Trace | None:
    try:
        return Trace(answer.jaxpr(case))
    except Diagnosis:  # NumPy, or Python that needs the values
        return None


def causes(answer: Answer, model: Function, failed: Sequence[Outcome]) -> Iterator[Diagnosis]:
    """A fault is named only on the kind of input that it would spoil."""
    case, kinds = failed[0].case, {outcome.case.kind for outcome in failed}
    if not (trace := _traced(answer, case)):
        return
    if case.kind == "ordinary":
        found = [_dropped_update(trace), grid_faults.cause(trace.program, model, failed[0])]
        found += [_sum_from_minus_inf(trace)] if np.isnan(failed[0].got[0]).any() else []
    else:
        found = [find(trace) for kind, find in _BY_TRAP if kind in kinds]
    yield from filter(None, found)


def compares_no_positions(answer: Answer, case: Case) -> bool:
    """Nor does it hold a mask that NumPy made."""
    trace = _traced(answer, case)
    return trace is not None and not (
        any(op.outputs[0].shape for op in trace.named("le", "lt", "ge", "gt", "cumsum"))
        or any(np.ndim(x.constant) > 1 for op in trace.ops for x in op.inputs)
    )


def _dropped_update(trace: Trace) -> Diagnosis | None:
    used = {provenance.line_that_made(op.equation) for op in trace.named(*UPDATES)}
    updates = (e for e in equations(trace.program) if e.primitive.name in UPDATES)
    dropped = set(map(provenance.line_that_made, updates)) - used
    return next((Diagnosis("result_dropped", line=line) for line in dropped if line), None)


def _sum_from_minus_inf(trace: Trace) -> Diagnosis | None:
    for op in trace.named("mul"):
        starts = (trace.origin(x).constant for x in op.inputs)
        if "exp" in map(trace.maker, op.inputs) and any(np.all(x == -np.inf) for x in starts):
            return Diagnosis("sum_from_minus_inf")
    return None


def _no_max(trace: Trace) -> Diagnosis | None:
    largest = trace.named("reduce_max", "max", "argmax", "cummax", "sort", "top_k", "reduce_min")
    is_missing = trace.named("exp", "exp2") and all(x.inputs[0].is_whole_numbers for x in largest)
    return Diagnosis("no_max") if is_missing else None


def _max_from_zero(trace: Trace) -> Diagnosis | None:
    for op in trace.named("max"):
        if "reduce_max" in map(trace.maker, op.inputs):
            for start in (trace.origin(x).constant for x in op.inputs):
                if start is not None and np.min(start) > -LOGIT:
                    return Diagnosis("max_from_zero", first_max=float(np.min(start)))
    return None


def _one_max_for_all(trace: Trace) -> Diagnosis | None:
    for op in trace.named("reduce_max"):
        if op.outputs[0].aval.size == 1 and sum(n > 1 for n in op.inputs[0].shape) > 1:
            return Diagnosis("one_max_for_all")
    return None


def _scores_rounded(trace: Trace) -> Diagnosis | None:
    scores = trace.behind(trace.named("exp", "exp2"))
    is_rounded = trace.in_bf16(scores) & {"dot_general", "mul", "div"}
    return Diagnosis("scores_rounded") if is_rounded else None


def _total_rounded(trace: Trace) -> Diagnosis | None:
    is_rounded = trace.in_bf16(trace.makers) & {"add", "scatter-add"}
    return Diagnosis("accumulator_bf16") if is_rounded else None


def _sum_rounded(trace: Trace) -> Diagnosis | None:
    return Diagnosis("block_sum_rounded") if "reduce_sum" in trace.in_bf16(trace.makers) else None


_BY_TRAP = [
    ("high", _no_max),
    ("low", _max_from_zero),
    ("high and low", _one_max_for_all),
    ("high and low", _scores_rounded),
    ("large", _scores_rounded),
    ("cancels", _sum_rounded),
    ("long sum", _total_rounded),
]
