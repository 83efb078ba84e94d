"""Groups plain JAX's operations much as XLA would, to say which arrays ever exist in memory.

Cheap operations are done again inside whatever reads them. Matmuls, sums, kernels and loops leave
their results in memory, and each is one stage.
"""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

from flashlib.kernels.plan import round_up
from flashlib.measure.jaxprs.flattening import Body, Op, Value
from flashlib.measure.trace.sizes import LANES, stored_bytes

_POINTWISE = {
    *("add", "add_any", "sub", "mul", "div", "rem", "neg", "abs", "sign", "max", "min", "clamp"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "xor", "not", "select_n", "is_finite"),
    *("exp", "exp2", "expm1", "log", "log2", "log1p", "logistic", "tanh", "erf", "erfc", "erf_inv"),
    *("sqrt", "rsqrt", "square", "pow", "integer_pow", "sin", "cos", "floor", "ceil", "round"),
    *("shift_left", "shift_right_logical", "shift_right_arithmetic", "one_minus_square"),
    *("convert_element_type", "bitcast_convert_type", "reduce_precision"),
}
_SLICES = {"slice", "dynamic_slice", "split", "unstack"}
_MOVES = {"reshape", "squeeze", "transpose", "broadcast_in_dim", "iota", "tile", "pad", "rev"}
_CHEAP = _POINTWISE | _SLICES | _MOVES | {"concatenate", "stack", "empty"}
SUMS = {"reduce_sum", "reduce_max", "reduce_min", "reduce_and", "reduce_or", "argmax", "argmin"}
UPDATES = {"dynamic_update_slice", "scatter", "scatter-add", "scatter_add"}
_MOST_REREAD = 2.5  # times a value's size: past that, it is stored and not computed by each user


@dataclasses.dataclass(eq=False)
class Array:
    """Room in memory."""

    size: int
    is_whole_numbers: bool = False
    other_order: tuple[int, ...] | None = None  # an argument's axes, as XLA would lay them out


class Fusion(NamedTuple):
    """Cheap operations that compute a value inside its user: the bytes read from each array."""

    reads: dict[Array, int]
    # If the value is just one array, seen another way: the order of that array's longer axes.
    order: tuple[int, ...] | None = None

    @property
    def array(self) -> Array | None:
        if self.order is None:
            return None
        (array,) = self.reads
        return array if self.order in (tuple(sorted(self.order)), array.other_order) else None


@dataclasses.dataclass
class Stage:
    op: Op | None  # None for cheap operations whose result has to be stored
    reads: dict[Array, int]
    writes: dict[Array, int]
    bodies: list["Stages"] = dataclasses.field(default_factory=list)
    operands: list[Array] = dataclasses.field(default_factory=list)  # a kernel's, then its results
    scanned: list[Array] = dataclasses.field(default_factory=list)  # a loop takes a slice a turn


class Stages(NamedTuple):
    inputs: list[Array]
    stages: list[Stage]
    outputs: list[Array]


def compact_bytes(value: Value) -> int:
    """XLA tiles whichever two axes waste the least."""
    return _compact_bytes(tuple(_long(value.shape)), getattr(value.aval, "dtype", jnp.int8))


