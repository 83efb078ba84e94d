"""The backward kernel: the usual five matmuls for each tile, and a sixth for `centring`.

A chunk of keys stays in VMEM, with the sums for its dK and dV, while the queries of every head that
shares it stream past. If there are several chunks, the sums for dQ wait in HBM between them.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jaxtyping import Array, Float

from flashlib.kernels import centring
from flashlib.kernels.blocks import (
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


class Scratch(NamedTuple):
    query_sums: list[Ref]  # over the keys: `sum_and_weigh` for P and for dS, and any unrounded sums
    earlier: list[Ref]  # the same, from the chunks before this one
    arrivals: list[Ref]  # their semaphores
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
        top, share = (step.refs["stats"][i : i + 1, tile.queries] for i in range(2))
        p = step.scoring.exp(tile.logits - top) * share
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


def _with_earlier_chunks(
    step: Step, scratch: Scratch, parked: list[Ref], meets: Array, has_met: Array
) -> None:
    """Their sums come from HBM while this chunk's are worked out."""
    fetches = list(map(pltpu.make_async_copy, parked, scratch.earlier, scratch.arrivals))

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


def _finish_queries(step: Step, query_sums: list[Ref], dq_ref: Ref, *share_refs: Ref) -> None:
    (weight, mean_key), (ds, dq) = map(step.sum_and_product, query_sums[:2])
    sums = [weight, ds, *(ref[...].sum(axis=0, keepdims=True) for ref in query_sums[2:])]
    if share_refs:
        mean_key_ref, sums_ref = share_refs
        step.tokens(mean_key_ref, "qd").write(Matrix(mean_key, "dq"))
        for i, row in enumerate(sums):
            sums_ref[i : i + 1] = row
    else:
        dq -= centring.excess(sums, step.refs["stats"][2:], step.scoring) * mean_key
    step.tokens(dq_ref, "qd").write(Matrix(dq * step.scoring.scale, "dq"))


