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
from flashlib.measure.jaxprs.flattening import ALLOCATIONS, Body, Op, UnpriceableError, Value
from flashlib.measure.jaxprs.scalars import Scalar
from flashlib.measure.trace.routes import Leg
from flashlib.measure.trace.views import (
    ACCESSES,
    COPIES,
    Read,
    Stray,
    View,
    accessed,
    ends_of,
    stray_of,
    unchecked_views,
)

# Each is some seconds' work, or some hundreds of MB.
MOST_PIECES, MOST_VISITS = 300_000, 50_000_000
TOO_LONG = "loops that are too long to follow"
NOT_KNOWN = "on values that the estimate does not have"

Steps = Int[np.ndarray, " steps"]  # positions in the order in which the grid runs


class Grid(NamedTuple):
    sizes: tuple[int, ...]
    vmapped: Sequence[int] = ()  # axes that the kernel's own code does not count
    names: Sequence[Any] = ()  # of the other axes, for `lax.axis_index`
    second_core: int | None = None  # the step at which one starts, with an SMEM of its own

    def axis_of(self, op: Op) -> int | None:
        """The axis whose counter or size the operation asks for, if it does."""
        own = [axis for axis in range(len(self.sizes)) if axis not in self.vmapped]
        if op.name in ("program_id", "num_programs"):
            return own[op.params["axis"]]
        if op.name == "axis_index" and op.params["axis_name"] in self.names:
            return self.names.index(op.params["axis_name"]) + len(self.sizes) - len(self.names)
        return None


@dataclasses.dataclass(eq=False)
class Run:
    """Straight code, with no branch, loop or copy in it: the compiler schedules it as one."""

    ops: list[Op]

    @functools.cached_property
    def scalar_ops(self) -> list[Op]:
        return [op for op in self.ops if is_scalar(op)]

    @functools.cached_property
    def vector_ops(self) -> list[Op]:
        return [op for op in self.ops if not is_scalar(op)]

    @functools.cached_property
    def unguarded(self) -> list[Op]:
        """Its loads and stores, but for loads that `jnp.where(is_inside, ref[i], 0)` can drop."""
        chosen = {x for op in self.ops if op.name == "select_n" for x in op.inputs[1:]}
        chosen -= {x for op in self.ops if op.name != "select_n" for x in op.inputs}
        accesses = (op for op in self.vector_ops if op.name in ACCESSES)
        return [op for op in accesses if op.outputs[0] not in chosen]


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
    source: Value
    target: Value
    semaphores: Value  # the ref that holds its own


def is_scalar(op: Op) -> bool:
    return op.name in ALLOCATIONS or not any(value.shape for value in op.outputs)


def pieces(body: Body) -> list[Run | Op]:
    """The body as runs, and the branches, loops and copies that part them."""
    found: list[Run | Op] = []
    for is_break, ops in itertools.groupby(
        body.ops, lambda op: bool(op.bodies) or op.name in COPIES
    ):
        group = list(ops)
        found += group if is_break else [Run(group)]
    return found


class Findings:
    """`events` is in the order of time within any one step."""

    def __init__(self) -> None:
        self.events: list[Visit | Copy] = []
        self.hides_time = self.hides_traffic = ""  # what could not be followed, if anything
        self.overruns = False  # whether some step indexes past the end of a table
        self.strays: dict[Value, Stray] = {}  # the first for each ref
        self.legs: list[Leg] = []
        self._semaphores: dict[Value, int] = {}
        self._views = functools.cache(lambda op: list(unchecked_views(op)))

    def give_up(self, op: Op) -> None:
        what = "a branch" if op.name == "cond" else "a loop whose length depends"
        self.hides_time = f"{what} {NOT_KNOWN}"
        if op.holds(*COPIES):
            self.hides_traffic = self.hides_time

    def check_bounds(self, ops: Sequence[Op], read: Read, active: Any = np.True_) -> None:
        for verb, view in (pair for op in ops for pair in self._views(op)):
            if view.ref not in self.strays and (stray := stray_of(view, verb, read, active)):
                self.strays[view.ref] = stray

    def copy(self, op: Op, steps: Steps, read: Read) -> Copy | None:
        """`read` gives a number for each of the steps, or one for all."""
        source, target, semaphore, is_remote = ends_of(op)
        if is_remote or (size := target.size(read)) is None:
            what = (
                "a copy to another chip" if is_remote else f"a copy whose size depends {NOT_KNOWN}"
            )
            self.hides_time = self.hides_traffic = what
            return None
        sizes, slots = (
            np.broadcast_to(x, len(steps)).astype(np.int64)
            for x in (size, self._slot(semaphore, read))
        )
        in_hbm = source.ref.space == "hbm", target.ref.space == "hbm"
        refs = source.ref, target.ref, semaphore.ref
        return Copy(steps, op.name == "dma_wait", sizes, slots, *in_hbm, *refs)

    def _slot(self, semaphore: View, read: Read) -> Any:
        """One number for each semaphore of an array of them. An unknown index names the first."""
        index = semaphore.start(read)
        slot = np.ravel_multi_index(index, semaphore.ref.shape, mode="clip") if index else 0
        return slot + (self._semaphores.setdefault(semaphore.ref, len(self._semaphores)) << 32)


class BlockOfTable(NamedTuple):
    """A table of which a BlockSpec brings a part to SMEM at each step."""

    table: np.ndarray
    starts: Sequence[Int[np.ndarray, "..."]]  # along each axis; they broadcast to the grid
    is_squeezed: Sequence[bool]

    def read(self, index: Sequence[Any]) -> np.ndarray:
        within = iter(index)
        axes = zip(self.starts, self.is_squeezed, self.table.shape, strict=True)
        at = (np.minimum(x + (0 if is_gone else next(within)), n - 1) for x, is_gone, n in axes)
        return self.table[tuple(at)]