@functools.cache
def _compact_bytes(sizes: tuple[int, ...], dtype: Any) -> int:
    if len(sizes) < 2:
        return stored_bytes(sizes, dtype) if sizes else 0
    pairs = itertools.permutations(sizes, 2)
    return min(stored_bytes((math.prod(sizes) // (a * b or 1), a, b), dtype) for a, b in pairs)


def _compact_order(value: Value) -> tuple[int, ...]:
    """Its longer axes, with the one that wastes the fewest lanes last."""
    waste = [round_up(n, LANES) / max(n, 1) for n in _long(value.shape)]
    last = min(reversed(range(len(waste))), key=waste.__getitem__, default=0)
    return tuple(sorted(range(len(waste)), key=lambda axis: axis == last))


def fuse(body: Body, share: Callable[[Value], int]) -> Stages:
    """`share` gives the bytes of a value that one chip holds."""
    return _Fuser(body, share, {}).stages(is_whole_program=True)


class _Fuser:
    def __init__(
        self, body: Body, share: Callable[[Value], int], outer: dict[Value, Fusion]
    ) -> None:
        self.body, self.share, self.fusions = body, share, dict(outer)
        self.done: list[Stage] = []
        self.users = collections.Counter(v for op in body.ops for v in set(op.inputs))
        self.users.update(body.outputs)
        self.uses_left = self.users.copy()
        self.fresh: dict[Array, Stage] = {}  # results that the next cheap operation may still join

    def stages(self, is_whole_program: bool = False) -> Stages:
        inputs = [self._allocate(value) for value in self.body.inputs]
        self.arguments = set(inputs if is_whole_program else ())  # the caller keeps these
        for value, array in zip(self.body.inputs, inputs, strict=True):
            array.other_order = _compact_order(value)
        for op in self.body.ops:
            self.uses_left.subtract(set(op.inputs))
            if op.name in _CHEAP:
                self._fuse(op)
            elif op.name == "dot_general" or op.name in SUMS:
                self._add_reduction(op)
            else:
                self._add_unfused(op)
        return Stages(inputs, self.done, [self._result(value) for value in self.body.outputs])

    def _result(self, value: Value) -> Array:
        reads, order = self._fusion(value)
        compact = order and Fusion(reads, tuple(order[axis] for axis in _compact_order(value)))
        return (compact and compact.array) or self._stored(value)

    def _allocate(self, value: Value, array: Array | None = None) -> Array:
        array = array or Array(self.share(value), value.is_whole_numbers)
        self.fusions[value] = Fusion({array: array.size}, tuple(range(len(_long(value.shape)))))
        return array

    def _fusion(self, value: Value) -> Fusion:
        if value not in self.fusions:  # a constant
            self._allocate(value)
        return self.fusions[value]

    def _reads(self, values: Sequence[Value]) -> dict[Array, int]:
        reads: dict[Array, int] = {}
        for value in values:
            for array, size in self._fusion(value).reads.items():
                reads[array] = max(reads.get(array, 0), size)
        return reads

    def _stored(self, value: Value, is_copy: bool = False) -> Array:
        fusion = self._fusion(value)
        if fusion.array and not is_copy:
            self.fresh.pop(fusion.array, None)
            return fusion.array
        array = Array(self.share(value)) if is_copy else self._allocate(value)
        self.done.append(Stage(None, fusion.reads, {array: array.size}))
        return array

    def _fuse(self, op: Op) -> None:
        reads, out = self._reads(op.inputs), op.outputs[0]
        if op.name in _MOVES and op.inputs and (order := self._order(op)) is not None:
            self.fusions[out] = Fusion(self._fusion(op.inputs[0]).reads, order)
            if self.users[op.inputs[0]] > 1:
                self.fresh.pop(next(iter(reads)), None)
            return
        if op.name in _SLICES:
            for out in op.outputs:
                part = self.share(out)
                self.fusions[out] = Fusion({a: min(size, part) for a, size in reads.items()})
            return
        self.fusions[out] = Fusion(reads)
        if op.name in _POINTWISE and self._join(op):
            return
        if self.users[out] > 1 and sum(reads.values()) > _MOST_REREAD * self.share(out) > 0:
            self._stored(out)

    def _join(self, op: Op) -> bool:
        """A matmul or a sum does its only user's work too, and stores that result instead."""
        (out,) = op.outputs
        for value in op.inputs:
            array = self._fusion(value).array
            is_last = array in self.fresh and self.fresh[array] is self.done[-1]
            is_alike = value.shape == out.shape and self.share(out) <= self.share(value)
            if array and is_last and self.users[value] == 1 and is_alike:
                stage, others = self.fresh[array], self._reads(op.inputs)
                stage.reads |= {a: size for a, size in others.items() if a is not array}
                array.size = stage.writes[array] = self.share(out)
                self._allocate(out, array)
                return True
        return False

    def _order(self, op: Op) -> tuple[int, ...] | None:
        (x, *_), (out,) = op.inputs, op.outputs
        fusion = self._fusion(x)
        if fusion.order is None or op.name == "rev" or math.prod(x.shape) != math.prod(out.shape):
            return None
        if op.name == "transpose":
            long_axes = [axis for axis, n in enumerate(x.shape) if n != 1]
            moved = [axis for axis in op.params["permutation"] if axis in long_axes]
            return tuple(fusion.order[long_axes.index(axis)] for axis in moved)
        if _long(x.shape) == _long(out.shape):
            return fusion.order
        # Tiles cover the last two axes, so to change the last is to move every number.
        if fusion.array and _long(x.shape)[-1:] == _long(out.shape)[-1:]:
            return tuple(range(len(_long(out.shape))))
        return None

    def _add_reduction(self, op: Op) -> None:
        """A matmul or a sum, which reads its operands however they are made."""
        reads, array = self._reads(op.inputs), self._allocate(op.outputs[0])
        self.fresh[array] = stage = Stage(op, reads, {array: array.size})
        self.done.append(stage)

    def _add_unfused(self, op: Op) -> None:
        """A kernel, a loop, a branch, or any other operation that no neighbour joins."""
        in_place, is_kernel = _in_place(op), op.name == "pallas_call"
        reused = {out: self._to_overwrite(x) for out, x in in_place.items()}
        kept = [x for x in op.inputs if x not in in_place.values()]
        for value in kept:
            if is_kernel or (op.bodies and self._fusion(value).reads):
                self._stored(value)
        reads = self._reads(kept) | dict.fromkeys(reused.values(), 0)
        if op.name == "gather":
            reads = {a: min(size, self.share(op.outputs[0])) for a, size in reads.items()}
        bodies = [_Fuser(body, self.share, self.fusions).stages() for body in op.bodies]
        arrays = [self._allocate(out, reused.get(out)) for out in op.outputs]
        writes = {array: self._bytes_written(op, array) for array in arrays}
        operands = [self._stored(x) for x in (*op.inputs, *op.outputs)] if is_kernel else []
        scanned = [self._stored(value) for value in op.scanned]
        self.done.append(Stage(op, reads, writes, bodies, operands, scanned))

    def _bytes_written(self, op: Op, array: Array) -> int:
        """An update writes only its part of the array."""
        if op.name not in UPDATES:
            return array.size
        return self.share(op.inputs[1 if op.name == "dynamic_update_slice" else -1])

    def _to_overwrite(self, value: Value) -> Array:
        """The value's own array if nothing else needs it, or else a copy."""
        is_needed = self.uses_left[value] > 0 or self._fusion(value).array in self.arguments
        return self._stored(value, is_copy=is_needed)


def _in_place(op: Op) -> dict[Value, Value]:
    """For each output that takes an input's place, that input."""
    if op.name in UPDATES:
        return {op.outputs[0]: op.inputs[0]}
    if op.name == "pallas_call":
        bounds = op.params["grid_mapping"].num_dynamic_grid_bounds
        return {op.outputs[o]: op.inputs[bounds + i] for i, o in op.params["input_output_aliases"]}
    return dict(zip(op.outputs, op.carry, strict=False))


def _long(shape: Sequence[int]) -> list[int]:
    return [n for n in shape if n != 1]
