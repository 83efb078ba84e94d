"""The backward kernel: the usual five matmuls for each tile, and a sixth for `centring`.

A chunk of keys stays in VMEM, with the sums for its dK and dV, while the queries of every head that
shares it stream past. If there are several chunks, the sums for dQ wait in HBM between them.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jaxtyping import Array, Float

from flashlib.kernels import centring
from flashlib.kernels.blocks import (
    Location,
    Matrix,
    Ref,
    Specs,
    Tokens,
    flipped,
    layout,
    result,
    span_of,
    tables,
)
from flashlib.kernels.plan import SUBLANES, Limits, Plan
from flashlib.kernels.scoring import Inputs, Saved, Scoring
from flashlib.kernels.step import Scored, Step, sublane_sums
from flashlib.kernels.visibility import Index
from flashlib.kernels.walk import walk


@dataclasses.dataclass(frozen=True)
class Grid:
    """A step is (sequence, key head, chunk, member of that head's group, block of queries)."""

    batch: int
    key_heads: int
    chunks: int
    group: int
    blocks: int
    key_chunk: int
    cores: int

    @classmethod
    def of(cls, inputs: Inputs, plan: Plan, limits: Limits) -> "Grid":
        (batch, heads, length, _), (_, key_heads, keys, _) = inputs.q.shape, inputs.v.shape
        chunks, blocks = pl.cdiv(keys, plan.key_chunk), pl.cdiv(length, plan.query_block)
        group = heads // key_heads
        return cls(batch, key_heads, chunks, group, blocks, plan.key_chunk, limits.cores)

    @property
    def spill_slots(self) -> int:
        """One core finishes a key head before it starts the next, so one slot serves them all."""
        return self.batch * self.key_heads if self.cores > 1 else 1

    def spill_slot(self, b: Index, g: Index) -> Index:
        return (b * self.key_heads + g) * (1 if self.cores > 1 else 0)

    def history(self, b: Index, block: Index, chunk: Index, table: Any) -> tuple[Array, Array]:
        """Whether the block meets this chunk, and whether it has met an earlier one."""
        span, first_key = span_of(table, b, block, self.blocks), chunk * self.key_chunk
        sees_any = span.start < span.stop
        meets = sees_any & (span.start < first_key + self.key_chunk) & (first_key < span.stop)
        return meets, sees_any & (span.start < first_key)

    def locate(
        self, b: Index, g: Index, chunk: Index, member: Index, block: Index, table: Any
    ) -> Location:
        if self.chunks > 1:  # an index that stands still fetches nothing
            meets, _ = self.history(b, block, chunk, table)
            block = jnp.where(meets, block, 0)
        return b, g * self.group + member, block, chunk

    def locate_stats(
        self, b: Index, g: Index, chunk: Index, member: Index, block: Index, table: Any
    ) -> Location:
        """The last chunk needs dL to finish dQ, whether or not the block meets it."""
        b, head, met, _ = self.locate(b, g, chunk, member, block, table)
        return b, head, jnp.where(chunk == self.chunks - 1, block, met), chunk

    def locate_dq(
        self, b: Index, g: Index, chunk: Index, member: Index, block: Index, _: Any
    ) -> Location:
        """An output is written when its index moves on, so stand still until the last chunk."""
        member, block = (jnp.where(chunk == self.chunks - 1, x, 0) for x in (member, block))
        return b, g * self.group + member, block, chunk


class Scratch(NamedTuple):
    query_sums: list[Ref]  # over the keys: `sum_and_weigh` for P and for dS, and any unrounded sums
    earlier: list[Ref]  # the same, from the chunks before this one
    semaphores: list[Ref]  # for fetching those, and for spilling its own
    key_sums: list[Ref]  # dK and dV
    copies: list[Ref]  # of Q and dO, without their padding
    delta: Ref


def _delta(step: Step, d_out: Tokens) -> Float[Array, "1 q"]:
    """D less dL, since the logsumexp's gradient for each logit is that logit's weight."""
    out = functools.reduce(jnp.add, (ref[...].astype(jnp.float32) for ref in step.refs["out"]))
    products = Matrix(out * step.rounded(d_out.read().values).astype(out.dtype), d_out.axes)
    delta = products.as_("eq").sum(axis=0, keepdims=True) - step.refs["stats"][2:]
    return jnp.where(step.refs["stats"][1:2] == 0, 0.0, delta)  # padding may hold NaN


def _accumulate(step: Step, scratch: Scratch) -> None:
    q, d_out = step.tokens(step.refs["q"], "qd"), step.tokens(step.refs["d_out"], "qe")
    # Padding must add nothing to dK and dV.
    if step.mask.query_lengths is not None or step.mask.queries % step.plan.query_block:
        for block, copy in zip((q, d_out), scratch.copies, strict=True):
            copy[...] = block.read(stop=step.real_queries).values
        q_copy, d_out_copy = scratch.copies
        q, d_out = q._replace(ref=q_copy), d_out._replace(ref=d_out_copy)
    scratch.delta[...] = _delta(step, d_out)
    (mean_key, dq, *unrounded_sums), (dk_sum, dv_sum) = scratch.query_sums, scratch.key_sums
    dk, dv = step.tokens(dk_sum, "kd"), step.tokens(dv_sum, "ke")

    def operand(x: Float[Array, "k q"]) -> Matrix:
        return Matrix(x.astype(q.ref.dtype), "kq")

    def add(tile: Scored) -> None:
        at = slice(None), tile.queries
        row_max, inv_sum = (step.refs["stats"][i : i + 1, tile.queries] for i in range(2))
        p = step.scoring.exp(tile.logits - row_max) * inv_sum
        dp = step.matmul(tile.v, d_out.read(tile.queries), "kq")
        d_logits = p * (dp - scratch.delta[at])
        weights, ds, unrounded = centring.through_cap(p, d_logits, tile.products, step.scoring)
        weights, ds = step.rounded(weights), step.rounded(ds)
        p = p if step.scoring.cap else weights
        k = Matrix(tile.k.as_("dk"), "dk")  # turned once, for both of its products
        dv.ref[dv.at(tile.keys)] += step.matmul(operand(p), d_out.read(tile.queries), dv.axes)
        mean_key[at] += step.sum_and_weigh(k, weights)
        dk.ref[dk.at(tile.keys)] += step.matmul(operand(ds), q.read(tile.queries), dk.axes)
        dq[at] += step.sum_and_weigh(k, ds)
        for ref, x in zip(unrounded_sums, unrounded, strict=True):
            ref[at] += sublane_sums(x)

    walk(step, q, add)


def _spill(scratch: Scratch, spilled: list[Ref]) -> None:
    """Not with `sync_copy`, which cannot be lowered unless JAX knows the chip."""
    copies = list(map(pltpu.make_async_copy, scratch.query_sums, spilled, scratch.semaphores))
    for copy in copies:
        copy.start()
    for copy in copies:
        copy.wait()


def _with_earlier_chunks(
    step: Step, scratch: Scratch, spilled: list[Ref], meets: Array, has_met: Array
) -> None:
    """Their sums come from HBM while this chunk's are worked out."""
    fetches = list(map(pltpu.make_async_copy, spilled, scratch.earlier, scratch.semaphores))

    @pl.when(has_met)
    def fetch() -> None:
        for copy in fetches:
            copy.start()

    pl.when(meets)(lambda: _accumulate(step, scratch))

    @pl.when(has_met)
    def add() -> None:
        for copy, ref, earlier in zip(fetches, scratch.query_sums, scratch.earlier, strict=True):
            copy.wait()
            ref[...] += earlier[...]


def _finish_queries(step: Step, query_sums: list[Ref], dq_ref: Ref, *partial_refs: Ref) -> None:
    (weight, mean_key), (ds, dq) = map(step.sum_and_product, query_sums[:2])
    sums = [weight, ds, *(ref[...].sum(axis=0, keepdims=True) for ref in query_sums[2:])]
    if partial_refs:
        mean_key_ref, sums_ref = partial_refs
        step.tokens(mean_key_ref, "qd").write(Matrix(mean_key, "dq"))
        for i, row in enumerate(sums):
            sums_ref[i : i + 1] = row
    else:
        dq -= centring.excess(sums, step.refs["stats"][2:], step.scoring) * mean_key
    step.tokens(dq_ref, "qd").write(Matrix(dq * step.scoring.scale, "dq"))


def _kernel(
    grid: Grid,
    make_step: Callable[..., Step],
    table: dict[str, Ref],
    refs: dict[str, Ref],
    results: list[Ref],
    in_hbm: list[Ref],
    scratch: Scratch,
) -> None:
    (dq_ref, dk_ref, dv_ref, *partial_refs), (dk_sum, dv_sum) = results, scratch.key_sums
    b, g, chunk, member, block = map(pl.program_id, range(5))
    step = make_step(table, refs, b, block, chunk)
    (meets, has_met), is_last = grid.history(b, block, chunk, table), chunk == grid.chunks - 1
    spilled = [ref.at[grid.spill_slot(b, g), member, block] for ref in in_hbm]

    @pl.when((member == 0) & (block == 0))
    def start_keys() -> None:
        dk_sum[...] = jnp.zeros_like(dk_sum)
        dv_sum[...] = jnp.zeros_like(dv_sum)

    @pl.when(grid.chunks == 1 or meets | is_last)
    def sum_over_the_chunk() -> None:
        for ref in scratch.query_sums:
            ref[...] = jnp.zeros_like(ref)
        if grid.chunks == 1:
            _accumulate(step, scratch)
        else:
            _with_earlier_chunks(step, scratch, spilled, meets, has_met)
            pl.when(~is_last)(lambda: _spill(scratch, spilled))

    pl.when(is_last)(lambda: _finish_queries(step, scratch.query_sums, dq_ref, *partial_refs))

    @pl.when((member == grid.group - 1) & (block == grid.blocks - 1))
    def finish_keys() -> None:
        dk_ref[...] = (dk_sum[...] * step.scoring.scale).astype(dk_ref.dtype)
        dv_ref[...] = dv_sum[...].astype(dv_ref.dtype)


def _operands(
    inputs: Inputs, saved: Saved, plan: Plan, grid: Grid
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays that the kernel reads, and their BlockSpecs."""
    specs, dim_v = Specs(plan, grid.group, grid.locate), inputs.v.shape[3]
    arrays, in_specs = specs.inputs(inputs)
    arrays["d_out"], in_specs["d_out"] = flipped(saved.d_out, dim_v), specs.queries(dim_v)
    arrays["out"] = [flipped(x, dim_v) for x in saved.out]
    in_specs["out"] = [specs.queries(dim_v)] * len(saved.out)
    padding = -inputs.q.shape[2] % plan.query_block
    arrays["stats"] = jnp.pad(saved.stats, ((0, 0), (0, 0), (0, 0), (0, padding)))
    in_specs["stats"] = Specs(plan, grid.group, grid.locate_stats).rows(3)
    return arrays, in_specs


def _results(
    inputs: Inputs, scoring: Scoring, plan: Plan, grid: Grid, is_partial: bool
) -> tuple[list[jax.ShapeDtypeStruct], list[pl.BlockSpec]]:
    """The arrays that the kernel writes, and their BlockSpecs."""
    (batch, heads, length, dim), (_, key_heads, keys, dim_v) = inputs.q.shape, inputs.v.shape
    of_keys, of_queries = (Specs(plan, grid.group, f) for f in (grid.locate, grid.locate_dq))
    dq_dtype = jnp.float32 if is_partial else inputs.q.dtype
    dq = result(inputs.q, (batch, heads, *layout(length, dim, dim)), dq_dtype)
    dk, dv = (result(inputs.q, (batch, key_heads, *layout(keys, n, n))) for n in (dim, dim_v))
    specs = [of_queries.queries(dim), of_keys.keys(dim), of_keys.keys(dim_v)]
    if not is_partial:
        return [dq, dk, dv], specs
    count = 2 + centring.count_unrounded(scoring)
    mean_key, sums = dq, result(inputs.q, (batch, heads, count, length), jnp.float32)
    return [dq, dk, dv, mean_key, sums], [*specs, of_queries.queries(dim), of_queries.rows(count)]


def _scratch(inputs: Inputs, scoring: Scoring, plan: Plan, grid: Grid) -> Scratch:
    size, widths = plan.query_block, (inputs.q.shape[3], inputs.v.shape[3])
    heights = [plan.sum_rows + widths[0]] * 2 + [SUBLANES] * centring.count_unrounded(scoring)
    query_sums = [pltpu.VMEM((rows, size), jnp.float32) for rows in heights]
    earlier = query_sums if grid.chunks > 1 else []
    return Scratch(
        query_sums=query_sums,
        earlier=earlier,
        semaphores=[pltpu.SemaphoreType.DMA] * len(earlier),
        key_sums=[pltpu.VMEM(layout(plan.key_chunk, n, n), jnp.float32) for n in widths],
        copies=[pltpu.VMEM(layout(size, n, n), inputs.q.dtype) for n in widths],
        delta=pltpu.VMEM((1, size), jnp.float32),
    )


def _aliases(prefetched: dict[str, Array], arrays: dict[str, Any]) -> dict[int, int]:
    """From the places of q, k and v among the operands to those of their gradients."""
    leaves = jax.tree.leaves_with_path(arrays)
    position = {path[0].key: len(prefetched) + i for i, (path, _) in enumerate(leaves)}
    return {position[name]: i for i, name in enumerate("qkv")}


def backward(
    inputs: Inputs,
    saved: Saved,
    scoring: Scoring,
    plan: Plan,
    limits: Limits,
    interpret: bool,
    is_partial: bool,
) -> tuple[Float[Array, "b _ _ _"], ...]:
    """What `xla.backward` returns."""
    (_, _, length, dim), (_, _, keys, dim_v) = inputs.q.shape, inputs.v.shape
    grid = Grid.of(inputs, plan, limits)
    arrays, in_specs = _operands(inputs, saved, plan, grid)
    results, out_specs = _results(inputs, scoring, plan, grid, is_partial)
    scratch = _scratch(inputs, scoring, plan, grid)
    slots = grid.spill_slots, grid.group, grid.blocks
    spilled = [result(inputs.q, (*slots, *x.shape), jnp.float32) for x in scratch.earlier]
    # Where memory is tight, each gradient overwrites a block that has had its last read.
    # pltpu.InterpretParams would hand an array with a ragged last block back padded.
    is_ragged = length % plan.query_block or keys % plan.key_chunk
    is_in_place = grid.chunks > 1 and not is_partial and not (interpret and is_ragged)
    prefetched = tables(inputs, plan)
    make_step = functools.partial(Step, inputs, scoring, plan, interpret=interpret)
    (dq, dk, dv, *partials), _ = pl.pallas_call(
        functools.partial(_kernel, grid, make_step),
        out_shape=(results, spilled),
        grid_spec=pltpu.PrefetchScalarGridSpec(
            num_scalar_prefetch=1,
            grid=(grid.batch, grid.key_heads, grid.chunks, grid.group, grid.blocks),
            in_specs=[in_specs],
            out_specs=(out_specs, [pl.BlockSpec(memory_space=pl.ANY)] * len(spilled)),
            scratch_shapes=[scratch],
        ),
        input_output_aliases=_aliases(prefetched, arrays) if is_in_place else {},
        compiler_params=pltpu.CompilerParams(
            dimension_semantics=("parallel", "parallel", "arbitrary", "arbitrary", "arbitrary"),
            vmem_limit_bytes=limits.vmem,
        ),
        interpret=interpret,
        name="attention_backward",
    )(prefetched, arrays)
    gradients = flipped(dq, dim), flipped(dk, dim), flipped(dv, dim_v)
    if not is_partial:
        return gradients
    mean_key, sums = partials
    return *gradients, flipped(mean_key, dim), sums
