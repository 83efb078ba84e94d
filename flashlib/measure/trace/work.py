"""What each vector operation asks of the core's units, counted in registers."""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from flashlib.measure.jaxprs.flattening import Op, UnpriceableError, Value
from flashlib.measure.trace.cores import (
    CROSS_LANE,
    EXP,
    LOAD,
    MXU,
    SPREAD,
    STORE,
    VECTOR,
    WEIGHT_CYCLES,
    Core,
)
from flashlib.measure.trace.sizes import LANES, SUBLANES, bits_of, registers

# For one register of results: instructions on the vector unit, and on the unit that does `exp`.
_ONE_INSTRUCTION = (
    *("add", "add_any", "sub", "mul", "max", "min", "neg", "abs", "square", "select_n"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "xor", "not", "floor", "ceil", "round"),
    *("shift_left", "shift_right_logical", "shift_right_arithmetic", "clz", "population_count"),
)
_ELEMENTWISE = {
    **dict.fromkeys(_ONE_INSTRUCTION, (1, 0)),
    **dict.fromkeys(("clamp", "is_finite", "sign", "integer_pow", "one_minus_square"), (2, 0)),
    **dict.fromkeys(("exp2", "log2", "tanh", "rsqrt", "reciprocal", "erf"), (0, 1)),
    **dict.fromkeys(("exp", "log", "sqrt", "div"), (1, 1)),
    **dict.fromkeys(("logistic", "log1p", "pow"), (3, 2)),
}
REDUCTIONS = ("reduce_max", "reduce_min", "reduce_sum", "reduce_and", "reduce_or")
# These only rename registers.
_FREE = ("slice", "split", "concatenate", "stack", "unstack", "bitcast", "bitcast_convert_type")
# The passes of bf16 that make up one product of f32.
_PASSES = {jax.lax.Precision.HIGH: 3, jax.lax.Precision.HIGHEST: 6}


class Form(NamedTuple):
    """How a value lies in registers. One that repeats along an axis needs no more of them."""

    extent: tuple[int, ...]  # the shape, with 1 along the axes on which it repeats
    is_column: bool = False  # its last axis runs down the rows, as after a sum along the lanes
    fills_lanes: bool = True  # if its last extent is 1: whether every lane has the number yet

    def registers(self, bits: int = 32) -> int:
        return registers((*self.extent, 1) if self.is_column else self.extent, bits)


@dataclasses.dataclass(eq=False)
class Task:
    op: Op
    work: collections.Counter[str]  # instructions of each kind; for the MXUs, rows


def depth_of(matmul: Op) -> int:
    """The terms in each of its sums."""
    (inner, _), _ = matmul.params["dimension_numbers"]
    return math.prod(matmul.inputs[0].shape[axis] for axis in inner)


