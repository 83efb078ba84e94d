"""One Pallas call, followed through its grid: the blocks that each step holds, and what it runs."""

import dataclasses
import functools
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jax.experimental import pallas as pl
from jaxtyping import Bool, Int

from flashlib.measure.jaxprs.equations import equations
from flashlib.measure.jaxprs.flattening import (
    ALLOCATIONS,
    Body,
    Op,
    UnpriceableError,
    Value,
    flatten,
)
from flashlib.measure.trace.control_flow import NOT_KNOWN, BlockOfTable, Copy, Grid, Visit, Walker
from flashlib.measure.trace.routes import Route, routes_of
from flashlib.measure.trace.sizes import stored_bytes, tile_rows
from flashlib.measure.trace.stepping import pipeline_loops, step_through
from flashlib.measure.trace.views import Stray, ends_of, written_table

MOST_STEPS = 2**23
FEW_STEPS = 100  # up to here, Python takes them in turn sooner than NumPy takes them at once
SPARSE_CORE = "work for a SparseCore, and the estimate knows only the TensorCore"
_ON_CHIP = ("vmem", "smem")


@dataclasses.dataclass(frozen=True)
class Window:
    """An array that the pipeline brings to the kernel, or takes from it, a block at a time."""

    name: str
    is_output: bool
    mapping: Any  # Pallas's own account of the BlockSpec
    ref: Value
    is_in_hbm: bool
    position: int  # among the call's operands and then its results

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mapping.array_aval.shape

    @property
    def block(self) -> tuple[int, ...]:
        return tuple(getattr(size, "block_size", 1) for size in self.mapping.block_shape)

    @property
    def buffers(self) -> int:
        if self.mapping.has_trivial_window():
            return 1
        return getattr(self.mapping.pipeline_mode, "buffer_count", 2)

    def bytes_of(self, sizes: Sequence[Any]) -> Any:
        dtype = self.mapping.array_aval.dtype
        return stored_bytes(sizes, dtype, tile_rows(self.shape, dtype))


@dataclasses.dataclass(frozen=True)
class Track:
    """Where a window is at every step. Each array broadcasts to the grid."""

    window: Window
    grid: tuple[int, ...]
    starts: list[Int[np.ndarray, "..."]]  # in elements, along each axis of the array
    overruns: bool = False  # whether its index map reads past the end of a table, and uses that

    @functools.cached_property
    def moves(self) -> Bool[np.ndarray, " steps"]:
        """An input is fetched for a step that changes it. An output is written after the last."""
        changes = np.zeros(self.grid, bool)
        changes.flat[0] = True
        # An axis at a time, since a grid may have millions of steps and copying them is slow.
        for start in (np.broadcast_to(x, self.grid) for x in self.starts if x.size > 1):
            for wrapping in range(len(self.grid)):  # how many axes go back to 0 as one counts on
                after: Any = (..., slice(1, None), *[0] * wrapping)
                before: Any = (..., slice(-1), *[-1] * wrapping)
                changes[after] |= start[after] != start[before]
        return np.roll(changes.ravel(), -1) if self.window.is_output else changes.ravel()

    @functools.cached_property
    def block_bytes(self) -> Int[np.ndarray, "*grid"]:
        """A block that hangs over the array's edge moves only the part inside."""
        axes = zip(self.starts, self.window.block, self.window.shape, strict=True)
        sizes = [np.clip(at + size, 0, end) - np.clip(at, 0, end) for at, size, end in axes]
        size = self.window.bytes_of(sizes) if self.window.is_in_hbm else 0
        return np.broadcast_to(size, self.grid)

    @functools.cached_property
    def traffic(self) -> int:
        return int(self.block_bytes.sum(where=self.moves.reshape(self.grid)))


