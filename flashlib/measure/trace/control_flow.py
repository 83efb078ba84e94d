"""Follows a kernel's branches and loops through its grid: what runs, and what it copies by hand."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from flashlib.measure.jaxprs import scalars
from flashlib.measure.jaxprs.flattening import Body, Op, UnpriceableError, Value
from flashlib.measure.jaxprs.scalars import Scalar
from flashlib.measure.trace.sizes import stored_bytes

COPIES = ("dma_start", "dma_wait")
# Each is some seconds' work, or some hundreds of MB.
MOST_PIECES, MOST_VISITS = 300_000, 50_000_000

Steps = Int[np.ndarray, " steps"]  # positions in the order in which the grid runs


@dataclasses.dataclass(eq=False)
class Run:
    """Straight code, with no branch, loop or copy in it: the compiler schedules it as one."""

    ops: list[Op]

    @functools.cached_property
    def scalar_ops(self) -> list[Op]:
        return [op for op in self.ops if _is_scalar(op)]

    @functools.cached_property
    def vector_ops(self) -> list[Op]:
        return [op for op in self.ops if not _is_scalar(op)]


class Visit(NamedTuple):
    steps: Steps
    run: Run


class Copy(NamedTuple):
    """The start of a manual DMA, or a wait for one, at each of some steps."""

    steps: Steps
    is_wait: bool
    size: Int[np.ndarray, " steps"]
    semaphore: Int[np.ndarray, " steps"]
    reads_hbm: bool
    writes_hbm: bool


def _is_scalar(op: Op) -> bool:
    return op.name == "run_scoped" or not any(value.shape for value in op.outputs)


def pieces(body: Body) -> list[Run | Op]:
    """The body as runs, and the branches, loops and copies that part them."""
    found: list[Run | Op] = []
    for is_break, ops in itertools.groupby(
        body.ops, lambda op: bool(op.bodies) or op.name in COPIES
    ):
        group = list(ops)
        found += group if is_break else [Run(group)]
    return found


class Walker:
    """Runs scalar code for a whole grid at once, or for one step if steps share scalar memory.

    `events` is in the order of the code, so it is in the order of time within any one step.
    """

    def __init__(
        self, grid: Sequence[int], vmapped: Sequence[int], tables: Mapping[Value, Any]
    ) -> None:
        self.grid, self.own_axes = tuple(grid), [i for i in range(len(grid)) if i not in vmapped]
        self.memory = {ref: np.array(table) for ref, table in tables.items() if table is not None}
        self.counters: Sequence[Any] = np.indices(grid, np.int32, sparse=True)
        self.one_step: int | None = None
        self.values: dict[Value, Scalar] = {}
        self.events: list[Visit | Copy] = []
        self.hides_time = self.hides_traffic = ""  # what could not be followed, if anything
        self.overruns = False  # whether some step indexes past the end of a table
        self._pieces = functools.cache(pieces)
        self._piece_count = self._visit_count = 0
        self._semaphores: dict[Value, int] = {}

    def index(self, index_map: Body) -> list[Scalar]:
        """An index map takes the grid's counters, then the prefetched tables."""
        self.values.update(zip(index_map.inputs, self.counters, strict=False))
        self.follow(index_map, np.array(True))
        return [self.read(value) for value in index_map.outputs]

    def walk(self, kernel: Body) -> None:
        if not any(_writes_scalar_memory(op) for op in kernel.every_op()):
            return self.follow(kernel, np.array(True))
        for step, counters in enumerate(np.ndindex(*self.grid)):
            self.one_step = step
            self.counters = [np.array(n, np.int32) for n in counters]
            self.follow(kernel, np.array(True))

    def read(self, value: Any) -> Scalar:
        if not isinstance(value, Value):
            return np.asarray(value)
        if value.constant is not None and not value.shape:
            return np.asarray(value.constant, value.aval.dtype)
        return self.values.get(value)

    def follow(self, body: Body, active: Bool[np.ndarray, "..."]) -> None:
        steps = self._steps(active)
        for piece in self._pieces(body):
            self._piece_count += 1
            self._visit_count += len(steps)
            if self._piece_count > MOST_PIECES or self._visit_count > MOST_VISITS:
                raise UnpriceableError("loops that are too long to follow")
            if isinstance(piece, Run):
                for op in piece.scalar_ops:
                    self._compute(op, active)
                self.events.append(Visit(steps, piece))
            elif piece.name in COPIES:
                self._copy(piece, steps)
            elif piece.name == "cond":
                self._branch(piece, active)
            else:
                self._loop(piece, active)

    def _steps(self, active: Bool[np.ndarray, "..."]) -> Steps:
        if self.one_step is not None:
            return np.array([self.one_step])
        if active.all():  # far quicker, on a long grid
            return np.arange(math.prod(self.grid), dtype=np.int32)
        return np.flatnonzero(np.broadcast_to(active, self.grid)).astype(np.int32)

    def _at(self, steps: Steps, scalar: Any) -> Int[np.ndarray, " steps"]:
        if np.ndim(scalar) == 0:
            return np.full(len(steps), scalar, np.int64)
        return np.broadcast_to(scalar, self.grid).flat[steps].astype(np.int64)

    def _compute(self, op: Op, active: Bool[np.ndarray, "..."]) -> None:
        result: Scalar
        if op.name == "program_id":
            result = self.counters[self.own_axes[op.params["axis"]]]
        elif op.name == "num_programs":
            result = np.array(self.grid[self.own_axes[op.params["axis"]]], np.int32)
        elif op.name in ("get", "swap"):
            result = self._use_memory(op, active)
        elif len(op.outputs) == 1:
            result = scalars.evaluate(op, [self.read(value) for value in op.inputs])
        else:
            return
        self.values[op.outputs[0]] = result

    def _use_memory(self, op: Op, active: Bool[np.ndarray, "..."]) -> Scalar:
        ref, *rest = op.inputs
        new = self.read(rest.pop(0)) if op.name == "swap" else None
        index = self._element(op.params["tree"].unflatten(rest), len(ref.shape))
        if ref.space != "smem" or index is None:
            if op.name == "swap":
                self.memory.pop(ref, None)
            return None
        axes = list(zip(index, ref.shape, strict=True))
        self.overruns |= any(np.max(i) >= n and (active & (i >= n)).any() for i, n in axes)
        at = tuple(np.clip(i, 0, n - 1) for i, n in axes)
        old = self.memory[ref][at] if ref in self.memory else None
        if op.name == "swap":  # only ever for one step. As objects, so that one can be unknown
            cells = self.memory.get(ref, np.full(ref.shape, None)).astype(object, copy=False)
            cells[at], self.memory[ref] = None if new is None else new.item(), cells
        return None if old is None else np.asarray(old, ref.aval.dtype)

    def _element(self, indexers: Sequence[Any], rank: int) -> list[Any] | None:
        """The first element that a chain such as `ref.at[i][j]` picks, if that is known."""
        index: list[Any] = [0] * rank
        open_axes = list(range(rank))
        for indexer in indexers:
            if not hasattr(indexer, "indices"):
                return None
            picks = list(zip(open_axes, indexer.indices, strict=True))
            for axis, pick in picks:
                if (start := self.read(getattr(pick, "start", pick))) is None:
                    return None
                index[axis] = index[axis] + start
            open_axes = [axis for axis, pick in picks if hasattr(pick, "start")]
        return index

    def _branch(self, op: Op, active: Bool[np.ndarray, "..."]) -> None:
        which = self.read(op.inputs[0])
        if which is None:
            return self._give_up(op, "a branch")
        results: list[Any] = [np.zeros((), np.int8)] * len(op.outputs)
        for number, body in enumerate(op.bodies):
            is_taken = active & (np.clip(which, 0, len(op.bodies) - 1) == number)
            if is_taken.any():
                self.follow(body, is_taken)
                results = self._merged(is_taken, body.outputs, results)
        self.values.update(zip(op.outputs, results, strict=True))

    def _loop(self, op: Op, active: Bool[np.ndarray, "..."]) -> None:
        body, carry = op.bodies[-1], [self.read(value) for value in op.carry]
        for _ in itertools.count() if op.turns is None else range(op.turns):
            self.values.update(zip(body.inputs, carry, strict=True))
            if op.turns is None:
                self.follow(op.bodies[0], active)
                if (goes_on := self.read(op.bodies[0].outputs[0])) is None:
                    return self._give_up(op, "a loop whose length depends")
                if not (active := active & goes_on).any():
                    break
            self.follow(body, active)
            carry = self._merged(active, body.outputs, carry)
        self.values.update(zip(op.outputs, carry, strict=True))

    def _merged(self, where: Any, new: Sequence[Value], old: Sequence[Scalar]) -> list[Scalar]:
        pairs = zip(map(self.read, new), old, strict=True)
        return [
            None if a is None or b is None else np.where(where, a, b).astype(a.dtype)
            for a, b in pairs
        ]

    def _give_up(self, op: Op, what: str) -> None:
        self.hides_time = f"{what} on values that the trace does not have"
        if op.holds(*COPIES):
            self.hides_traffic = self.hides_time
        self.values.update(dict.fromkeys(op.outputs))
        for inner in (inner for body in op.bodies for inner in body.every_op()):
            if _writes_scalar_memory(inner):
                self.memory.pop(inner.inputs[0], None)

    def _copy(self, op: Op, steps: Steps) -> None:
        source, target, semaphore, _, device = op.params["tree"].unflatten(op.inputs)
        size = self._size(target)
        if _ref(target).space == "smem":
            self.memory.pop(_ref(target), None)
        if device is not None or size is None:
            what = "a copy whose size depends on data" if size is None else "a copy to another chip"
            self.hides_time = self.hides_traffic = what
            return
        # One number for each semaphore of an array of them. An unknown index names the first.
        shape = _ref(semaphore).shape
        index = self._element(getattr(semaphore, "transforms", ()), len(shape))
        slot = np.ravel_multi_index(index, shape, mode="clip") if index else 0
        slot = slot + (self._semaphores.setdefault(_ref(semaphore), len(self._semaphores)) << 32)
        in_hbm = [_ref(x).space == "hbm" for x in (source, target)]
        sizes, slots = self._at(steps, size), self._at(steps, slot)
        self.events.append(Copy(steps, op.name == "dma_wait", sizes, slots, *in_hbm))

    def _size(self, view: Any) -> Any:
        """The bytes in a part of a ref. Reshaping it or casting its bits does not change them."""
        sizes, dtype = list(_ref(view).shape), _ref(view).aval.dtype
        seen_as = dtype
        for transform in getattr(view, "transforms", ()):
            seen_as = getattr(transform, "dtype", seen_as)
            if hasattr(transform, "indices"):
                slices = [part for part in transform.indices if hasattr(part, "size")]
                sizes, dtype = [self.read(part.size) for part in slices], seen_as  # type: ignore[misc]
        if any(size is None for size in sizes):
            return None
        return stored_bytes([np.asarray(size, np.int64) for size in sizes], dtype, rows=1)


def _ref(view: Any) -> Value:
    return getattr(view, "ref", view)


def _writes_scalar_memory(op: Op) -> bool:
    return op.name == "swap" and op.inputs[0].space == "smem"