class WorkCounter:
    """Takes a kernel's operations in order, since each one's form follows from its operands'."""

    def __init__(self, core: Core, ops: Iterable[Op]) -> None:
        self.core, self.forms = core, dict[Value, Form]()
        self.users = collections.defaultdict[Value, list[Op]](list)
        for op in ops:
            for value in op.inputs:
                self.users[value].append(op)

    def form(self, value: Value) -> Form:
        return self.forms.get(value) or Form(value.shape, fills_lanes=math.prod(value.shape) == 1)

    def size(self, value: Value) -> int:
        """In registers. A mask has registers of its own, and a scalar needs none."""
        if value.is_ref or not value.shape or value.aval.dtype == jnp.bool_:
            return 0
        return self.form(value).registers(bits_of(value.aval.dtype))

    def task(self, op: Op) -> Task:
        work = collections.Counter[str]()
        if form := self._rule(op)(op, work):
            self.forms[op.outputs[0]] = form
        return Task(op, work)

    def _rule(self, op: Op) -> Callable[[Op, Any], Form | None]:
        is_whole_division = op.name in ("div", "rem") and op.inputs[0].aval.dtype.kind in "iu"
        if is_whole_division or op.name in _ELEMENTWISE or op.name == "convert_element_type":
            return self._elementwise
        if op.name in REDUCTIONS:
            return self._reduce
        if op.name in _FREE:
            return self._rename
        rules = {
            "dot_general": self._matmul,
            "get": self._load,
            "masked_load": self._load,
            "swap": self._store,
            "masked_swap": self._store,
            "iota": self._iota,
            "broadcast_in_dim": self._broadcast,
            "broadcast_to": self._repeat,
            "tile": self._repeat,
            "repeat": self._repeat,
            "reshape": self._reshape,
            "squeeze": self._reshape,
            "transpose": self._transpose,
            "roll": self._shuffle,
            "pad": self._shuffle,
        }
        if op.name not in rules:
            raise UnpriceableError(f"the operation `{op.name}`, whose cost we do not know")
        return rules[op.name]

    def _spread(self, value: Value, work: Any) -> None:
        """Copy a column's numbers into every lane, once."""
        form = self.form(value)
        if value.shape and not form.fills_lanes and (form.is_column or form.extent[-1] == 1):
            work[SPREAD] += form.registers()
            self.forms[value] = form._replace(fills_lanes=True)

    def _elementwise(self, op: Op, work: Any) -> Form:
        (out,), arrays = op.outputs, [value for value in op.inputs if value.shape]
        if out.shape[-1] > 1:
            for value in (value for value in arrays if value.shape[-1] == 1):
                self._spread(value, work)
        forms = [self.form(value) for value in arrays]
        form = Form(
            tuple(map(max, zip(*(form.extent for form in forms), strict=True))),
            any(form.is_column for form in forms),
            all(form.fills_lanes for form in forms),
        )
        count = form.registers()
        narrowest = min(_width(value) for value in (*arrays, out))
        if op.name == "convert_element_type":
            if arrays[0].aval.dtype != out.aval.dtype:
                work[VECTOR] += form.registers(_width(out))
            return form
        if op.name in ("div", "rem") and out.aval.dtype.kind in "iu":
            work[VECTOR] += 32 * count  # long division, a bit at a time
            return form
        plain, special = _ELEMENTWISE[op.name]
        if narrowest < 32 and self.core.has_bf16_vectors:
            count = form.registers(16)
        elif narrowest < 32:  # widen each operand, and round the result
            work[VECTOR] += sum(f.registers() for f in forms) + form.registers(16)
        work[VECTOR] += plain * count
        work[EXP] += special * (self.form(op.inputs[1]).registers() if op.name == "div" else count)
        return form

    def _reduce(self, op: Op, work: Any) -> Form:
        before, axes = self.form(op.inputs[0]), op.params["axes"]
        last = len(before.extent) - 1
        kept = tuple(n for axis, n in enumerate(before.extent) if axis not in axes)
        form = Form(kept, is_column=last in axes)
        work[VECTOR] += before.registers()
        if last in axes:
            work[CROSS_LANE] += form.registers()
        if last - 1 in axes:  # rotate and combine, halving the rows each time
            work[VECTOR] += 2 * int(math.log2(SUBLANES)) * form.registers()
        return form

    def _matmul(self, op: Op, work: Any) -> None:
        """The right operand is held a tile at a time, and the left one's rows stream past it."""
        (left, right), ((inner, _), (batch, _)) = op.inputs, op.params["dimension_numbers"]
        depth = depth_of(op)
        count = math.prod(left.shape[axis] for axis in batch)
        rows, columns = (math.prod(x.shape) // (depth * count) for x in (left, right))
        side = self.core.mxu_side
        deep, wide = math.ceil(depth / side), math.ceil(columns / side)
        precision = op.params["precision"]
        passes: float = _PASSES.get(precision[0] if isinstance(precision, tuple) else precision, 1)
        passes = passes if _width(left) == 32 else min(1, _width(left) / 16)
        work[MXU] += count * deep * wide * max(rows * passes, self._loading(op))
        work[VECTOR] += (deep - 1) * registers(op.outputs[0].shape)
        if inner != (len(left.shape) - 1,):
            work[CROSS_LANE] += self.size(left)

    def _loading(self, matmul: Op) -> int:
        """The cycles that an MXU needs to take one tile of the right operand."""
        right, ((_, inner), (_, batch)) = matmul.inputs[1], matmul.params["dimension_numbers"]
        columns = math.prod(n for axis, n in enumerate(right.shape) if axis not in (*inner, *batch))
        tile = [min(size, self.core.mxu_side) for size in (depth_of(matmul), columns)]
        is_turned = inner == (len(right.shape) - 1,)
        return registers(tile, 16) * WEIGHT_CYCLES * (2 if is_turned else 1)

    def _load(self, op: Op, work: Any) -> None:
        work[LOAD] += self.size(op.outputs[0])

    def _store(self, op: Op, work: Any) -> None:
        (stored,) = op.outputs
        work[STORE] += registers(stored.shape, _width(stored))

    def _iota(self, op: Op, work: Any) -> Form:
        axis = op.params["dimension"]
        form = Form(tuple(n if i == axis else 1 for i, n in enumerate(op.outputs[0].shape)))
        work[VECTOR] += form.registers()
        return form

    def _broadcast(self, op: Op, work: Any) -> Form:
        (x,), shape, axes = op.inputs, op.outputs[0].shape, op.params["broadcast_dimensions"]
        last = len(shape) - 1
        if x.shape and shape[-1] > 1 and (last not in axes or x.shape[-1] == 1):
            self._spread(x, work)
        before = self.form(x)
        extent = dict(zip(axes, before.extent, strict=True))
        form = Form(tuple(extent.get(axis, 1) for axis in range(len(shape))))
        if x.shape and before.is_column == (last in axes):  # a column becomes a row, or a row one
            work[CROSS_LANE] += max(before.registers(), form.registers())
        return form._replace(fills_lanes=before.fills_lanes)

    def _repeat(self, op: Op, work: Any) -> Form:
        form = self.form(op.inputs[0])
        added = len(op.outputs[0].shape) - len(form.extent)
        return form._replace(extent=(1,) * added + form.extent)

    def _reshape(self, op: Op, work: Any) -> Form | None:
        (x, *_), (out,) = op.inputs, op.outputs
        before = self.form(x)
        if not x.shape:
            return Form((1,) * len(out.shape))
        lanes = 1 if before.is_column else x.shape[-1]
        if lanes == 1:
            return Form(out.shape, out.shape[-1] > 1, before.fills_lanes)
        if lanes != out.shape[-1]:
            is_aligned = lanes % LANES == out.shape[-1] % LANES == 0
            work[VECTOR if is_aligned else CROSS_LANE] += max(self.size(x), self.size(out))
        return None

    def _transpose(self, op: Op, work: Any) -> Form | None:
        (x,), (out,) = op.inputs, op.outputs
        users = self.users[out]
        # The MXU can turn its weights as it takes them.
        if users and all(u.name == "dot_general" and u.inputs[0] is not out for u in users):
            return None
        moves_lanes = op.params["permutation"][-1] != len(x.shape) - 1
        work[CROSS_LANE if moves_lanes else VECTOR] += max(self.size(x), self.size(out))
        # A row repeats down its register at no cost, so once turned it fills every lane.
        return Form(out.shape) if moves_lanes and out.shape[-1] == 1 else None

    def _shuffle(self, op: Op, work: Any) -> None:
        work[CROSS_LANE] += self.size(op.outputs[0])

    def _rename(self, op: Op, work: Any) -> Form | None:
        before, shape = self.form(op.inputs[0]), op.outputs[0].shape
        if op.name != "slice":
            return None
        return before._replace(extent=tuple(map(min, before.extent, shape)))


def _width(value: Value) -> int:
    return 32 if value.aval.dtype == jnp.bool_ else bits_of(value.aval.dtype)
