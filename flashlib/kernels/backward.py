"""The backward kernel: the usual five matmuls for each tile, and a sixth for `centring`.

A chunk of keys stays in VMEM, with the sums for its dK and dV, while the queries of every head that
shares it stream past. If there are several chunks, the sums for dQ wait in HBM between them.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jaxtyping import Array, Float

from flashlib.kernels import centring
from flashlib.kernels.backward_grid import Grid, grid_of
from flashlib.kernels.blocks import (
    Matrix,
    Ref,
    Specs,
    Tokens,
    flipped,
    layout,
    result,
    tables,
)
from flashlib.kernels.formula import Scores
from flashlib.kernels.lists import Work, work_of
from flashlib.kernels.plan import LANES, SUBLANES, Limits, Plan
from flashlib.kernels.scoring import Inputs, Saved, Scoring
from flashlib.kernels.step import Scored, Step, dropped, sublane_sums, sum_and_weigh_roughly
from flashlib.kernels.visibility import Index
from flashlib.kernels.walk import walk


class Scratch(NamedTuple):
    query_sums: list[Ref]  # over the keys: `sum_and_weigh` for P and for dS, and other sums
    earlier: list[Ref]  # the same, from the chunks before this one
    semaphores: list[Ref]  # for fetching those, and for spilling its own
    key_sums: list[Ref]  # dK and dV
    term_sums: list[Ref]  # of each learnt term of the keys, for one head: a sum for each lane
    copies: list[Ref]  # of Q and dO, without their padding
    delta: Ref


def _by_side(inputs: Inputs, items: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Of one item for each learnt term: those that are summed over keys, and over queries."""
    pairs = list(zip(inputs.learnt, items, strict=True))
    return [x for t, x in pairs if t.side != "key"], [x for t, x in pairs if t.side == "key"]


def _through_score_mod(
    step: Step, tile: Scored, p: Scores, d_logits: Scores
) -> tuple[Scores | None, list[Scores], list[Scores]]:
    """Its slope, and what its learnt terms need summed over the keys, and over the queries.

    A learnt factor would magnify D's error. So each query also sums what an error of 1 would add.
    """
    if (mod := tile.formulas.get("score_mod")) is None:
        return None, [], []
    at = tile.key, tile.unmodified, p
    of_queries, of_keys = _by_side(step.inputs, mod.gradients(*at, d_logits))
    if of_queries and step.scoring.mod == "bends":
        of_queries += _by_side(step.inputs, mod.gradients(*at, p))[0]
    return mod.slope(*at), of_queries, of_keys


def _delta(step: Step, d_out: Tokens) -> Float[Array, "1 q"]:
    """D less dL, since the logsumexp's gradient for each logit is that logit's weight."""
    out = functools.reduce(jnp.add, (ref[...].astype(jnp.float32) for ref in step.refs["out"]))
    products = Matrix(out * step.rounded(d_out.read().values).astype(out.dtype), d_out.axes)
    delta = products.as_("eq").sum(axis=0, keepdims=True) - step.refs["stats"][2:]
    return jnp.where(step.refs["stats"][1:2] == 0, 0.0, delta)  # padding may hold NaN


