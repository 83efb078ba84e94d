"""The backward kernel: five matmuls, which recompute the weights a tile at a time.

A chunk of keys stays in VMEM, with the sums for its dK and dV, while the queries of every head that
shares it stream past. If there are several chunks, the sum for dQ waits in HBM between them.
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jaxtyping import Array, Float

from flashlib.kernels.blocks import (
    Matrix,
    Ref,
    Specs,
    flipped,
    layout,
    result,
    span_of,
    tables,
)
from flashlib.kernels.plan import Limits, Plan
from flashlib.kernels.scoring import Inputs, Scoring
from flashlib.kernels.step import Scored, Step
from flashlib.kernels.visibility import Index
from flashlib.kernels.walk import walk


def _accumulate(step: Step, sums: list[Ref], copies: list[Ref]) -> None:
    q, d_out = step.tokens(step.refs["q"], "qd"), step.tokens(step.refs["d_out"], "qe")
    # Padding must add nothing to dK and dV.
    if step.mask.query_lengths is not None or step.mask.queries % step.plan.query_block:
        for block, copy in zip((q, d_out), copies, strict=True):
            copy[...] = block.read(count=step.real_queries).values
        q_copy, d_out_copy = copies
        q, d_out = q._replace(ref=q_copy), d_out._replace(ref=d_out_copy)
    dq, dk_sum, dv_sum = sums
    dk, dv = step.tokens(dk_sum, "kd"), step.tokens(dv_sum, "ke")

    def add(tile: Scored) -> None:
        top, share, delta = (step.refs["stats"][i : i + 1, tile.queries] for i in range(3))
        p = step.scoring.exp(tile.logits - top) * share
        dp = step.matmul(tile.v, d_out.read(tile.queries), "kq")
        ds = step.scoring.through_cap(p * (dp - delta), tile.products)
        weights, slopes = (Matrix(x.astype(q.ref.dtype), "kq") for x in (p, ds))
        dv.ref[dv.at(tile.keys)] += step.matmul(weights, d_out.read(tile.queries), dv.axes)
        dk.ref[dk.at(tile.keys)] += step.matmul(slopes, q.read(tile.queries), dk.axes)
        dq[:, tile.queries] += step.matmul(tile.k, slopes, "dq")

    walk(step, q, add)


def backward(
    inputs: Inputs,
    d_out: Float[Array, "b h q e"],
    stats: Float[Array, "b h 3 q"],
    scoring: Scoring,
    plan: Plan,
    limits: Limits,
    interpret: bool,
    keeps_inputs: bool,
) -> tuple[Float[Array, "b h q d"], Float[Array, "b g k d"], Float[Array, "b g k e"]]:
    """dQ, dK and dV. `stats` is each query's largest logit, 1 over its sum, and its D."""
    (batch, heads, length, dim), (_, key_heads, keys, dim_v) = inputs.q.shape, inputs.v.shape
    group, size = heads // key_heads, plan.query_block
    chunks, blocks = pl.cdiv(keys, plan.key_chunk), pl.cdiv(length, size)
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

    def locate_dq(b: Index, g: Index, chunk: Index, member: Index, block: Index, _: Any) -> tuple:
        # An output is written when its index moves on, so stand still until the last chunk.
        member, block = (jnp.where(chunk == chunks - 1, x, 0) for x in (member, block))
        return b, g * group + member, block, chunk

    def kernel(table: Any, refs: Any, results: Any, dq_hbm: Ref, sums: Any, copies: Any) -> None:
        (dq_ref, dk_ref, dv_ref), (dq_sum, dk_sum, dv_sum) = results, sums
        b, g, chunk, member, block = map(pl.program_id, range(5))
        step = Step(inputs, scoring, plan, table, refs, b, block, chunk)
        (meets, has_met), is_last = history(b, block, chunk, table), chunk == chunks - 1

        @pl.when((member == 0) & (block == 0))
        def start_keys() -> None:
            dk_sum[...] = jnp.zeros_like(dk_sum)
            dv_sum[...] = jnp.zeros_like(dv_sum)

        dq_sum[...] = jnp.zeros_like(dq_sum)
        if chunks > 1:
            parked = dq_hbm.at[(b * key_heads + g) * place_stride, member, block]
            pl.when(has_met & (meets | is_last))(lambda: pltpu.sync_copy(parked, dq_sum))
        _accumulate(step, sums, copies)
        if chunks > 1:
            pl.when(meets & ~is_last)(lambda: pltpu.sync_copy(dq_sum, parked))

        @pl.when(is_last)
        def finish_queries() -> None:
            step.tokens(dq_ref, "qd").write(Matrix(dq_sum[...] * scoring.scale, "dq"))

        @pl.when((member == group - 1) & (block == blocks - 1))
        def finish_keys() -> None:
            dk_ref[...] = (dk_sum[...] * scoring.scale).astype(dk_ref.dtype)
            dv_ref[...] = dv_sum[...].astype(dv_ref.dtype)

    specs = Specs(plan, group, locate)
    arrays, in_specs = specs.inputs(inputs)
    arrays["d_out"], in_specs["d_out"] = flipped(d_out, dim_v), specs.queries(dim_v)
    arrays["stats"] = jnp.pad(stats, ((0, 0), (0, 0), (0, 0), (0, -length % size)))
    in_specs["stats"] = specs.rows(3)
    out_specs = [
        dataclasses.replace(specs, locate=locate_dq).queries(dim),
        in_specs["k"],
        in_specs["v"],
    ]
    parked = result(inputs.q, (places, group, blocks, dim, size), jnp.float32)
    sums = [(dim, size), *(layout(plan.key_chunk, width, width) for width in (dim, dim_v))]
    # Where memory is tight, each gradient overwrites a block that has had its last read.
    # pltpu.InterpretParams would hand an array with a ragged last block back padded.
    is_ragged = length % size or keys % plan.key_chunk
    is_in_place = chunks > 1 and not keeps_inputs and not (interpret and is_ragged)
    prefetched = tables(inputs, plan)
    position = {name: len(prefetched) + i for i, name in enumerate(sorted(arrays))}
    gradients, _ = pl.pallas_call(
        kernel,
        out_shape=(
            [result(inputs.q, arrays[name].shape) for name in "qkv"],
            parked if chunks > 1 else None,
        ),
        grid_spec=pltpu.PrefetchScalarGridSpec(
            num_scalar_prefetch=1,
            grid=(batch, key_heads, chunks, group, blocks),
            in_specs=[in_specs],
            out_specs=(out_specs, pl.BlockSpec(memory_space=pl.ANY) if chunks > 1 else None),
            scratch_shapes=[
                [pltpu.VMEM(shape, jnp.float32) for shape in sums],
                [pltpu.VMEM(layout(size, width, width), d_out.dtype) for width in (dim, dim_v)],
            ],
        ),
        input_output_aliases={position[n]: i for i, n in enumerate("qkv")} if is_in_place else {},
        compiler_params=pltpu.CompilerParams(
            dimension_semantics=("parallel", "parallel", "arbitrary", "arbitrary", "arbitrary"),
            vmem_limit_bytes=limits.vmem,
        ),
        interpret=interpret,
        name="attention_backward",
    )(prefetched, arrays)
    dq, dk, dv = map(flipped, gradients, (dim, dim, dim_v))
    return dq, dk, dv
