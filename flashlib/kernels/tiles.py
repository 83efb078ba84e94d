"""What is settled before a kernel runs: the kinds of block that it meets, and the tiles of each."""

import functools
import itertools
from typing import NamedTuple

from flashlib.kernels.plan import LANES, Plan, round_up
from flashlib.kernels.visibility import Mask

STAIR = 256  # the size of a step along an edge of the band


class Tile(NamedTuple):
    """A rectangle within a block of scores."""

    keys: range
    queries: range
    masked: bool


class Kinds(NamedTuple):
    """Only the kinds that can occur have tiles, since each is unrolled into code of its own."""

    clear: list[Tile]  # a block with nothing to hide
    edges: dict[int, list[Tile]]  # one that the band's edge crosses, by first key less first query
    tail: list[Tile]  # the last, where the keys run out
    has_others: bool  # whether some are cut in ways that are found only as the kernel runs


def kinds_of_block(mask: Mask, plan: Plan) -> Kinds:
    queries, keys = range(plan.query_block), range(plan.key_block)
    whole, rest = divmod(mask.keys, plan.key_block)
    first_queries = range(0, mask.queries, plan.query_block)
    if plan.query_block != plan.key_block and mask.has_band:
        return Kinds(_rectangle(len(keys), plan), {}, [], has_others=True)

    def overlap(shift: int) -> str:
        return _overlap_with_band(mask, keys, queries, shift)

    shifts = range(-first_queries[-1], mask.keys, plan.key_block)
    has_clear = any(overlap(s) == "all" for s in shifts if whole and s < whole * len(keys))
    has_tail = rest and any(overlap(whole * len(keys) - q) == "all" for q in first_queries)
    return Kinds(
        _rectangle(len(keys), plan) if has_clear else [],
        {shift: _staircase(mask, plan, shift) for shift in shifts if overlap(shift) == "some"},
        _rectangle(rest, plan) if has_tail and mask.is_fixed else [],
        has_others=not mask.is_fixed,
    )


def tiles_of(keys: int, queries: int, masked: bool, plan: Plan) -> list[Tile]:
    return [
        Tile(some_keys, some_queries, masked)
        for some_keys in cut(range(keys), plan.tile_keys)
        for some_queries in cut(range(queries), plan.tile_queries)
    ]


def cut(span: range, size: int) -> list[range]:
    return [span[i : i + size] for i in range(0, len(span), size)]


def _overlap_with_band(mask: Mask, keys: range, queries: range, shift: int) -> str:
    low, high = mask.band
    least, most = shift + keys[0] - queries[-1], shift + keys[-1] - queries[0]
    low, high = least if low is None else low, most if high is None else high
    if most < low or least > high:
        return "none"
    return "all" if low <= least and most <= high else "some"


def _rectangle(length: int, plan: Plan) -> list[Tile]:
    """Tiles over the first `length` keys of a block. Only one that runs past them is masked."""
    tiles = tiles_of(round_up(length, LANES), plan.query_block, False, plan)
    return [tile._replace(masked=tile.keys.stop > length) for tile in tiles]


def _staircase(mask: Mask, plan: Plan, shift: int) -> list[Tile]:
    """Leave out the steps beyond the edge. If nothing else hides keys, mask only those on it."""
    is_band_alone = mask.is_fixed and not (mask.has_unseen_keys or mask.keys % plan.key_block)
    tiles = []
    for keys in cut(range(plan.key_block), min(STAIR, plan.tile_keys)):
        steps = cut(range(plan.query_block), STAIR)
        overlap_of = functools.partial(_overlap_with_band, mask, keys, shift=shift)
        for overlap, run in itertools.groupby(steps, overlap_of):
            if overlap != "none":
                alike = list(run)
                columns = cut(range(alike[0].start, alike[-1].stop), plan.tile_queries)
                tiles += [Tile(keys, c, overlap == "some" or not is_band_alone) for c in columns]
    return tiles