@dataclasses.dataclass(frozen=True, eq=False)
class Kernel:
    """Where something could not be followed, `hides_time` and `hides_traffic` say what."""

    name: str
    body: Body
    windows: list[Window]
    scratch: list[tuple[str, Value]]
    vmem_limit: int | None  # if the kernel sets its own
    aliased: set[int]  # the positions of outputs that take an input's place
    names: dict[Value, str]  # of its refs
    table_bytes: int = 0
    results: Sequence[Value] = ()  # the refs of its new outputs, but for any that serve as scratch
    grid: tuple[int, ...] = ()
    tracks: list[Track] = dataclasses.field(default_factory=list)
    events: list[Visit | Copy] = dataclasses.field(default_factory=list)
    hides_time: str = ""
    hides_traffic: str = ""
    overruns: bool = False  # whether its body indexes past the end of a table
    # Copies, loads and stores that leave their ref. Each completes "the kernel", with its cure.
    strays: list[str] = dataclasses.field(default_factory=list)
    # The axes that two cores may share out. A mesh of two cores is axis 0, with a core for each.
    parallel_axes: tuple[int, ...] = ()
    vmapped: tuple[int, ...] = ()  # the axes that its own code does not count
    # As with `emit_pipeline`. The grid's last axis then counts the turns of that loop.
    has_own_loop: bool = False
    routes: list[Route] = dataclasses.field(default_factory=list)  # of that loop's copies
    calls: int = 1  # by the scans round it
    lacks: list[Value] = dataclasses.field(default_factory=list)  # tables of unknown values

    @property
    def steps(self) -> int:
        return math.prod(self.grid)

    def name_of(self, ref: Value) -> str:
        return self.names.get(ref, "a scoped ref")

    def traffic(self) -> int:
        started = [e for e in self.events if isinstance(e, Copy) and not e.is_wait]
        by_hand = sum(int(c.size.sum()) * (c.reads_hbm + c.writes_hbm) for c in started)
        return self.table_bytes + by_hand + sum(track.traffic for track in self.tracks)


def follow_kernel(
    call: Op, operands: Sequence[Any], in_vmem: Container[int] = (), cores: int = 1
) -> Kernel:
    """`operands` has the values of those that are known before the call, and None for the rest.

    `in_vmem` has the positions of any whose whole array is there already.
    """
    mapping, jaxpr = call.params["grid_mapping"], call.params["jaxpr"]
    name = call.params.get("name") or jaxpr.debug_info.func_name
    if _is_for_a_sparse_core(call):
        return _hidden(Kernel(name, Body([], [], []), [], [], None, set(), {}), SPARSE_CORE)
    body = flatten(jaxpr, is_kernel=True)
    given = jaxpr.debug_info.arg_names or [""] * len(body.inputs)
    names = {
        ref: name or f"ref {at}"
        for at, (ref, name) in enumerate(zip(body.inputs, given, strict=True))
    }
    first, bounds = mapping.num_index_operands, mapping.num_dynamic_grid_bounds
    outputs_from = first + mapping.num_inputs
    scratch_from = outputs_from + mapping.num_outputs
    blocked = enumerate(zip(mapping.block_mappings, body.inputs[first:], strict=False), first)
    windows = [
        Window(names[ref], at >= outputs_from, block, ref, bounds + at not in in_vmem, bounds + at)
        for at, (block, ref) in blocked
        if ref.space in _ON_CHIP
    ]
    for ref in body.inputs[:scratch_from] if "meshes" in call.params else ():
        if ref.is_ref and ref.aval.memory_space is None:  # it is from `jax.new_ref`
            ref.aval = ref.aval.update(memory_space=pl.ANY)
    # With no BlockSpec, an operand is in HBM or else is brought whole.
    whole = body.inputs[: first if mapping.block_mappings else scratch_from]
    scoped = _scoped_refs(body)
    in_place = [output for _, output in call.params["input_output_aliases"]]
    outputs = enumerate(zip(body.inputs[outputs_from:scratch_from], call.outputs, strict=False))
    names |= _names_of_buffers(body, names)
    kernel = Kernel(
        name,
        body,
        windows,
        [(names.get(ref, "scoped"), ref) for ref in (*body.inputs[scratch_from:], *scoped)],
        getattr(call.params["compiler_params"], "vmem_limit_bytes", None),
        {len(call.inputs) + output for output in in_place},
        names,
        sum(stored_bytes(x.shape, x.aval.dtype) for x in whole if x.is_ref and x.space in _ON_CHIP),
        [ref for at, (ref, x) in outputs if at not in in_place and x not in call.unused],
        parallel_axes=_parallel_axes(call),
        calls=call.times,
        lacks=_lacking(call, body, operands),
        vmapped=tuple(mapping.vmapped_dims),
    )
    try:
        return _through_the_grid(kernel, mapping, operands, cores)
    except UnpriceableError as error:
        return _hidden(kernel, str(error))


