"""What a kernel is to do under a `mask_mod`, as lists that its scalar unit reads.

A step of the grid holds a block of queries and a chunk of keys. Its list names the blocks that are
clear or partial throughout, and the cells of the others that are not hidden. NumPy makes the lists
of a mask that is known while tracing. Otherwise the same code runs in the program.
"""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from flashlib.kernels.plan import Plan
from flashlib.kernels.visibility import CLEAR, GRAIN, HIDDEN, PARTIAL, Mask

CLEAR_BLOCK, PARTIAL_BLOCK, CLEAR_CELL, PARTIAL_CELL = KINDS = range(4)
NO_WORK = len(KINDS)
MEETS, HAS_MET, FINISHES, FLAG_BITS = 1, 2, 4, 3  # of a block and a chunk, on the way back
Work = Int[Array, "#b #h blocks chunks cells"]  # the cells go by their keys, and then their queries


def work_of(mask: Mask, plan: Plan) -> Work | None:
    """Under vmap, or in a batch that is split, the known sequences may not be the call's."""
    if mask.grains is None:
        return None
    known = mask.known
    return work(known.grains if known and known.shape == mask.grains.shape else mask.grains, plan)


def work(grains: Any, plan: Plan) -> Work:
    """The kind of work that starts at each cell."""
    xp, lead = grains.__array_namespace__(), grains.shape[:2]
    sizes = plan.query_block // GRAIN, plan.key_chunk // GRAIN
    padding = [(0, -n % size) for n, size in zip(grains.shape[2:], sizes, strict=True)]
    grains = xp.pad(grains, [(0, 0), (0, 0), *padding], constant_values=HIDDEN)
    blocks, chunks = (n // size for n, size in zip(grains.shape[2:], sizes, strict=True))
    high, wide = plan.cell_queries // GRAIN, plan.cell_keys // GRAIN
    first, *others = (grains[:, :, i::high, j::wide] for i in range(high) for j in range(wide))
    cells = functools.reduce(lambda cell, x: xp.where(cell == x, cell, PARTIAL), others, first)
    rows, columns = plan.query_block // plan.cell_queries, plan.key_block // plan.cell_keys
    cells = cells.reshape(*lead, blocks, rows, chunks, -1, columns).transpose(0, 1, 2, 4, 5, 6, 3)
    cells = cells.reshape(*cells.shape[:5], -1)
    first = cells[..., :1]
    is_alike = (cells == first).all(axis=-1, keepdims=True) & (cells.shape[-1] > 1)
    is_first = (xp.arange(cells.shape[-1]) == 0).reshape(1, 1, 1, 1, 1, -1)
    kinds = xp.where(cells == CLEAR, CLEAR_CELL, PARTIAL_CELL)
    of_block = xp.where(is_first, xp.where(first == CLEAR, CLEAR_BLOCK, PARTIAL_BLOCK), NO_WORK)
    kinds = xp.where(cells == HIDDEN, NO_WORK, xp.where(is_alike, of_block, kinds))
    return kinds.reshape(*lead, blocks, chunks, -1).astype(np.int32)


def places_of(flags: Any) -> Any:
    """Where they are true, in order along the last axis. The entries after those mean nothing.

    A TPU is slow to sort or scatter. So each true one moves left past the false ones before it, by
    one bit of their number at a time, and no two ever meet.
    """
    if isinstance(flags, np.ndarray):
        return np.argsort(~flags, stable=True).astype(np.int32)
    *lead, length = flags.shape
    gaps = jnp.where(flags, (~flags).cumsum(axis=-1, dtype=np.int32), 0)
    for by in (1 << bit for bit in range((length - 1).bit_length())):
        coming = jnp.pad(gaps[..., by:], [(0, 0)] * len(lead) + [(0, by)])
        gaps = jnp.where(coming & by != 0, coming, jnp.where(gaps & by != 0, 0, gaps))
    return gaps + lax.broadcasted_iota(np.int32, flags.shape, len(lead))


def counts(kinds: Work) -> Int[Array, "#b #h blocks chunks 4"]:
    xp: Any = kinds.__array_namespace__()
    return xp.stack([(kinds == kind).sum(axis=-1, dtype=np.int32) for kind in KINDS], axis=-1)


def cell_lists(kinds: Work) -> Int[Array, "#b #h blocks chunks 1 entries"]:
    """For each step: how many there are of each kind, and then their cells, kind by kind."""
    xp: Any = kinds.__array_namespace__()
    cells = kinds.shape[-1]
    order = (
        places_of(xp.concatenate([kinds == kind for kind in KINDS], axis=-1))[..., :cells] % cells
    )
    if xp is np:
        order = order[..., : max(counts(kinds).sum(axis=-1).max(), 1)]
    return xp.concatenate([counts(kinds), order], axis=-1)[..., None, :]


def meetings(kinds: Work) -> Bool[Array, "#b #h blocks chunks"]:
    return (kinds != NO_WORK).any(axis=-1)


def forward_steps(kinds: Work) -> Int[Array, "#b #h entries"]:
    """How many steps there are, and then each one's block · chunks + chunk.

    A block that meets no chunk takes a step all the same, to write its zeros.
    """
    xp: Any = kinds.__array_namespace__()
    meets = meetings(kinds)
    is_first = (xp.arange(meets.shape[3]) == 0).reshape(1, 1, 1, -1)
    taken = (meets | (is_first & ~meets.any(axis=3, keepdims=True))).reshape(*meets.shape[:2], -1)
    order = places_of(taken)
    return xp.concatenate([taken.sum(axis=2, keepdims=True, dtype=np.int32), order], axis=2)


def backward_steps(kinds: Work, group: int) -> Int[Array, "#b #g entries"]:
    """For each chunk, member and block: its flags, below the member · blocks + block of dQ to hold.

    That is the next to be finished, or after them all, the last.
    """
    xp: Any = kinds.__array_namespace__()
    meets = meetings(kinds)
    batch, heads, blocks, chunks = meets.shape
    meets = xp.broadcast_to(meets, (batch, max(heads, group), blocks, chunks))
    meets = meets.reshape(batch, -1, group * blocks, chunks).swapaxes(2, 3)
    chunk = xp.arange(chunks, dtype=np.int32).reshape(1, 1, -1, 1)
    first = xp.where(meets, chunk, chunks).min(axis=2, keepdims=True)
    last = xp.where(meets, chunk, 0).max(axis=2, keepdims=True)
    flags = meets, first < chunk, last == chunk
    bits: Any = sum(
        x.astype(np.int32) * n for x, n in zip(flags, (MEETS, HAS_MET, FINISHES), strict=True)
    )

    finishes = flags[2].reshape(*meets.shape[:2], -1)
    step = xp.arange(finishes.shape[2], dtype=np.int32).reshape(1, 1, -1)
    ends = xp.where(finishes, step, xp.where(finishes, step, 0).max(axis=2, keepdims=True))
    held = (
        np.minimum.accumulate(ends[..., ::-1], 2)[..., ::-1]
        if xp is np
        else lax.cummin(ends, 2, True)
    )
    return bits.reshape(held.shape) + (held % (group * blocks) << FLAG_BITS)
