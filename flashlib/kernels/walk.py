"""The tiles of scores that a block of queries needs from a chunk of keys. Both passes walk them."""

import collections
import itertools
import math
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl

from flashlib.kernels.blocks import Tokens, span_of
from flashlib.kernels.lists import CLEAR_CELL, KINDS, PARTIAL_BLOCK
from flashlib.kernels.plan import is_one_block
from flashlib.kernels.step import Scored, Step
from flashlib.kernels.tiles import STAIR, Tile, cut, kinds_of_block, tiles_of
from flashlib.kernels.visibility import Index, Mask

Placed = tuple[Tile, Index | int, Index | int]  # and where its keys and its queries count from


def walk(step: Step, q: Tokens, visit: Callable[[Scored], None], has_work: Any = True) -> None:
    """Visit each tile that may hold a visible score."""

    def visit_all(tiles: Iterable[Placed]) -> None:
        # The MXU works in program order. Scoring ahead keeps it busy during a tile's softmax.
        scored: collections.deque[Scored] = collections.deque()
        for placed in tiles:
            scored.append(step.score(q, *placed))
            if len(scored) > step.plan.ahead:
                visit(scored.popleft())
        while scored:
            visit(scored.popleft())

    through = _through_list if "cells" in step.refs else _through_span
    # The mask's scalars are read here, since every branch and loop will need them.
    pl.when(has_work)(partial(through, step, step.mask, visit_all))


def _through_list(step: Step, _: Mask, visit_all: Callable[[Iterable[Placed]], None]) -> None:
    """Cells that lie anywhere are unrolled together, since each run fills and drains the MXU."""
    plan, row = step.plan, step.refs["cells"]
    counts = [row[0, kind] for kind in KINDS]
    starts = list(itertools.accumulate(counts, initial=len(KINDS)))
    across = jnp.int32(plan.query_block // plan.cell_queries)

    def first_key(cell: Index) -> Index:
        return step.chunk * plan.key_chunk + jax.lax.div(cell, across) * plan.cell_keys

    def visit_block(kind: int, entry: Index) -> None:
        tiles = tiles_of(plan.key_block, plan.query_block, kind == PARTIAL_BLOCK, plan)
        key = first_key(row[0, entry])
        visit_all((tile, key, 0) for tile in tiles)

    def cell(entry: Index, masked: bool) -> list[Placed]:
        number = row[0, entry]
        key, query = first_key(number), jax.lax.rem(number, across) * plan.cell_queries
        return [(x, key, query) for x in tiles_of(plan.cell_keys, plan.cell_queries, masked, plan)]

    def visit_run(run: tuple[int, int], firsts: list[Any], turn: Index) -> None:
        clear, partly = (
            [cell(first + turn * count + n, masked) for n in range(count)]
            for first, count, masked in zip(firsts, run, (False, True), strict=True)
        )
        visit_all(itertools.chain(*clear, *partly))

    for kind in plan.whole_blocks:
        pl.loop(starts[kind], starts[kind + 1])(partial(visit_block, kind))
    firsts, left = starts[CLEAR_CELL:-1], counts[CLEAR_CELL:]
    for run in plan.runs:
        fits = (jax.lax.div(x, jnp.int32(n)) for x, n in zip(left, run, strict=True) if n)
        turns = reduce(jnp.minimum, fits)
        pl.loop(jnp.int32(0), turns)(partial(visit_run, run, firsts))
        firsts = [x + turns * n for x, n in zip(firsts, run, strict=True)]
        left = [x - turns * n for x, n in zip(left, run, strict=True)]


def _through_span(step: Step, mask: Mask, visit_all: Callable[[Iterable[Placed]], None]) -> None:
    plan, size = step.plan, step.plan.key_block
    kinds = kinds_of_block(mask, plan)

    def visit_tiles(first_key: Index | int, tiles: list[Tile]) -> None:
        visit_all((tile, first_key, 0) for tile in tiles)

    if is_one_block(mask, plan):
        # With no loop round them, the tiles overlap the work that starts and ends the step.
        return visit_tiles(0, [*kinds.clear, *kinds.tail, *kinds.edges.get(0, [])])

    span = span_of(step.table, step.batch, step.block, pl.cdiv(mask.queries, plan.query_block))
    start = jnp.maximum(span.start, step.chunk * plan.key_chunk)
    stop = jnp.minimum(span.stop, (step.chunk + 1) * plan.key_chunk)

    def visit_strips(first_key: Index) -> None:
        """For a block that is cut in a way not known until now."""
        strip, columns = math.gcd(size, STAIR), cut(range(plan.query_block), plan.tile_queries)
        tiles = [Tile(range(strip), queries, masked=True) for queries in columns]
        bounds = jnp.maximum(start, first_key), jnp.minimum(stop, first_key + size)
        _for_each(*bounds, strip, partial(visit_tiles, tiles=tiles))

    def visit_block(first_key: Index) -> None:
        is_clear = (span.clear_start <= first_key) & (first_key + size <= span.clear_stop)
        shift = first_key - step.block * plan.query_block
        edges = [(shift == edge, tiles) for edge, tiles in kinds.edges.items()]
        cases = [(is_clear, kinds.clear), *edges, (None, kinds.tail)]
        branches = [
            (test, partial(visit_tiles, first_key, tiles)) for test, tiles in cases if tiles
        ]
        if kinds.has_others:
            branches.append((None, partial(visit_strips, first_key)))
        _first_of(branches)

    return _for_each(start, stop, size, visit_block)


def _for_each(start: Index, stop: Index, size: int, body: Callable[[Index], None]) -> None:
    """Call `body` with the first key of each piece of this size that meets the range."""
    first, last = (jax.lax.div(x, jnp.int32(size)) for x in (start, stop + (size - 1)))
    pl.loop(first, jnp.where(start < stop, last, first))(lambda i: body(i * size))


def _first_of(branches: list[tuple[Any, Any]]) -> None:
    """A kernel's if, elif and else. The last branch takes what is left, whatever its test."""
    is_left: Any = True
    for test, branch in branches[:-1]:
        pl.when(is_left & test)(branch)
        is_left &= ~test
    if branches:
        _, last = branches[-1]
        pl.when(is_left)(last)