def backward(
    inputs: Inputs,
    saved: Saved,
    scoring: Scoring,
    plan: Plan,
    limits: Limits,
    interpret: bool,
    is_share: bool,
) -> tuple[Float[Array, "b _ _ _"], ...]:
    """What `xla.backward` returns."""
    (batch, heads, length, dim), (_, key_heads, keys, dim_v) = inputs.q.shape, inputs.v.shape
    group, size = heads // key_heads, plan.query_block
    chunks, blocks = pl.cdiv(keys, plan.key_chunk), pl.cdiv(length, size)
    unrounded = centring.count_unrounded(scoring)
    # One core finishes a head of keys before it starts the next, so they can share a place to wait.
    places, place_stride = (batch * key_heads, 1) if limits.cores > 1 else (1, 0)

    def history(b: Index, block: Index, chunk: Index, table: dict[str, Ref]) -> tuple[Array, Array]:
        """Whether the block meets this chunk, and whether it has met an earlier one."""
        span, first_key = span_of(table, b, block, blocks), chunk * plan.key_chunk
        sees_any = span.start < span.stop
        meets = sees_any & (span.start < first_key + plan.key_chunk) & (first_key < span.stop)
        return meets, sees_any & (span.start < first_key)

    def locate(b: Index, g: Index, chunk: Index, member: Index, block: Index, table: Any) -> tuple:
        if chunks > 1:  # an index that stands still fetches nothing
            meets, _ = history(b, block, chunk, table)
            block = jnp.where(meets, block, 0)
        return b, g * group + member, block, chunk

    def locate_stats(
        b: Index, g: Index, chunk: Index, member: Index, block: Index, t: Any
    ) -> tuple:
        # The last chunk needs dL to finish dQ, whether or not the block meets it.
        b, head, met, _ = locate(b, g, chunk, member, block, t)
        return b, head, jnp.where(chunk == chunks - 1, block, met), chunk

    def locate_dq(b: Index, g: Index, chunk: Index, member: Index, block: Index, _: Any) -> tuple:
        # An output is written when its index moves on, so stand still until the last chunk.
        member, block = (jnp.where(chunk == chunks - 1, x, 0) for x in (member, block))
        return b, g * group + member, block, chunk

    def kernel(table: Any, refs: Any, results: Any, in_hbm: list[Ref], scratch: Scratch) -> None:
        (dq_ref, dk_ref, dv_ref, *share_refs), (dk_sum, dv_sum) = results, scratch.key_sums
        b, g, chunk, member, block = map(pl.program_id, range(5))
        step = Step(inputs, scoring, plan, table, refs, b, block, chunk, interpret)
        (meets, has_met), is_last = history(b, block, chunk, table), chunk == chunks - 1
        parked = [ref.at[(b * key_heads + g) * place_stride, member, block] for ref in in_hbm]

        @pl.when((member == 0) & (block == 0))
        def start_keys() -> None:
            dk_sum[...] = jnp.zeros_like(dk_sum)
            dv_sum[...] = jnp.zeros_like(dv_sum)

        @pl.when(chunks == 1 or meets | is_last)
        def sum_over_the_chunk() -> None:
            for ref in scratch.query_sums:
                ref[...] = jnp.zeros_like(ref)
            if chunks == 1:
                _accumulate(step, scratch)
            else:
                _with_earlier_chunks(step, scratch, parked, meets, has_met)
                pl.when(~is_last)(lambda: pltpu.sync_copy(scratch.query_sums, parked))

        pl.when(is_last)(lambda: _finish_queries(step, scratch.query_sums, dq_ref, *share_refs))

        @pl.when((member == group - 1) & (block == blocks - 1))
        def finish_keys() -> None:
            dk_ref[...] = (dk_sum[...] * scoring.scale).astype(dk_ref.dtype)
            dv_ref[...] = dv_sum[...].astype(dv_ref.dtype)

    specs = Specs(plan, group, locate)
    arrays, in_specs = specs.inputs(inputs)
    arrays["d_out"], in_specs["d_out"] = flipped(saved.d_out, dim_v), specs.queries(dim_v)
    arrays["out"] = [flipped(x, dim_v) for x in saved.out]
    in_specs["out"] = [specs.queries(dim_v)] * len(saved.out)
    arrays["stats"] = jnp.pad(saved.stats, ((0, 0), (0, 0), (0, 0), (0, -length % size)))
    in_specs["stats"] = dataclasses.replace(specs, locate=locate_stats).rows(3)
    at_the_end = dataclasses.replace(specs, locate=locate_dq)
    results = [result(inputs.q, arrays[name].shape) for name in "qkv"]
    out_specs = [at_the_end.queries(dim), in_specs["k"], in_specs["v"]]
    if is_share:
        results[0] = result(inputs.q, arrays["q"].shape, jnp.float32)
        count = 2 + unrounded
        results += [results[0], result(inputs.q, (batch, heads, count, length), jnp.float32)]
        out_specs += [at_the_end.queries(dim), at_the_end.rows(count)]
    query_sums = [(plan.sum_rows + dim, size)] * 2 + [(SUBLANES, size)] * unrounded
    waiting = query_sums if chunks > 1 else []
    parked = [result(inputs.q, (places, group, blocks, *shape), jnp.float32) for shape in waiting]
    scratch = Scratch(
        [pltpu.VMEM(shape, jnp.float32) for shape in query_sums],
        [pltpu.VMEM(shape, jnp.float32) for shape in waiting],
        [pltpu.SemaphoreType.DMA] * len(waiting),
        [pltpu.VMEM(layout(plan.key_chunk, width, width), jnp.float32) for width in (dim, dim_v)],
        [pltpu.VMEM(layout(size, width, width), inputs.q.dtype) for width in (dim, dim_v)],
        pltpu.VMEM((1, size), jnp.float32),
    )
    # Where memory is tight, each gradient overwrites a block that has had its last read.
    # pltpu.InterpretParams would hand an array with a ragged last block back padded.
    is_ragged = length % size or keys % plan.key_chunk
    is_in_place = chunks > 1 and not is_share and not (interpret and is_ragged)
    prefetched = tables(inputs, plan)
    leaves = jax.tree.leaves_with_path(arrays)
    position = {path[0].key: len(prefetched) + i for i, (path, _) in enumerate(leaves)}
    (dq, dk, dv, *of_a_share), _ = pl.pallas_call(
        kernel,
        out_shape=(results, parked),
        grid_spec=pltpu.PrefetchScalarGridSpec(
            num_scalar_prefetch=1,
            grid=(batch, key_heads, chunks, group, blocks),
            in_specs=[in_specs],
            out_specs=(out_specs, [pl.BlockSpec(memory_space=pl.ANY)] * len(parked)),
            scratch_shapes=[scratch],
        ),
        input_output_aliases={position[n]: i for i, n in enumerate("qkv")} if is_in_place else {},
        compiler_params=pltpu.CompilerParams(
            dimension_semantics=("parallel", "parallel", "arbitrary", "arbitrary", "arbitrary"),
            vmem_limit_bytes=limits.vmem,
        ),
        interpret=interpret,
        name="attention_backward",
    )(prefetched, arrays)
    gradients = flipped(dq, dim), flipped(dk, dim), flipped(dv, dim_v)
    if not is_share:
        return gradients
    mean_key, rows = of_a_share
    return *gradients, flipped(mean_key, dim), rows