def _hidden(kernel: Kernel, cause: str) -> Kernel:
    return dataclasses.replace(kernel, hides_time=cause, hides_traffic=cause)


def _is_for_a_sparse_core(call: Op) -> bool:
    kinds = [mesh.core_type for mesh in call.params.get("meshes", ())]
    kinds.append(getattr(call.params["compiler_params"], "kernel_type", None))
    return any(getattr(kind, "name", "").startswith("SC_") for kind in kinds)


def _scoped_refs(body: Body) -> list[Value]:
    """One scope reuses the VMEM of the last, so there only those of the fullest moment count."""

    def room(refs: Sequence[Value]) -> int:
        return sum(stored_bytes(x.shape, x.aval.dtype) for x in refs if x.space == "vmem")

    ops = [op for op in body.every_op() if op.name in ALLOCATIONS]
    fullest = max((op.held for op in ops), key=room, default=[])
    return [x for op in ops for x in op.outputs if not op.held or x in fullest or x.space != "vmem"]


def _names_of_buffers(body: Body, names: Mapping[Value, str]) -> dict[Value, str]:
    """Pallas keeps no name for what a kernel allocates, so each is called after what it carries."""
    found = {}
    for op in (op for op in body.every_op() if op.name == "dma_start"):
        source, target, *_ = ends_of(op)
        for near, far in (source.ref, target.ref), (target.ref, source.ref):
            if near not in names and far in names:
                found[near] = f"{names[far]}'s buffer"
    return found


def _lacking(call: Op, body: Body, operands: Sequence[Any]) -> list[Value]:
    """The operands that its scalar code can read, and whose values are not known."""
    copies = (op for op in body.every_op() if op.name == "dma_start" and written_table(op))
    fetched = {ends_of(op).source.ref for op in copies}
    bounds = [True] * call.params["grid_mapping"].num_dynamic_grid_bounds
    is_read = [not x.is_ref or x.space == "smem" or x in fetched for x in body.inputs]
    given = zip(call.inputs, operands, bounds + is_read, strict=False)
    return [x for x, numbers, is_table in given if is_table and numbers is None]


def _parallel_axes(call: Op) -> tuple[int, ...]:
    mapping = call.params["grid_mapping"]
    if "meshes" in call.params:
        return tuple(axis for axis, cores in enumerate(mapping.grid) if cores > 1)
    own = [axis for axis in range(len(mapping.grid)) if axis not in mapping.vmapped_dims]
    kinds = getattr(call.params["compiler_params"], "dimension_semantics", None) or ()
    marked = [at for at, kind in zip(own, kinds, strict=False) if "parallel" in str(kind).lower()]
    return tuple(sorted({*mapping.vmapped_dims, *marked}))


def _through_the_grid(kernel: Kernel, mapping: Any, operands: Sequence[Any], cores: int) -> Kernel:
    # The grid's dynamic bounds come first among the operands, and get no ref.
    values = iter(operands)
    bounds = [size if isinstance(size, int) else next(values) for size in mapping.grid]
    if any(size is None for size in bounds):
        raise UnpriceableError(f"a grid whose size depends {NOT_KNOWN}")
    grid = tuple(max(int(size), 0) for size in bounds)
    if math.prod(grid) > MOST_STEPS:
        raise UnpriceableError(
            f"a grid of {math.prod(grid):,} steps, and an estimate follows at most {MOST_STEPS:,}; "
            "take larger blocks or smaller arrays"
        )
    kernel = dataclasses.replace(kernel, grid=grid)
    if not kernel.steps:
        return kernel
    if any(op.name == "emit_pipeline" for op in kernel.body.every_op()):
        raise UnpriceableError("a pipeline that jax_use_emit_pipeline_primitive hides; turn it off")
    given = list(values)
    tracks = [_track(window, grid, given) for window in kernel.windows]
    whole = zip(kernel.body.inputs, given, strict=False)
    tables = {ref: x for ref, x in whole if x is not None and np.shape(x) == ref.shape}
    for value in (value for value in tables if not value.is_ref):  # a scalar that it closes over
        value.constant = tables[value]
    is_halved = cores == 2 and 0 in kernel.parallel_axes and grid[0] % 2 == 0
    second_core = kernel.steps // 2 if is_halved else None
    axes = Grid(grid, mapping.vmapped_dims, mapping.grid_names or (), second_core)
    loops = pipeline_loops(kernel.body)
    is_a_step_a_core = kernel.steps == 1 or (grid == (2,) and kernel.parallel_axes and not tracks)
    if loops and is_a_step_a_core:
        found, turns = step_through(kernel.body, axes, tables, loops)
        kernel = _with_turns_for_steps(kernel, turns)
        tracks = [Track(x.window, kernel.grid, [at.reshape(()) for at in x.starts]) for x in tracks]
    elif (loops and kernel.steps <= FEW_STEPS) or any(map(written_table, kernel.body.every_op())):
        found, _ = step_through(kernel.body, axes, tables)
    else:
        found = Walker(axes, tables, dict(_blocks_of_tables(tracks, operands))).walk(kernel.body)
    return dataclasses.replace(
        kernel,
        tracks=tracks,
        events=found.events,
        hides_time=found.hides_time,
        hides_traffic=found.hides_traffic,
        overruns=found.overruns,
        routes=routes_of(found.legs),
        strays=[_in_words(stray, kernel.name_of(ref)) for ref, stray in found.strays.items()],
    )


