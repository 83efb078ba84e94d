"""Bounds on a program's result, from bounds on its terms. They may be loose, but never wrong."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool

from flashlib.kernels.formula import Constant, Op, Program

# While its other inputs stand still, each only rises or only falls with any one.
MONOTONE = (
    *("lt", "le", "gt", "ge", "min", "max", "clamp", "sign", "floor", "ceil", "round"),
    *("exp", "exp2", "log", "log1p", "tanh", "logistic", "sqrt", "stop_gradient"),
)
MAY_WRAP = ("add", "sub", "mul", "neg", "square", "integer_pow", "abs", "convert_element_type")
SAFE_INT32 = 2.0**31 - 2.0**16  # the margin covers float32's rounding


class Range(NamedTuple):
    """False is less than True. A float that could be anything has NaN at both ends."""

    least: Any
    most: Any


def bound(program: Program, key: Range, *terms: Range) -> Range:
    return _as_range(program.run(step, None, key, *terms))


def _as_range(x: Range | Constant) -> Range:
    return Range(array := x.array, array) if isinstance(x, Constant) else x


def step(op: Op, *given: Range | Constant) -> list[Range]:
    inputs = list(map(_as_range, given))
    is_point = _all([x.least == x.most for x in inputs if x.least is not x.most], op)
    exact = [Range(x, x) for x in op.function(*(x.least for x in inputs))]  # of single numbers
    if (ruled := _by_rule(op, inputs)) is None:  # such as a lookup
        return [_unless(is_point, x) for x in exact]
    result, holds = ruled
    floats = [x for x in (*inputs, result) if jnp.issubdtype(x.least.dtype, jnp.floating)]
    for end in itertools.chain(*floats):
        holds &= jnp.isfinite(end)
    return [Range(*(jnp.where(is_point, exact[0].least, x) for x in _unless(holds, result)))]


def _all(flags: Sequence[Any], op: Op) -> Any:
    """An operation that is not elementwise sees one pair at a time, and perhaps whole arrays."""
    is_whole = getattr(op.function, "dtypes", None) is not None
    return functools.reduce(operator.and_, (jnp.all(x) if is_whole else x for x in flags), True)


def _unless(holds: Any, x: Range) -> Range:
    """x where it holds, and otherwise every number of its dtype."""
    dtype: Any = x.least.dtype
    if jnp.issubdtype(dtype, jnp.integer):
        ends: tuple = jnp.iinfo(dtype).min, jnp.iinfo(dtype).max
    else:
        ends = (False, True) if dtype == jnp.bool_ else (jnp.nan, jnp.nan)
    return Range(*(jnp.where(holds, a, jnp.array(b, dtype)) for a, b in zip(x, ends, strict=True)))


def _hull(values: Sequence[Array]) -> Range:
    return Range(functools.reduce(jnp.minimum, values), functools.reduce(jnp.maximum, values))


def _corners(op: Op, inputs: Sequence[Range]) -> Range:
    ends = ([x.least] if x.least is x.most else x for x in inputs)
    return _hull([op.function(*corner)[0] for corner in itertools.product(*ends)])


def _by_rule(op: Op, inputs: list[Range]) -> tuple[Range, Bool[Array, "..."] | bool] | None:
    """The bounds, and where they hold."""
    first, last, name = inputs[0], inputs[-1], op.name
    if name in MONOTONE or (name in ("and", "or", "not") and first.least.dtype == jnp.bool_):
        return _corners(op, inputs), True
    if name in ("eq", "ne"):
        may = (first.least <= last.most) & (last.least <= first.most)
        must = (first.least == last.most) & (first.most == last.least)
        return Range(must, may) if name == "eq" else Range(~may, ~must), True
    if name == "select_n" and first.least.dtype == jnp.bool_:
        picks = (
            op.function(which, *ends)[0]
            for which in first
            for ends in zip(*inputs[1:], strict=True)
        )
        return _hull(list(picks)), True
    if name in MAY_WRAP:
        return _arithmetic(op, inputs)
    if name == "shift_right_arithmetic" and first.least.dtype == jnp.int32:
        return _corners(op, inputs), last.least == last.most
    if name == "and" and first.least.dtype == jnp.int32:
        return _low_bits(first, last.most), (last.least == last.most) & (last.least >= 0)
    if name == "div":  # by -1, the least integer would wrap round
        return _corners(op, inputs), last.least > 0
    if name == "rem" and first.least.dtype == jnp.int32:
        return _remainder(op, first, last), last.least > 0
    return None


def _arithmetic(op: Op, inputs: list[Range]) -> tuple[Range, Any] | None:
    power = dict(getattr(op.function, "params", ())).get("y", 1)
    if power < 0:
        return None
    result, x = _corners(op, inputs), inputs[0]
    dtype = result.least.dtype
    if (
        op.name in ("abs", "square")
        or power % 2 == 0
        or (op.name == "convert_element_type" and dtype == jnp.bool_)
    ):
        zero = jnp.clip(jnp.zeros_like(x.least), x.least, x.most)  # or the nearest to it
        result = _hull([*result, op.function(zero)[0]])
    if not jnp.issubdtype(dtype, jnp.integer):
        return result, True
    if dtype != jnp.int32:
        return result, False
    floats = [Range(*(end.astype(jnp.float32) for end in x)) for x in inputs]
    rough = floats[0] if op.name == "convert_element_type" else _corners(op, floats)
    return result, (rough.least > -SAFE_INT32) & (rough.most < SAFE_INT32)


def _low_bits(x: Range, bits: Array) -> Range:
    """They rise with x, if they are all the bits in which its ends differ."""
    is_steady = (bits & (bits + 1) == 0) & ((x.least | bits) == (x.most | bits))
    return Range(jnp.where(is_steady, x.least & bits, 0), jnp.where(is_steady, x.most & bits, bits))


def _remainder(op: Op, x: Range, divisor: Range) -> Range:
    """It has the sign of x, and rises with x until the quotient changes."""
    low, high = (op.function(end, divisor.most)[0] for end in x)
    is_steady = (divisor.least == divisor.most) & (x.least - low == x.most - high)
    least = jnp.where(x.least < 0, jnp.maximum(x.least, 1 - divisor.most), 0)
    most = jnp.where(x.most > 0, jnp.minimum(x.most, divisor.most - 1), 0)
    return Range(jnp.where(is_steady, low, least), jnp.where(is_steady, high, most))
