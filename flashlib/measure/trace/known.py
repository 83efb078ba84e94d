"""The values that a program can work out before it runs: tables, and the sizes of grids."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from flashlib.measure.tables import LARGEST_TABLE, compute
from flashlib.measure.trace import scalars
from flashlib.measure.trace.flattening import Body, Op, Value

_NOT_COMPUTED = ("pallas_call", "scan", "while", "cond", "axis_index")


class Known:
    """Computes a value only when it is asked for, since few of them ever are."""

    def __init__(self, body: Body, inputs: Sequence[Any], outer: "Known | None" = None) -> None:
        self.values = dict(zip(body.inputs, inputs, strict=False))
        self.makers = {value: op for op in body.ops for value in op.outputs}
        self.outer = outer

    def __getitem__(self, value: Value) -> Any:
        """None if it depends on data."""
        if value.constant is not None:
            return (
                value.constant
                if value.shape or not _is_number(value)
                else np.asarray(value.constant, value.aval.dtype)
            )
        if value not in self.values and value in self.makers:
            op = self.makers[value]
            self.values.update(dict.fromkeys(op.outputs))
            self.values.update(zip(op.outputs, self._results(op), strict=False))
        if value in self.values:
            return self.values[value]
        return self.outer[value] if self.outer else None

    def _results(self, op: Op) -> Sequence[Any]:
        is_shared = "axis_name" in op.params or "axis_index_groups" in op.params
        is_large = any(value.aval.size >= LARGEST_TABLE for value in op.outputs)
        if op.name in _NOT_COMPUTED or is_shared or is_large:
            return []
        operands = []
        for value in op.inputs:
            if (operand := self[value]) is None:
                return []
            operands.append(operand)
        is_scalar = all(_is_number(x) and not x.shape for x in (*op.inputs, *op.outputs))
        if is_scalar and scalars.rule_for(op):  # NumPy is far quicker than JAX
            return [scalars.evaluate(op, [np.asarray(x) for x in operands])]
        return compute(op.equation, operands)


def _is_number(value: Value) -> bool:
    return isinstance(value.aval.dtype, np.dtype)
