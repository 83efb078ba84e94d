"""Runs a jaxpr an operation at a time, to count the scores that its loops really compute."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from flashlib.measure.jaxprs.flattening import Body, Op, Value, flatten

SCORING = ("dot_general", "exp", "exp2")


def numbers_scored(program: Any, arrays: Sequence[Any]) -> int:
    """How many numbers come out of its products and its exponentials."""
    counter = _Counter()
    counter.run(flatten(program), arrays)
    return counter.count


class _Counter:
    def __init__(self) -> None:
        self.values: dict[Value, Any] = {}
        self.count = 0

    def read(self, values: Sequence[Value]) -> list[Any]:
        return [
            self.values[x] if x.constant is None else jnp.asarray(x.constant, x.aval.dtype)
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
        result = op.equation.primitive.bind(*self.read(op.inputs), **op.params)
        return result if op.equation.primitive.multiple_results else [result]

    def _scan(self, op: Op) -> list[Any]:
        carry, scanned = self.read(op.carry), self.read(op.scanned)
        stacks = [jnp.zeros(x.shape, x.aval.dtype) for x in op.outputs[len(carry) :]]
        turns = range(op.params["length"])
        for turn in reversed(turns) if op.params["reverse"] else turns:
            results = self.run(op.bodies[0], [*carry, *(x[turn] for x in scanned)])
            carry, slices = results[: len(carry)], results[len(carry) :]
            stacks = [stack.at[turn].set(x) for stack, x in zip(stacks, slices, strict=True)]
        return [*carry, *stacks]
