"""Finds the integer tables that each of a program's Pallas calls gets, and may branch on."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from flashlib.measure.compiler.replay import IntegerTable
from flashlib.measure.jaxprs.flattening import Body, flatten
from flashlib.measure.jaxprs.known import KnownValues


@dataclasses.dataclass(frozen=True)
class KernelCall:
    shapes: list[tuple[int, ...]]  # of the operands, then of the results
    tables: list[IntegerTable]


def kernel_calls(closed_jaxpr: Any, args: Sequence[Any]) -> list[KernelCall]:
    """Evaluates whatever is known before the call. An argument of None is unknown."""
    return list(_calls_in(flatten(closed_jaxpr), args))


def _calls_in(body: Body, args: Sequence[Any]) -> Iterator[KernelCall]:
    known = KnownValues(body, args)
    for op in body.ops:
        if op.name == "pallas_call":
            shapes = [value.shape for value in (*op.inputs, *op.outputs)]
            yield KernelCall(shapes, known.tables(op.inputs))
        for inner in op.bodies:  # what a loop's body gets changes from step to step
            yield from _calls_in(inner, [])
