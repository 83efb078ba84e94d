"""The values that a program can work out before it runs: tables, and the sizes of grids."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from flashlib.measure.jaxprs import scalars
from flashlib.measure.jaxprs.flattening import Body, Op, Value

LARGEST_TABLE = 2**22  # elements; anything larger is data
LARGEST_COUNT = 2**25  # of whole numbers, such as a flag for each tile of a long batch


class KnownValues:
    """Computes a value only when it is asked for, since few of them ever are."""

    def __init__(
        self, body: Body, inputs: Sequence[Any], outer: "KnownValues | None" = None
    ) -> None:
        self.values = dict(zip(body.inputs, inputs, strict=False))
        self.makers = {value: op for op in body.ops for value in op.outputs}
        self.outer = outer

    def __getitem__(self, value: Value) -> Any:
        """None if it depends on data."""
        if value.constant is not None:
            is_scalar = _is_scalar(value)
            return np.asarray(value.constant, value.aval.dtype) if is_scalar else value.constant
        if self._is_pending(value):
            self._work_out(value)
        if value in self.values:
            return self.values[value]
        return self.outer[value] if self.outer else None

    def tables(self, values: Sequence[Value]) -> list[Any]:
        """Those that are whole numbers and known, with None for the rest."""
        found = [self[value] if value.is_whole_numbers else None for value in values]
        return [x if x is None else np.asarray(x) for x in found]

    def _is_pending(self, value: Value) -> bool:
        return value in self.makers and value not in self.values

    def _work_out(self, value: Value) -> None:
        """With a stack, since a chain of operations may be longer than Python recurses."""
        stack = [self.makers[value]]
        while stack:
            op = stack[-1]
            open_inputs = (x for x in op.inputs if self._is_pending(x) or self[x] is None)
            is_computable = _is_computable(op)
            blocker = next(open_inputs, None) if is_computable else None
            if blocker and self._is_pending(blocker):
                stack.append(self.makers[blocker])
                continue
            results = self._results(op) if is_computable and not blocker else []
            self.values |= dict.fromkeys(op.outputs) | dict(zip(op.outputs, results, strict=False))
            stack.pop()

    def _results(self, op: Op) -> Sequence[Any]:
        operands = [self[value] for value in op.inputs]
        values = (*op.inputs, *op.outputs)
        is_exact = all(_is_scalar(value) or value.is_whole_numbers for value in values)
        if is_exact and (op.name == "iota" or scalars.rule_for(op)):
            return [_in_numpy(op, [np.asarray(x) for x in operands])]
        return _compute(op.equation, operands)


def _in_numpy(op: Op, operands: list[Any]) -> Any:
    """Far quicker than JAX, which compiles a program for each operation and shape."""
    (out,) = op.outputs
    if op.name == "iota":
        result = np.indices(out.shape, out.aval.dtype, sparse=True)[op.params["dimension"]]
    elif op.name == "broadcast_in_dim":
        new_axes = set(range(len(out.shape))) - set(op.params["broadcast_dimensions"])
        result = np.expand_dims(operands[0], tuple(new_axes))
    elif op.name in ("reshape", "squeeze"):
        order = op.params["dimensions"] if op.name == "reshape" else None
        result = (operands[0].transpose(order) if order else operands[0]).reshape(out.shape)
    else:
        result = scalars.evaluate(op, operands)
    return np.broadcast_to(result, out.shape)


def _compute(equation: Any, values: list[Any]) -> list[Any]:
    """On no mesh. JAX refuses to mix two, and its caches hand one program's mesh to the next."""
    params = {
        k: None if k in ("sharding", "out_sharding") else v for k, v in equation.params.items()
    }
    result = equation.primitive.bind(*map(_plain, values, equation.invars), **params)
    return result if equation.primitive.multiple_results else [result]


def _plain(value: Any, variable: Any) -> Any:
    if jax.dtypes.issubdtype(variable.aval.dtype, jax.dtypes.prng_key):
        bits: Any = np.asarray(jax.random.key_data(value))
        return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(value))
    return np.asarray(value, variable.aval.dtype)


def _is_computable(op: Op) -> bool:
    inside = [inner for body in op.bodies for inner in body.every_op()]
    return not any(
        x.name == "pallas_call"
        or x.equation.effects
        or {"axis_name", "axis_index_groups"} & x.params.keys()  # it depends on the other chips
        or any(map(_is_too_large, x.outputs))
        for x in (op, *inside)
    )


def _is_too_large(value: Value) -> bool:
    return value.aval.size >= (LARGEST_COUNT if value.is_whole_numbers else LARGEST_TABLE)


def _is_scalar(value: Value) -> bool:
    return not value.shape and isinstance(value.aval.dtype, np.dtype)


def arguments_behind(values: Sequence[Value], body: Body) -> list[int]:
    """The positions of the inputs that these are worked out from."""
    sources: dict[Value, list[Value]] = {}
    for op in body.every_op():
        sources |= dict.fromkeys(op.outputs, op.inputs)
        for inner in op.bodies:
            given = zip(inner.inputs, (*op.carry, *op.scanned), strict=False)
            sources |= {inside: [outside] for inside, outside in given}
    found, pending = set(), list(values)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += sources.get(value, [])
    return [at for at, value in enumerate(body.inputs) if value in found]
