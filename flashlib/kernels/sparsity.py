"""Which squares of 128 queries and 128 keys a `mask_mod` hides, without a look at every pair."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from flashlib.kernels import intervals
from flashlib.kernels.intervals import Range
from flashlib.kernels.visibility import CLEAR, GRAIN, HIDDEN, PARTIAL, Grains, Mask

SAMPLE = np.array([0, 1, 2, 19, 43, 64, 101, 127], np.int32)  # tokens that stand for a square
PAIRS_AT_ONCE = 2**22
MOST_PAIRS = 2**31  # some seconds' work. Any squares that are left over are masked as they run


def _in_groups(x: Array, size: int) -> Array:
    """A term's tokens, along two axes. The last group is filled up with its last token."""
    x = jnp.pad(x, ((0, 0), (0, 0), (0, -x.shape[2] % size), (0, 0)), "edge")
    return x.reshape(*x.shape[:2], -1, size, x.shape[3])


def _bounds(mask: Mask, queries: int, keys: int) -> Range:
    """For each rectangle of this size: whether all of it must be visible, and whether any may.

    That follows from each term's least and largest value there.
    """
    formula, shape = mask.formula, (1, 1, -(-mask.queries // queries), -(-mask.keys // keys))
    assert formula is not None
    dtypes = [x for op in formula.program.ops for x in getattr(op.function, "dtypes", None) or ()]
    if any(jax.dtypes.issubdtype(x, jax.dtypes.extended) for x in dtypes):  # a key has no order
        return Range(jnp.zeros(shape, bool), jnp.ones(shape, bool))

    def end(reduce: Any) -> tuple[Array, ...]:
        cuts = (lambda x, n=n: reduce(_in_groups(x, n), axis=3) for n in (queries, keys))
        return formula.on_tile(*cuts).terms

    first = jnp.arange(0, mask.keys, keys, dtype=jnp.int32).reshape(1, 1, 1, -1)
    key = Range(first, jnp.minimum(first + keys, mask.keys) - 1)
    bound = functools.partial(intervals.bound, formula.program)
    ends = formula.program.over_pairs(bound, key, *map(Range, end(jnp.min), end(jnp.max)))
    return Range(*(x | jnp.zeros(shape, bool) for x in ends))


@jax.jit
def bounded(mask: Mask) -> tuple[Grains, Bool[Array, "#b #h 1 k"]]:
    """The squares, of which one in doubt counts as partial; and the keys that a query may see."""
    must, may = _bounds(mask, GRAIN, GRAIN)
    grains = jnp.where(must, CLEAR, jnp.where(may, PARTIAL, HIDDEN)).astype(jnp.int8)
    return jnp.minimum(grains, of_spans(mask)), _bounds(mask, mask.queries, 1).most


def of_spans(mask: Mask) -> Grains:
    """What the band, the lengths and the segments say of each square."""
    start, stop, clear_start, clear_stop = (x[:, None, :, None] for x in mask.spans(GRAIN))
    first = jnp.arange(0, mask.keys, GRAIN, dtype=jnp.int32).reshape(1, 1, 1, -1)
    meets = (start < stop) & (start < first + GRAIN) & (first < stop)
    is_clear = (clear_start <= first) & (first + GRAIN <= clear_stop)
    return jnp.where(meets, jnp.where(is_clear, CLEAR, PARTIAL), HIDDEN).astype(jnp.int8)


def exact(mask: Mask, bounds: Grains) -> Int[np.ndarray, "#b #h rows columns"]:
    """For a mask with nothing traced. A sample shows most partial squares to be so."""
    grains = np.array(bounds)
    doubtful = np.argwhere(grains == PARTIAL).astype(np.int32)
    doubtful = doubtful[doubtful[:, 3] < mask.keys // GRAIN]  # the end of the keys needs its mask
    for offsets in SAMPLE, np.arange(GRAIN, dtype=np.int32):
        pairs = len(offsets) ** 2
        if not len(doubtful := doubtful[: MOST_PAIRS // pairs]):
            return grains
        size = min(PAIRS_AT_ONCE // pairs, 1 << (len(doubtful) - 1).bit_length())
        parts = np.resize(doubtful, (-(-len(doubtful) // size), size, 4))
        states = np.concatenate([_states(mask, x, offsets) for x in parts])[: len(doubtful)]
        doubtful, states = doubtful[states != PARTIAL], states[states != PARTIAL]
    grains[tuple(doubtful.T)] = states
    return grains


@jax.jit
def _states(mask: Mask, squares: Int[Array, "n 4"], offsets: Int[Array, " m"]) -> Int[Array, " n"]:
    def visible(b: Array, h: Array, row: Array, column: Array) -> Bool[Array, "1 1 m m"]:
        def own(x: Array) -> Array:
            x = x if x.shape[0] == 1 else x[b][None]
            return x if x.shape[1] == 1 else x[:, h][:, None]

        def grain(n: Array, x: Array) -> Array:
            return _in_groups(x, GRAIN)[:, :, :, offsets][:, :, n]

        assert mask.formula is not None
        tile = mask.formula.on_tile(*(functools.partial(grain, n) for n in (row, column)))
        query = jnp.minimum(row * GRAIN + offsets, mask.queries - 1).reshape(1, 1, -1, 1)
        key = (column * GRAIN + offsets).reshape(1, 1, 1, -1)
        return dataclasses.replace(mask, formula=jax.tree.map(own, tile)).visible(query, key)

    seen = jax.vmap(visible)(*squares.T).reshape(len(squares), -1)
    count = seen.sum(axis=1, dtype=jnp.int32)
    return jnp.where(count == 0, HIDDEN, jnp.where(count == seen.shape[1], CLEAR, PARTIAL))
