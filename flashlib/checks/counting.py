"""Follows a jaxpr's loops and branches, to count the scores that it really computes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from flashlib.measure.jaxprs.flattening import Body, Op, Value, flatten

SCORING = ("dot_general", "exp", "exp2")


def numbers_scored(program: Any, arrays: Sequence[Any]) -> int:
    """How many numbers come out of its products and its exponentials."""
    body = flatten(program)
    counter = _Counter(_deciding_values(body))
    counter.run(body, arrays)
    return counter.count


def _deciding_values(body: Body) -> set[Value]:
    """Those on which a branch or the end of a loop depends. No others need be computed."""
    sources: dict[Value, list[Value]] = {}
    pending = []
    for op in body.every_op():
        pending += op.inputs[:1] if op.name == "cond" else []
        pending += op.bodies[0].outputs if op.name == "while" else []
        steps = op.bodies[1:] if op.name == "while" else op.bodies
        for n, x in enumerate(op.outputs):
            results = [step.outputs[n] for step in steps]
            sources[x] = [*results, *op.carry[n : n + 1]] if steps else op.inputs
        for n, x in enumerate(steps[0].inputs if steps else []):
            sources[x] = [op.outputs[n] if n < len(op.carry) else op.scanned[n - len(op.carry)]]
    deciding = set()
    while pending:
        if (x := pending.pop()) not in deciding:
            deciding.add(x)
            pending += sources.get(x, [])
    return deciding


class _Counter:
    def __init__(self, deciding: set[Value]) -> None:
        self.deciding = deciding
        self.values: dict[Value, Any] = {}
        self.count = 0

    def read(self, values: Sequence[Value]) -> list[Any]:
        return [
            self.values[x] if x.constant is None else np.asarray(x.constant, x.aval.dtype)
            for x in values
        ]

    def run(self, body: Body, inputs: Sequence[Any]) -> list[Any]:
        self.values.update(zip(body.inputs, inputs, strict=True))
        for op in body.ops:
            self.values.update(zip(op.outputs, self._results(op), strict=True))
        return self.read(body.outputs)

    def _results(self, op: Op) -> list[Any]:
        if op.name == "cond":
            return self.run(op.bodies[int(self.read(op.inputs)[0])], [])
        if op.name == "while":
            carry = self.read(op.carry)
            while self.run(op.bodies[0], carry)[0]:
                carry = self.run(op.bodies[1], carry)
            return carry
        if op.name == "scan":
            return self._scan(op)
        if op.name in SCORING:
            self.count += op.outputs[0].aval.size
        if self.deciding.isdisjoint(op.outputs):
            return [None] * len(op.outputs)
        result = op.equation.primitive.bind(*self.read(op.inputs), **op.params)
        return result if op.equation.primitive.multiple_results else [result]

    def _scan(self, op: Op) -> list[Any]:
        carry, scanned = self.read(op.carry), self.read(op.scanned)
        stacks = [np.zeros(x.shape, x.aval.dtype) for x in op.outputs[len(carry) :]]
        turns = range(op.params["length"])
        for turn in reversed(turns) if op.params["reverse"] else turns:
            slices = [x if x is None else np.asarray(x)[turn] for x in scanned]
            results = self.run(op.bodies[0], [*carry, *slices])
            carry = results[: len(carry)]
            for stack, x in zip(stacks, results[len(carry) :], strict=True):
                stack[turn] = 0 if x is None else x
        return [*carry, *stacks]