def _accumulate(step: Step, scratch: Scratch) -> None:
    q, d_out = step.tokens(step.refs["q"], "qd"), step.tokens(step.refs["d_out"], "qe")
    # Padding must add nothing to dK and dV.
    is_padded = step.mask.query_lengths is not None or step.mask.queries % step.plan.query_block
    if is_padded:
        for block, copy in zip((q, d_out), scratch.copies, strict=True):
            copy[...] = block.read(stop=step.real_queries).values
        q_copy, d_out_copy = scratch.copies
        q, d_out = q._replace(ref=q_copy), d_out._replace(ref=d_out_copy)
    scratch.delta[...] = _delta(step, d_out)
    scoring = step.scoring
    (mean_key, dq, *other_sums), (dk_sum, dv_sum) = scratch.query_sums, scratch.key_sums
    dk, dv = step.tokens(dk_sum, "kd"), step.tokens(dv_sum, "ke")

    def operand(x: Float[Array, "k q"]) -> Matrix:
        return Matrix(x.astype(q.ref.dtype), "kq")

    def add(tile: Scored) -> None:
        at = slice(None), tile.queries
        row_max, inv_sum = (step.refs["stats"][i : i + 1, tile.queries] for i in range(2))
        raw = scoring.exp(tile.logits - row_max)
        if scoring.mod and is_padded:  # a padded query's logit may be anything
            raw = jnp.where(jnp.broadcast_to(inv_sum, raw.shape) == 0, 0.0, raw)
        p = raw * inv_sum
        dp = step.matmul(tile.v, d_out.read(tile.queries), "kq")
        kept = tile.kept()
        d_logits = p * (dropped(scoring.boosted(dp), kept) - scratch.delta[at])
        slope, of_queries, of_keys = _through_score_mod(step, tile, p, d_logits)
        weights, ds, unrounded = centring.through_curve(p, d_logits, tile.products, slope, scoring)
        weights, ds = step.rounded(weights), step.rounded(ds)
        p = dropped(p, kept) if scoring.is_curved or kept is not None else weights
        k = Matrix(tile.k.as_("dk"), "dk")  # turned once, for both of its products
        dv.ref[dv.at(tile.keys)] += step.matmul(operand(p), d_out.read(tile.queries), dv.axes)
        if step.plan.centres_in_int8 and "mask_mod" not in tile.formulas:
            mean_key[at] += sum_and_weigh_roughly(k, raw) * inv_sum
        else:
            mean_key[at] += step.sum_and_weigh(k, weights)
        dk.ref[dk.at(tile.keys)] += step.matmul(operand(ds), q.read(tile.queries), dk.axes)
        dq[at] += step.sum_and_weigh(k, ds)
        for ref, x in zip(other_sums, [*unrounded, *of_queries], strict=True):
            ref[at] += sublane_sums(x)
        for ref, x in zip(scratch.term_sums, of_keys, strict=True):
            ref[tile.keys] += functools.reduce(jnp.add, jnp.split(x, x.shape[1] // LANES, axis=1))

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


def _finish_queries(
    step: Step, query_sums: list[Ref], dq_ref: Ref, term_refs: list[Ref], partial_refs: list[Ref]
) -> None:
    (weight, mean_key), (ds, dq) = map(step.sum_and_product, query_sums[:2])
    sums = [weight, ds, *(ref[...].sum(axis=0, keepdims=True) for ref in query_sums[2:])]
    count = 2 + centring.count_unrounded(step.scoring)
    sums, of_terms = sums[:count], sums[count:]
    for n, ref in enumerate(term_refs):
        if step.scoring.mod == "bends":
            error = centring.error_of_d(sums, step.refs["stats"][2:])
            of_terms[n] -= error * of_terms[len(term_refs) + n]
        ref[...] = of_terms[n]
    if partial_refs:
        mean_key_ref, sums_ref = partial_refs
        step.tokens(mean_key_ref, "qd").write(Matrix(mean_key, "dq"))
        for i, row in enumerate(sums):
            sums_ref[i : i + 1] = row
    else:
        dq -= centring.excess(sums, step.refs["stats"][2:], step.scoring) * mean_key
    step.tokens(dq_ref, "qd").write(Matrix(dq * step.scoring.scale, "dq"))


def _clear(ref: Ref) -> None:
    ref[...] = jnp.zeros_like(ref)


def _finish_term(sums: Ref, ref: Ref) -> None:
    """A piece at a time, or the compiler would unroll a whole chunk."""

    @pl.loop(jnp.int32(0), jnp.int32(ref.shape[1] // LANES))
    def piece(n: Index) -> None:
        keys = pl.ds(pl.multiple_of(n * LANES, LANES), LANES)
        ref[:, keys] = sums[keys].T.sum(axis=0, keepdims=True)


def _kernel(
    grid: Grid,
    make_step: Callable[..., Step],
    table: dict[str, Ref],
    refs: dict[str, Ref],
    results: list[Ref],
    in_hbm: list[Ref],
    scratch: Scratch,
) -> None:
    (dq_ref, dk_ref, dv_ref, *other_refs), (dk_sum, dv_sum) = results, scratch.key_sums
    b, g, chunk, member, block = map(pl.program_id, range(5))
    step = make_step(table, refs, b, block, chunk)
    learnt = len(step.inputs.learnt)
    of_queries, of_keys = _by_side(step.inputs, other_refs[:learnt])
    partial_refs = other_refs[learnt:]
    here = b, g, chunk, member, block, table
    (meets, has_met), is_last = grid.history(*here), grid.finishes(*here)
    spilled = [ref.at[grid.spill_slot(b, g), member, block] for ref in in_hbm]

    @pl.when((member == 0) & (block == 0))
    def start_keys() -> None:
        _clear(dk_sum)
        _clear(dv_sum)

    for ref in scratch.term_sums:
        pl.when(block == 0)(functools.partial(_clear, ref))

    @pl.when(grid.chunks == 1 or meets | is_last)
    def sum_over_the_chunk() -> None:
        for ref in scratch.query_sums:
            _clear(ref)
        if grid.chunks == 1:
            _accumulate(step, scratch)
        else:
            _with_earlier_chunks(step, scratch, spilled, meets, has_met)
            pl.when(~is_last)(lambda: _spill(scratch, spilled))

    pl.when(is_last)(
        lambda: _finish_queries(step, scratch.query_sums, dq_ref, of_queries, partial_refs)
    )
    for sums, ref in zip(scratch.term_sums, of_keys, strict=True):
        pl.when(block == grid.blocks - 1)(functools.partial(_finish_term, sums, ref))

    @pl.when((member == grid.group - 1) & (block == grid.blocks - 1))
    def finish_keys() -> None:
        dk_ref[...] = (dk_sum[...] * step.scoring.scale).astype(dk_ref.dtype)
        dv_ref[...] = step.scoring.boosted(dv_sum[...]).astype(dv_ref.dtype)


def _operands(
    inputs: Inputs, saved: Saved, plan: Plan, grid: Grid, work: Work | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays that the kernel reads, and their BlockSpecs."""
    specs, dim_v = Specs(plan, grid.group, grid.locate), inputs.v.shape[3]
    arrays, in_specs = specs.inputs(inputs, work)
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
    results = [dq, dk, dv]
    for term in inputs.learnt:  # a row for each head
        tokens, spec = (
            (keys, of_keys.key_rows()) if term.side == "key" else (length, of_queries.rows(1))
        )
        results.append(result(inputs.q, (batch, heads, 1, tokens), jnp.float32))
        specs.append(spec)
    if not is_partial:
        return results, specs
    count = 2 + centring.count_unrounded(scoring)
    mean_key, sums = dq, result(inputs.q, (batch, heads, count, length), jnp.float32)
    return [*results, mean_key, sums], [*specs, of_queries.queries(dim), of_queries.rows(count)]


def _scratch(inputs: Inputs, scoring: Scoring, plan: Plan, grid: Grid) -> Scratch:
    size, widths = plan.query_block, (inputs.q.shape[3], inputs.v.shape[3])
    of_queries, of_keys = map(len, _by_side(inputs, inputs.learnt))
    others = centring.count_unrounded(scoring) + of_queries * (2 if scoring.mod == "bends" else 1)
    heights = [plan.sum_rows + widths[0]] * 2 + [SUBLANES] * others
    query_sums = [pltpu.VMEM((rows, size), jnp.float32) for rows in heights]
    earlier = query_sums if grid.chunks > 1 else []
    return Scratch(
        query_sums=query_sums,
        earlier=earlier,
        semaphores=[pltpu.SemaphoreType.DMA] * len(earlier),
        key_sums=[pltpu.VMEM(layout(plan.key_chunk, n, n), jnp.float32) for n in widths],
        term_sums=[pltpu.VMEM((plan.key_chunk, LANES), jnp.float32)] * of_keys,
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
    work = work_of(inputs.mask, plan)
    grid = grid_of(inputs, plan, limits, work)
    arrays, in_specs = _operands(inputs, saved, plan, grid, work)
    results, out_specs = _results(inputs, scoring, plan, grid, is_partial)
    scratch = _scratch(inputs, scoring, plan, grid)
    slots = grid.spill_slots, grid.group, grid.blocks
    spilled = [result(inputs.q, (*slots, *x.shape), jnp.float32) for x in scratch.earlier]
    # Where memory is tight, each gradient overwrites a block that has had its last read. If q, k
    # and v are needed later that costs a copy of each, which shows beside a sparse mask's work.
    # pltpu.InterpretParams would hand an array with a ragged last block back padded.
    is_ragged = length % plan.query_block or keys % plan.key_chunk
    is_tight = grid.chunks > 1 and work is None
    is_in_place = is_tight and not is_partial and not (interpret and is_ragged)
    prefetched = tables(inputs, plan) | grid.tables
    make_step = functools.partial(Step, inputs, scoring, plan, interpret=interpret)
    (dq, dk, dv, *others), _ = pl.pallas_call(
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
    gradients: tuple[Array, ...] = flipped(dq, dim), flipped(dk, dim), flipped(dv, dim_v)
    for term, rows in zip(inputs.learnt, others, strict=False):
        rows = rows.sum(axis=3, keepdims=True) if term.side == "neither" else rows
        gradients += (rows.swapaxes(2, 3),)
    if not is_partial:
        return gradients
    mean_key, sums = others[-2:]
    return *gradients, flipped(mean_key, dim), sums
