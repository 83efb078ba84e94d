"""A kernel's scalar arithmetic in NumPy, for every step of the grid at once."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Shaped

from flashlib.measure.jaxprs.flattening import Op

# A scalar at each step, as an array that broadcasts to the grid. None if it depends on data.
Scalar = Shaped[np.ndarray, "..."] | None


def _divide(a: Any, b: Any) -> Any:
    """Integers round toward zero, as on the chip."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _shift_in_zeros(a: Any, b: Any) -> Any:
    return a.astype(f"uint{8 * a.itemsize}") >> b.astype("uint8")


def _select(which: Any, *cases: Any) -> Any:
    return np.choose(which.astype(np.int8), cases, mode="clip")


def _same(x: Any) -> Any:
    return x


_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_RULES: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "xor", *_COMPARISONS)
    },
    **{name: getattr(np, name) for name in ("abs", "sign", "floor", "ceil", "sqrt", "square")},
    **dict.fromkeys(("convert_element_type", "reshape", "squeeze", "broadcast_in_dim"), _same),
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "max": np.maximum,
    "min": np.minimum,
    "div": _divide,
    "rem": np.fmod,
    "select_n": _select,
    "clamp": lambda low, x, high: np.clip(x, low, high),
    "shift_left": np.left_shift,
    "shift_right_arithmetic": np.right_shift,
    "shift_right_logical": _shift_in_zeros,
}


def rule_for(op: Op) -> Callable[..., Any] | None:
    if op.name == "integer_pow":
        return functools.partial(pow, exp=op.params["y"])
    return _RULES.get(op.name)


def evaluate(op: Op, operands: list[Scalar]) -> Scalar:
    rule = rule_for(op)
    if rule is None or any(x is None for x in operands):
        return None
    with np.errstate(all="ignore"):  # steps that skip this code compute it too, on anything
        return np.asarray(rule(*operands)).astype(op.outputs[0].aval.dtype, copy=False)