def _blocks_of_tables(
    tracks: Sequence[Track], operands: Sequence[Any]
) -> Iterator[tuple[Value, BlockOfTable]]:
    for track in (x for x in tracks if x.window.ref.space == "smem" and not x.window.is_output):
        if (table := operands[track.window.position]) is not None:
            is_squeezed = [isinstance(x, pl.Squeezed) for x in track.window.mapping.block_shape]
            yield track.window.ref, BlockOfTable(np.asarray(table), track.starts, is_squeezed)


def _with_turns_for_steps(kernel: Kernel, turns: int) -> Kernel:
    cores = kernel.grid if kernel.steps > 1 else ()
    shared = (0,) if cores else ()
    return dataclasses.replace(
        kernel, grid=(*cores, turns), parallel_axes=shared, has_own_loop=True
    )


def _in_words(stray: Stray, name: str) -> str:
    verb, axis, first, last, length = stray
    where = "before its start" if first < 0 else "past its end"
    span = f"position {first:,}" if first == last else f"positions {first:,} to {last:,}"
    return (
        f"{verb} {name} {where}: {span} along axis {axis}, of {length:,}. A TPU stops there, or "
        "uses other memory; pad the array, or keep the slice inside it"
    )


def follow_map(
    window: Window, grid: tuple[int, ...], operands: Sequence[Any]
) -> tuple[list[Any], bool]:
    """What the index map gives, with None where that is unknown; and if it overruns a table."""
    index_map = flatten(window.mapping.index_map_jaxpr, is_kernel=True)
    tables = dict(zip(index_map.inputs[len(grid) :], operands, strict=False))
    walker = Walker(Grid(grid), tables)
    return walker.index(index_map), walker.found.overruns


def _track(window: Window, grid: tuple[int, ...], operands: Sequence[Any]) -> Track:
    index, overruns = follow_map(window, grid, operands)
    if len(index) != len(window.block):
        raise UnpriceableError(f"blocks of {window.name} whose size changes from step to step")
    starts = []
    axes = zip(index, window.block, window.shape, window.mapping.block_shape, strict=True)
    for at, size, end, kind in axes:
        if at is None:
            raise UnpriceableError(f"an index map, {window.name}'s, {NOT_KNOWN}")
        at = at.astype(np.int64)
        if isinstance(kind, pl.Element):
            starts.append(at - kind.padding[0])
        elif at.min() < 0 or at.max() * size >= end:
            raise UnpriceableError(
                f"an index map, {window.name}'s, that leaves its array: it reaches block "
                f"{at.min() if at.min() < 0 else at.max():,} of {math.ceil(end / size):,}. "
                "An index counts blocks from 0, not elements; check it, and the grid's size"
            )
        else:
            starts.append(at * size)
    may_drop = any(
        e.primitive.name == "select_n" for e in equations(window.mapping.index_map_jaxpr)
    )
    return Track(window, grid, starts, overruns and not may_drop)
