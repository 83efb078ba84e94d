"""The order in which the backward kernel takes chunks of keys and blocks of queries."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jaxtyping import Array

from flashlib.kernels import lists
from flashlib.kernels.blocks import Location, row_of, span_of
from flashlib.kernels.plan import Limits, Plan
from flashlib.kernels.scoring import Inputs
from flashlib.kernels.visibility import Index


@dataclasses.dataclass(frozen=True)
class Grid:
    """A step is (sequence, key head, chunk, member of that head's group, block of queries).

    The tables follow those five. Each block's dQ is finished at the last chunk.
    """

    batch: int
    key_heads: int
    chunks: int
    group: int
    blocks: int
    key_chunk: int
    cores: int

    @property
    def tables(self) -> dict[str, Array]:
        return {}

    @property
    def spill_slots(self) -> int:
        """One core finishes a key head before it starts the next, so one slot serves them all."""
        return self.batch * self.key_heads if self.cores > 1 else 1

    def spill_slot(self, b: Index, g: Index) -> Index:
        return (b * self.key_heads + g) * (1 if self.cores > 1 else 0)

    def history(self, *step: Any) -> tuple[Array, Array]:
        """Whether the block meets this chunk, and whether it has met an earlier one."""
        b, _, chunk, _, block, table = step
        span, first_key = span_of(table, b, block, self.blocks), chunk * self.key_chunk
        sees_any = span.start < span.stop
        meets = sees_any & (span.start < first_key + self.key_chunk) & (first_key < span.stop)
        return meets, sees_any & (span.start < first_key)

    def finishes(self, *step: Any) -> Any:
        return step[2] == self.chunks - 1

    def locate(self, *step: Any) -> Location:
        b, g, chunk, member, block, _ = step
        if self.chunks > 1:  # an index that stands still fetches nothing
            meets, _ = self.history(*step)
            block = jnp.where(meets, block, 0)
        return b, g * self.group + member, block, chunk

    def locate_stats(self, *step: Any) -> Location:
        """Finishing dQ needs dL, whether or not the block meets that chunk."""
        b, head, met, chunk = self.locate(*step)
        return b, head, jnp.where(self.finishes(*step), step[4], met), chunk

    def locate_dq(self, *step: Any) -> Location:
        """An output is written when its index moves on, so wait at the next block to finish."""
        b, g, chunk, member, block, _ = step
        member, block = (jnp.where(self.finishes(*step), x, 0) for x in (member, block))
        return b, g * self.group + member, block, chunk


@dataclasses.dataclass(frozen=True)
class ListGrid(Grid):
    """Each block's dQ is finished at the last chunk that it meets, so most never wait in HBM."""

    steps: Any  # from `lists.backward_steps`

    @property
    def tables(self) -> dict[str, Array]:
        return {"steps": self.steps.ravel()}

    def _entry(
        self, b: Index, g: Index, chunk: Index, member: Index, block: Index, table: Any
    ) -> Index:
        step = (chunk * self.group + member) * self.blocks + block
        return table["steps"][row_of(self.steps.shape, b, g) + step]

    def history(self, *step: Any) -> tuple[Array, Array]:
        entry = self._entry(*step)
        return entry & lists.MEETS != 0, entry & lists.HAS_MET != 0

    def finishes(self, *step: Any) -> Any:
        return self.chunks == 1 or self._entry(*step) & lists.FINISHES != 0

    def locate_dq(self, *step: Any) -> Location:
        b, g, chunk, *_ = step
        held, blocks = self._entry(*step) >> lists.FLAG_BITS, jnp.int32(self.blocks)
        return b, g * self.group + lax.div(held, blocks), lax.rem(held, blocks), chunk


def grid_of(inputs: Inputs, plan: Plan, limits: Limits, work: lists.Work | None) -> Grid:
    (batch, heads, length, _), (_, key_heads, keys, _) = inputs.q.shape, inputs.v.shape
    chunks, blocks = pl.cdiv(keys, plan.key_chunk), pl.cdiv(length, plan.query_block)
    group = heads // key_heads
    sizes = batch, key_heads, chunks, group, blocks, plan.key_chunk, limits.cores
    return Grid(*sizes) if work is None else ListGrid(*sizes, lists.backward_steps(work, group))