class Walker:
    """Runs scalar code for a whole grid at once, which needs it to write no scalar memory."""

    def __init__(
        self,
        grid: Grid,
        tables: Mapping[Value, Any],
        blocks: Mapping[Value, BlockOfTable] | None = None,
    ) -> None:
        self.grid, self.found, self.blocks = grid, Findings(), blocks or {}
        self.tables = {ref: np.asarray(x) for ref, x in tables.items() if x is not None}
        self.counters = np.indices(grid.sizes, np.int32, sparse=True)
        self.values: dict[Value, Scalar] = {}
        self._pieces = functools.cache(pieces)
        self._piece_count = self._visit_count = 0

    def index(self, index_map: Body) -> list[Scalar]:
        """An index map takes the grid's counters, then the prefetched tables."""
        self.values.update(zip(index_map.inputs, self.counters, strict=False))
        self.walk(index_map)
        return [self.read(value) for value in index_map.outputs]

    def walk(self, body: Body) -> Findings:
        self._follow(body, np.array(True))
        return self.found

    def read(self, value: Any) -> Scalar:
        return self.values[value] if value in self.values else scalars.constant(value)

    def _follow(self, body: Body, active: Bool[np.ndarray, "..."]) -> None:
        steps = self._steps(active)
        for piece in self._pieces(body):
            self._piece_count += 1
            self._visit_count += len(steps)
            if self._piece_count > MOST_PIECES or self._visit_count > MOST_VISITS:
                raise UnpriceableError(TOO_LONG)
            if isinstance(piece, Run):
                for op in piece.scalar_ops:
                    self._compute(op, active)
                self.found.check_bounds(piece.unguarded, self.read, active)
                self.found.events.append(Visit(steps, piece))
            elif piece.name in COPIES:
                self.found.check_bounds([piece], self.read, active)
                if copy := self.found.copy(piece, steps, functools.partial(self._at, steps)):
                    self.found.events.append(copy)
            elif piece.name == "cond":
                self._branch(piece, active)
            else:
                self._loop(piece, active)

    def _steps(self, active: Bool[np.ndarray, "..."]) -> Steps:
        if active.all():  # far quicker, on a long grid
            return np.arange(math.prod(self.grid.sizes), dtype=np.int32)
        return np.flatnonzero(np.broadcast_to(active, self.grid.sizes)).astype(np.int32)

    def _at(self, steps: Steps, value: Any) -> Scalar:
        if (scalar := self.read(value)) is None or not scalar.ndim:
            return scalar
        return np.broadcast_to(scalar, self.grid.sizes).flat[steps]

    def _compute(self, op: Op, active: Bool[np.ndarray, "..."]) -> None:
        result: Scalar
        if (axis := self.grid.axis_of(op)) is not None:
            is_size = op.name == "num_programs"
            result = np.array(self.grid.sizes[axis], np.int32) if is_size else self.counters[axis]
        elif op.name == "get":
            result = self._look_up(accessed(op), active)
        elif len(op.outputs) == 1:
            result = scalars.evaluate(op, [self.read(value) for value in op.inputs])
        else:
            return
        self.values[op.outputs[0]] = result

    def _look_up(self, view: View, active: Bool[np.ndarray, "..."]) -> Scalar:
        ref = view.ref
        if ref.space != "smem" or (index := view.start(self.read)) is None:
            return None
        axes = list(zip(index, ref.shape, strict=True))
        self.found.overruns |= any(np.max(i) >= n and (active & (i >= n)).any() for i, n in axes)
        at = tuple(np.clip(i, 0, n - 1) for i, n in axes)
        if ref in self.blocks:
            return self.blocks[ref].read(at)
        return np.asarray(self.tables[ref][at], ref.aval.dtype) if ref in self.tables else None

    def _branch(self, op: Op, active: Bool[np.ndarray, "..."]) -> None:
        which = self.read(op.inputs[0])
        if which is None:
            return self._give_up(op)
        results: list[Any] = [np.zeros((), np.int8)] * len(op.outputs)
        for number, body in enumerate(op.bodies):
            is_taken = active & (np.clip(which, 0, len(op.bodies) - 1) == number)
            if is_taken.any():
                self._follow(body, is_taken)
                results = self._merged(is_taken, body.outputs, results)
        self.values.update(zip(op.outputs, results, strict=True))

    def _loop(self, op: Op, active: Bool[np.ndarray, "..."]) -> None:
        body, carry = op.bodies[-1], [self.read(value) for value in op.carry]
        for _ in itertools.count() if op.turns is None else range(op.turns):
            self.values.update(zip(body.inputs, carry, strict=True))
            if op.turns is None:
                self._follow(op.bodies[0], active)
                if (goes_on := self.read(op.bodies[0].outputs[0])) is None:
                    return self._give_up(op)
                if not (active := active & goes_on).any():
                    break
            self._follow(body, active)
            carry = self._merged(active, body.outputs, carry)
        self.values.update(zip(op.outputs, carry, strict=True))

    def _merged(self, where: Any, new: Sequence[Value], old: Sequence[Scalar]) -> list[Scalar]:
        pairs = zip(map(self.read, new), old, strict=True)
        return [
            None if a is None or b is None else np.where(where, a, b).astype(a.dtype)
            for a, b in pairs
        ]

    def _give_up(self, op: Op) -> None:
        self.found.give_up(op)
        self.values.update(dict.fromkeys(op.outputs))
