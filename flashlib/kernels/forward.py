"""The forward kernel: an online softmax over the tiles of each block of queries."""

from collections.abc import Sequence
from typing import Any

import jax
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
    tables,
)
from flashlib.kernels.lists import work_of
from flashlib.kernels.plan import SUBLANES, Limits, Plan
from flashlib.kernels.routes import ListRoute, SpanRoute, Turn
from flashlib.kernels.scoring import LOWEST, Inputs, Scoring, Wants, reciprocal
from flashlib.kernels.step import Scored, Step, dropped, sublane_sums
from flashlib.kernels.walk import walk


def _online_softmax(
    step: Step, turn: Turn, wants: Wants, results: Sequence[Ref], state: Sequence[Ref]
) -> None:
    (out_ref, stats_ref, *remainder_refs), (max_ref, sum_ref, acc) = results, state

    @pl.when(turn.is_first())
    def start() -> None:
        max_ref[...] = jnp.full_like(max_ref, LOWEST)
        sum_ref[...] = jnp.zeros_like(sum_ref)
        acc[...] = jnp.zeros_like(acc)

    def merge(tile: Scored) -> None:
        at = slice(None), tile.queries
        old_max = max_ref[at]
        new_max = jnp.maximum(old_max, tile.logits.max(axis=0, keepdims=True))
        keep, p = (step.scoring.exp(x - new_max) for x in (old_max, tile.logits))
        kept = dropped(p, tile.kept())
        if wants.gradients:
            weighted = step.sum_and_weigh(tile.v, step.rounded(p), None if kept is p else kept)
        else:
            weighted = step.matmul(tile.v, Matrix(kept.astype(tile.v.values.dtype), "kq"), "eq")
        max_ref[at] = new_max
        if wants.logsumexp or not wants.gradients:
            sum_ref[at] = keep * sum_ref[at] + sublane_sums(p)
        acc[at] = keep * acc[at] + weighted

    walk(step, step.tokens(step.refs["q"], "qd"), merge, turn.has_work)

    @pl.when(turn.is_last())
    def finish() -> None:
        if wants.gradients:
            divisor, weighted = step.sum_and_product(acc)
            row_sum = sum_ref[...].sum(axis=0, keepdims=True) if wants.logsumexp else divisor
            out = weighted * step.scoring.boosted(reciprocal(divisor))
        else:
            row_sum = sum_ref[...].sum(axis=0, keepdims=True)
            out = acc[...] * step.scoring.boosted(reciprocal(row_sum))
        if step.mask.query_lengths is not None:
            is_real = jax.lax.broadcasted_iota(jnp.int32, row_sum.shape, 1) < step.real_queries
            row_sum, out = jnp.where(is_real, row_sum, 0.0), jnp.where(is_real, out, 0.0)
        out = Matrix(out, "eq").as_(step.tokens(out_ref, "qe").axes)
        # Interpreted, a bare cast may be dropped, and the remainder would then count twice.
        out_ref[...] = (step.rounded(out) if remainder_refs else out).astype(out_ref.dtype)
        for ref in remainder_refs:
            ref[...] = (out - step.rounded(out).astype(out.dtype)).astype(ref.dtype)
        stats_ref[:1], stats_ref[1:] = max_ref[...], row_sum


def forward(
    inputs: Inputs, scoring: Scoring, plan: Plan, limits: Limits, interpret: bool, wants: Wants
) -> tuple[Float[Array, "b h _ _"], ...]:
    """What `xla.forward` returns."""
    lead, group = inputs.q.shape[:2], inputs.q.shape[1] // inputs.k.shape[1]
    if plan.heads > 1:  # nothing tells one sequence from another, so a step may mix them
        q, k, v = (x.reshape(1, -1, *x.shape[2:]) for x in (inputs.q, inputs.k, inputs.v))
        inputs = inputs._replace(q=q, k=k, v=v)
    (batch, heads, length, _), dim_v = inputs.q.shape, inputs.v.shape[3]
    work = work_of(inputs.mask, plan)
    route = SpanRoute(inputs.mask, plan) if work is None else ListRoute(plan, work)

    def kernel(table: dict[str, Ref], refs: dict[str, Ref], results: Any, states: Any) -> None:
        turn = route.turn(table)
        for head, state in enumerate(states):
            own, out = refs, results
            if plan.heads > 1:
                own = {n: ref.at[head if n == "q" else head // group] for n, ref in refs.items()}
                out = [ref.at[head] for ref in results]
            step = Step(
                inputs, scoring, plan, table, own, turn.batch, turn.block, turn.chunk, interpret
            )
            _online_softmax(step, turn, wants, out, state)

    specs = Specs(plan, group, route.locate)
    arrays, in_specs = specs.inputs(inputs, work)
    output = result(inputs.q, (batch, heads, *layout(length, dim_v, dim_v)))
    results = [output, result(inputs.q, (batch, heads, 2, length), jnp.float32)]
    out_specs = [specs.queries(dim_v), specs.rows(2)]
    if wants.remainder(inputs):
        results.append(output)
        out_specs.append(specs.queries(dim_v))
    heights = 1, SUBLANES, plan.sum_rows + dim_v if wants.gradients else dim_v
    state = [pltpu.VMEM((rows, plan.query_block), jnp.float32) for rows in heights]
    ((out, stats, *remainders),) = pl.pallas_call(
        kernel,
        out_shape=[results],
        grid_spec=pltpu.PrefetchScalarGridSpec(
            num_scalar_prefetch=1,
            grid=(batch, heads // plan.heads, *route.grid),
            in_specs=[in_specs],
            out_specs=[out_specs],
            scratch_shapes=[[state] * plan.heads],
        ),
        compiler_params=pltpu.CompilerParams(
            dimension_semantics=("parallel", "parallel", *route.semantics),
            vmem_limit_bytes=limits.vmem,
        ),
        interpret=interpret,
        name="attention_forward",
    )(tables(inputs, plan) | route.tables, arrays)
    out = flipped(out, dim_v).reshape(*lead, length, dim_v)
    remainders = [flipped(x.reshape(*lead, *x.shape[2:]), dim_v) for x in remainders]
    return out, stats.reshape(*lead, 2, length), *remainders
