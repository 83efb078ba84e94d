"""Follows a Pallas call through its grid: the blocks that it visits, reads, sets and writes."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.extend
import numpy as np
from jax.experimental import pallas as pl
from jaxtyping import Bool, Int

from flashlib.checks.cases import Case
from flashlib.checks.verdict import Diagnosis
from flashlib.measure.jaxprs.flattening import Value, flatten
from flashlib.measure.jaxprs.known import KnownValues
from flashlib.measure.trace.control_flow import COPIES, Visit
from flashlib.measure.trace.kernel import Kernel, Track, follow_kernel

Steps = Bool[np.ndarray, " steps"]


def check_maps(call: Any, inputs_too: bool) -> None:
    """The interpreter forgives a block that is out of range or revisited. A TPU does not."""
    mapping = call.params["grid_mapping"]
    steps = _grid_steps(mapping)
    for number, array in enumerate(mapping.block_mappings if steps else []):
        if not all(isinstance(size, pl.Blocked | pl.Squeezed) for size in array.block_shape):
            continue
        is_output = number >= mapping.num_inputs
        name = f"output {number - mapping.num_inputs + 1}" if is_output else f"input {number + 1}"
        sizes = [getattr(size, "block_size", 1) for size in array.block_shape]
        blocks = tuple(map(pl.cdiv, array.array_aval.shape, sizes))
        visits = list(_visits(array.index_map_jaxpr, steps))
        for step, block in zip(steps, visits, strict=True):
            if not all(0 <= index < count for index, count in zip(block, blocks, strict=True)):
                counts = " × ".join(map(str, blocks))
                mistake = "map_below_zero" if min(block) < 0 else "map_out_of_range"
                raise Diagnosis(mistake, array=name, step=step, block=block, blocks=counts)
        stays = [block for block, _ in itertools.groupby(visits)]
        if is_output and (again := [block for block in stays if stays.count(block) > 1]):
            raise Diagnosis("map_revisits", array=name, block=again[0])
        if (is_output or inputs_too) and (missed := set(np.ndindex(*blocks)) - set(visits)):
            raise Diagnosis("map_misses_block", array=name, block=min(missed))


def _grid_steps(mapping: Any) -> list[tuple[int, ...]]:
    """None if the maps depend on more than the step."""
    is_static = not mapping.num_index_operands and all(isinstance(n, int) for n in mapping.grid)
    if is_static and 0 in mapping.grid:
        raise Diagnosis("empty_grid", grid=mapping.grid)
    return list(np.ndindex(*mapping.grid)) if is_static and mapping.grid else []


def _visits(index_map: Any, steps: list[tuple[int, ...]]) -> Iterator[tuple[int, ...]]:
    evaluate = jax.vmap(jax.extend.core.jaxpr_as_fun(index_map))
    columns = np.array(evaluate(*np.array(steps, "int32").T))
    return (tuple(map(int, block)) for block in columns.T)


def followed(program: Any, case: Case) -> list[Kernel]:
    """Those of its kernels in which every read and write can be placed."""
    body = flatten(program)
    known = KnownValues(body, [x if x.dtype.kind == "i" else None for x in case.arrays])
    calls = [op for op in body.ops if op.name == "pallas_call"]
    kernels = [follow_kernel(call, known.tables(call.inputs)) for call in calls]
    return [
        kernel
        for kernel in kernels
        if kernel.tracks
        and not (kernel.hides_time or kernel.aliased)
        and not any(op.name in COPIES for op in kernel.body.every_op())
    ]


def unwritten(kernel: Kernel) -> Diagnosis | None:
    """An output, or one of its blocks, that no step writes."""
    for track in _outputs(kernel):
        name, stays = track.window.name, _stays(track)
        writes = _uses(kernel, track.window.ref)[1]
        if not any(_writes(op, track.window.ref) for op in kernel.body.every_op()):
            return Diagnosis("output_not_assigned", ref=name)
        if not writes.any():
            return Diagnosis("write_never_happens", ref=name, last=_step(kernel, -1))
        if len(missed := np.flatnonzero(~np.isin(stays, stays[writes]))):
            last = np.flatnonzero(stays == stays[missed[0]])[-1]
            return Diagnosis("block_not_written", ref=name, step=_step(kernel, last))
    return None


def not_reset(kernel: Kernel) -> Diagnosis | None:
    """Memory that is read before it is set, counting from the start of an output's block."""
    for track in _outputs(kernel):
        stays = _stays(track)
        for name, ref in [*kernel.scratch, (track.window.name, track.window.ref)]:
            reads_first, writes = _uses(kernel, ref)
            for stay in np.unique(stays):
                used = np.flatnonzero((stays == stay) & (reads_first | writes))
                # What an earlier block set may be kept for this one, so long as it is only read.
                is_kept = writes[stays < stay].any() and not writes[used].any()
                if len(used) and reads_first[used[0]] and not is_kept:
                    more = (
                        f"At grid step {_step(kernel, used[0])}, {name} is read before it is set."
                    )
                    return Diagnosis("not_reset", more=more)
    return None


def written_too_early(kernel: Kernel) -> Diagnosis | None:
    """An output's block whose last write comes before the last change to the scratch."""
    changes = np.any([_uses(kernel, ref)[1] for _, ref in kernel.scratch], axis=0)
    for track in _outputs(kernel) if kernel.scratch else []:
        stays, writes = _stays(track), _uses(kernel, track.window.ref)[1]
        for stay in np.unique(stays[writes & changes.any()]):
            written, last = (
                np.flatnonzero((stays == stay) & x)[-1] for x in (writes, writes | changes)
            )
            if written < last:
                step, last = _step(kernel, written), _step(kernel, last)
                return Diagnosis("written_too_early", ref=track.window.name, step=step, last=last)
    return None


def _outputs(kernel: Kernel) -> list[Track]:
    return [track for track in kernel.tracks if track.window.is_output]


def _stays(track: Track) -> Int[np.ndarray, " steps"]:
    """For each step, how many times the output has moved on to another block."""
    return np.cumsum(track.moves) - track.moves


def _step(kernel: Kernel, number: int) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(number % kernel.steps, kernel.grid)))


def _writes(op: Any, ref: Value) -> bool:
    return op.name in ("swap", "addupdate") and op.inputs[0] is ref


def _uses(kernel: Kernel, ref: Value) -> tuple[Steps, Steps]:
    """The steps that read the ref before they write it, and those that write it."""
    reads_first, writes = np.zeros((2, kernel.steps), bool)
    # `jnp.where(is_first, 0, ref[...])` reads the garbage, but makes no use of it.
    used = {x for op in kernel.body.every_op() if op.name != "select_n" for x in op.inputs}
    for event in (event for event in kernel.events if isinstance(event, Visit)):
        for op in (op for op in event.run.ops if op.inputs and op.inputs[0] is ref):
            if op.name == "addupdate" or (op.name == "get" and op.outputs[0] in used):
                reads_first[event.steps] |= ~writes[event.steps]
            writes[event.steps] |= _writes(op, ref)
    return reads_first, writes
