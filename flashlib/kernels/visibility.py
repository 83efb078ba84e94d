"""Which query sees which key: one pair at a time, and what follows for whole blocks."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from flashlib.kernels.formula import Formula

Index = Int[Array, ""]
Positions = Int[Array, "..."]
Bound = Positions | int | None
GRAIN = 128  # tokens that are summarised together
HIDDEN, PARTIAL, CLEAR = range(3)  # whether none, some or all of a square's pairs are visible
Grains = Int[Array, "#b #h rows columns"]  # one of those for each square of GRAIN tokens


class Span(NamedTuple):
    """A block of queries sees no key outside the first range, and all of those in the second."""

    start: Positions
    stop: Positions
    clear_start: Positions
    clear_stop: Positions


@dataclasses.dataclass(frozen=True)
class Known:
    """Grains that are known while tracing, in a form that jit can hash."""

    shape: tuple[int, ...]
    data: bytes = dataclasses.field(repr=False)

    @classmethod
    def of(cls, grains: np.ndarray) -> "Known":
        return cls(grains.shape, grains.astype(np.int8).tobytes())

    @property
    def grains(self) -> Int[np.ndarray, "#b #h rows columns"]:
        return np.frombuffer(self.data, np.int8).reshape(self.shape)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Mask:
    """Each array broadcasts to the scores, (batch, heads, queries, keys), or to a tile of them.

    A causal mask, a window and an offset come to two bounds on `key - query`. They are in `band`
    where they are known when tracing, and in `lowest` and `highest` where they are not.

    A `mask_mod` is the `formula`. Its `grains` take in all else that hides keys, but for `array`.
    """

    queries: int = dataclasses.field(metadata={"static": True})
    keys: int = dataclasses.field(metadata={"static": True})
    band: tuple[int | None, int | None] = dataclasses.field(metadata={"static": True})
    lowest: Int[Array, "#b 1 1 1"] | None = None
    highest: Int[Array, "#b 1 1 1"] | None = None
    query_lengths: Int[Array, "b 1 1 1"] | None = None
    key_lengths: Int[Array, "b 1 1 1"] | None = None
    query_segments: Int[Array, "b 1 q 1"] | None = None
    key_segments: Int[Array, "b 1 1 k"] | None = None
    array: Bool[Array, "#b #h #q #k"] | None = None
    keys_have_other_ids: bool = dataclasses.field(default=False, metadata={"static": True})
    formula: Formula | None = None
    grains: Grains | None = None
    may_be_seen: Bool[Array, "#b #h 1 k"] | None = None  # the formula hides the others from all
    known: Known | None = dataclasses.field(default=None, metadata={"static": True})

    @property
    def is_fixed(self) -> bool:
        """Whether its spans are known when tracing."""
        bounds = self.lowest, self.highest, self.query_lengths, self.key_lengths
        return all(x is None for x in (*bounds, self.query_segments))

    @property
    def has_band(self) -> bool:
        return self.band != (None, None)

    @property
    def window(self) -> int | None:
        low, high = self.band
        return None if low is None or high is None else high - low

    @property
    def query_limit(self) -> Positions | int:
        return self.queries if self.query_lengths is None else self.query_lengths

    @property
    def key_limit(self) -> Positions | int:
        return self.keys if self.key_lengths is None else self.key_lengths

    def seen_keys(self) -> tuple[Bound, Positions | int]:
        """Where the keys that some query may see start, if not at 0, and where they stop.

        The others may hold anything, even NaN, which a weight of zero would not hide.
        """
        (low, high), stop = self.band, self.key_limit
        start: Any = low if low is not None and low > 0 else self.lowest
        if self._band_may_stop_short:
            reach: Any = self.highest if high is None else high
            stop = jnp.clip(self.query_limit + reach, 0, stop)
        return None if start is None else jnp.clip(start, 0, self.keys), stop

    @property
    def _band_may_stop_short(self) -> bool:
        if (high := self.band[1]) is None:
            return self.highest is not None
        is_known = isinstance(self.query_limit, int) and isinstance(self.keys, int)
        return not is_known or self.queries + high < self.keys

    @property
    def has_unseen_keys(self) -> bool:
        """Whether `seen_keys` may leave any out."""
        bounds = self.lowest, self.key_lengths
        starts_late = (self.band[0] or 0) > 0
        return starts_late or self._band_may_stop_short or any(x is not None for x in bounds)

    def without_unseen(self, x: Float[Array, "b g k d"]) -> Float[Array, "b g k d"]:
        """Zeros for keys that the array hides from all queries, or whose id is beyond theirs."""
        if self.array is not None:
            x = only_seen(x, self.array.any(axis=2))
        if self.keys_have_other_ids:
            assert self.query_segments is not None and self.key_segments is not None
            least, most = (end(self.query_segments, 2, keepdims=True) for end in (jnp.min, jnp.max))
            ids = self.key_segments.swapaxes(2, 3)
            x = jnp.where((least <= ids) & (ids <= most), x, 0)
        return x

    def key_range(self, query: Positions) -> tuple[Positions | None, Positions]:
        """Where a query's keys start, if anything bounds that, and where they stop."""
        starts = [query + low for low in (self.band[0], self.lowest) if low is not None]
        stops = [query + (high + 1) for high in (self.band[1], self.highest) if high is not None]
        limit = jnp.zeros_like(query) + self.key_limit
        return next(iter(starts), None), functools.reduce(jnp.minimum, stops, limit)

    def visible(self, query: Positions, key: Positions) -> Bool[Array, "..."]:
        """In a tile, to which the arrays and the formula's terms have been cut."""
        start, stop = self.key_range(query)
        seen = key < jnp.where(query < self.query_limit, stop, 0)
        if start is not None:
            seen &= key >= start
        if self.query_segments is not None:
            seen &= self.query_segments == self.key_segments
        if self.formula is not None:
            seen &= self.formula(key)
        return seen if self.array is None else seen & self.array.astype(bool)

    def spans(self, block: int) -> Span:
        """For each block of queries, as (#batch, blocks). `array` and `formula` play no part."""
        first = jnp.arange(0, self.queries, block, dtype=jnp.int32).reshape(1, 1, -1, 1)
        last = jnp.minimum(first + block, self.query_limit) - 1
        # Neither end of a query's range ever moves back, so the first and the last query decide.
        (start, clear_stop), (clear_start, stop) = self.key_range(first), self.key_range(last)
        bounds = [start, jnp.where(last >= first, stop, 0), clear_start, clear_stop]
        ends = jnp.broadcast_arrays(*(jnp.int32(0) if x is None else x for x in bounds))
        span = Span(*(jnp.clip(x[:, 0, :, 0], 0, self.keys) for x in ends))
        if self.query_segments is None or self.key_segments is None:
            return span
        other = _segment_spans(self.query_segments[:, 0, :, 0], self.key_segments[:, 0, 0], block)
        return Span(
            jnp.maximum(span.start, other.start),
            jnp.minimum(span.stop, other.stop),
            jnp.maximum(span.clear_start, other.clear_start),
            jnp.minimum(span.clear_stop, other.clear_stop),
        )


