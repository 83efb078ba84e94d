"""The order in which the forward kernel takes a head's blocks of queries and chunks of keys."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl

from flashlib.kernels import lists
from flashlib.kernels.blocks import Location, Ref, row_of, span_of
from flashlib.kernels.plan import Plan
from flashlib.kernels.visibility import Index, Mask


class Turn(NamedTuple):
    """One of the steps that a block of queries takes."""

    batch: Index
    block: Index
    chunk: Index
    is_first: Callable[[], Any]
    is_last: Callable[[], Any]
    has_work: Any = True


class SpanRoute:
    """Each block has as many turns as any, and takes the chunks of its span."""

    semantics: tuple[Any, ...] = "parallel", "arbitrary"

    def __init__(self, mask: Mask, plan: Plan) -> None:
        self.mask, self.plan, self.tables = mask, plan, dict[str, Any]()
        turns = pl.cdiv(mask.keys, plan.key_chunk)
        if mask.window is not None:  # the most chunks that one block can meet
            turns = min(turns, pl.cdiv(plan.query_block + mask.window, plan.key_chunk) + 1)
        self.grid = pl.cdiv(mask.queries, plan.query_block), turns

    def _chunks_of(self, b: Index, block: Index, table: dict[str, Ref]) -> tuple[Index, Index]:
        if self.mask.keys <= self.plan.key_chunk:
            return jnp.int32(0), jnp.int32(0)
        span = span_of(table, b, block, self.grid[0])
        ends = span.start, jnp.maximum(span.stop - 1, 0)
        first, last = (lax.div(key, jnp.int32(self.plan.key_chunk)) for key in ends)
        return first, last

    def locate(self, b: Index, h: Index, block: Index, turn: Index, table: Any) -> Location:
        # Naming the last useful chunk again saves fetching those that the block cannot see.
        first, last = self._chunks_of(b, block, table)
        return b, h, block, jnp.minimum(first + turn, last)

    def turn(self, table: dict[str, Ref]) -> Turn:
        (b, _, block, turn), turns = map(pl.program_id, range(4)), self.grid[1]
        first, _ = self._chunks_of(b, block, table)
        ends = (lambda n=n: turns == 1 or turn == n for n in (0, turns - 1))
        return Turn(b, block, first + turn, *ends)


class ListRoute:
    """Only where a block meets a chunk is there a step. A head that has fewer stands still."""

    semantics: tuple[Any, ...] = ("arbitrary",)

    def __init__(self, plan: Plan, work: lists.Work) -> None:
        steps = lists.forward_steps(work)
        self.shape, self.chunks, self.tables = steps.shape, work.shape[3], {"steps": steps.ravel()}
        self.grid = (plan.steps or steps[:, :, 0].max(),)

    def _step(self, b: Index, h: Index, n: Index, table: Any) -> tuple[Index, Index, Index]:
        """The number of steps, and the nth one's block and chunk."""
        steps, row, chunks = table["steps"], row_of(self.shape, b, h), jnp.int32(self.chunks)
        entry = steps[row + 1 + jnp.clip(n, 0, (count := steps[row]) - 1)]
        return count, lax.div(entry, chunks), lax.rem(entry, chunks)

    def locate(self, b: Index, h: Index, n: Index, table: Any) -> Location:
        _, block, chunk = self._step(b, h, n, table)
        return b, h, block, chunk

    def turn(self, table: dict[str, Ref]) -> Turn:
        b, h, n = map(pl.program_id, range(3))
        count, block, chunk = self._step(b, h, n, table)
        if self.chunks == 1:
            return Turn(b, block, chunk, lambda: True, lambda: True)
        before, after = (self._step(b, h, n + by, table)[1] for by in (-1, 1))
        is_first = (n == 0) | (before != block)
        is_last = (n == count - 1) | (after != block)
        return Turn(b, block, chunk, lambda: is_first, lambda: is_last, n < count)
