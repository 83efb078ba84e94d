"""The tiles of scores that a block of queries needs from a chunk of keys. Both passes walk them."""

import collections
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl

from flashlib.kernels.blocks import Tokens, span_of
from flashlib.kernels.plan import is_one_block
from flashlib.kernels.step import Scored, Step
from flashlib.kernels.tiles import STAIR, Tile, cut, kinds_of_block
from flashlib.kernels.visibility import Index


def walk(step: Step, q: Tokens, visit: Callable[[Scored], None]) -> None:
    """Visit each tile that may hold a visible score."""
    mask, plan, size = step.mask, step.plan, step.plan.key_block
    kinds = kinds_of_block(mask, plan)

    def visit_tiles(first_key: Index | int, tiles: list[Tile]) -> None:
        # The MXU works in program order. Scoring ahead keeps it busy during a tile's softmax.
        scored: collections.deque[Scored] = collections.deque()
        for tile in tiles:
            scored.append(step.score(q, first_key, tile))
            if len(scored) > plan.ahead:
                visit(scored.popleft())
        while scored:
            visit(scored.popleft())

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