def only_seen(x: Float[Array, "b g k d"], seen: Bool[Array, "#b #h #k"]) -> Float[Array, "b g k d"]:
    """Zeros for the keys that none of their heads sees."""
    if seen.shape[1] != 1:
        seen = seen.reshape(seen.shape[0], x.shape[1], -1, seen.shape[2]).any(axis=2)
    return jnp.where(seen[..., None], x, 0)


def _segment_spans(queries: Int[Array, "b q"], keys: Int[Array, "b k"], block: int) -> Span:
    """Right for any ids, and tight where they rise along the sequence."""
    q_least, q_next, q_most = (x[:, :, None] for x in _summary(queries, block))
    k_least, k_next, k_most = (x[:, None, :] for x in _summary(keys, GRAIN))
    meet = (q_least == k_least) | ((q_next <= k_most) & (k_next <= q_most))
    meet |= ((k_next <= q_least) & (q_least <= k_most)) | (
        (q_next <= k_least) & (k_least <= q_most)
    )
    same = (q_least == k_most) & (q_most == k_least)
    starts = jnp.arange(0, keys.shape[1], GRAIN, dtype=jnp.int32)

    def hull(flags: Bool[Array, "b blocks grains"]) -> tuple[Positions, Positions]:
        stop = jnp.where(flags, starts + GRAIN, 0).max(axis=2)
        return jnp.where(flags, starts, keys.shape[1]).min(axis=2), stop

    clear_start, clear_stop = hull(same)
    is_unbroken = same.sum(axis=2, dtype=jnp.int32) * GRAIN == clear_stop - clear_start
    return Span(*hull(meet), clear_start, jnp.where(is_unbroken, clear_stop, 0))


def _summary(ids: Int[Array, "b n"], size: int) -> tuple[Int[Array, "b groups"], ...]:
    """Each group's least id, and the range of its others: padding often has the least of all."""
    (batch, length), count = ids.shape, (ids.shape[1] + size - 1) // size
    if jax.export.is_symbolic_dim(length):  # jnp.pad must know whether there is anything to add
        padded = jnp.take(ids, jnp.arange(count * size), axis=1, mode="clip")
    else:
        padded = jnp.pad(ids, ((0, 0), (0, count * size - length)), "edge")
    groups = padded.reshape(batch, count, size)
    least, most = groups.min(axis=2), groups.max(axis=2)
    return least, jnp.where(groups > least[..., None], groups, most[..., None]).min(axis=2), most
