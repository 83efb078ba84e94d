"""The forward kernel for a few queries, where all that matters is to read K and V once, in place.

Scores are (queries, keys), with the queries of every head that shares the keys as their rows.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jaxtyping import Array, Float

from flashlib.kernels import blocks
from flashlib.kernels.blocks import ZERO, Matrix, Ref, Tokens, flipped, layout
from flashlib.kernels.plan import LANES, SUBLANES, WORD, Limits, MiB, Plan, round_up
from flashlib.kernels.scoring import LOWEST, Inputs, Scoring, reciprocal
from flashlib.kernels.visibility import Index

MOST_QUERIES = 32
MOST_ROWS = 256  # past about half of this, the arithmetic outlasts the DMAs
CHUNK_BYTES = 2 * MiB  # of K and V together. A sequence's end is rounded up to a chunk
CHUNKS_IN_VMEM = 8  # room for two buffers, the scores, and what is worked out from them


def has_few_queries(inputs: Inputs) -> bool:
    rows = inputs.mask.queries * inputs.q.shape[1] // inputs.k.shape[1]
    is_few = inputs.mask.queries <= MOST_QUERIES and rows <= MOST_ROWS
    # Pallas cannot lower this kernel's product with a bf16 V of one column.
    return is_few and inputs.v.shape[3] > 1 and not (blocks.pair_arrays(inputs) or inputs.formulas)


def _heads_together(inputs: Inputs) -> int:
    """All the key heads, where (tokens, heads, dim) lies in HBM just as (tokens · heads, dim) does.

    Parting those would copy the cache. So every query meets every row, and a mask hides the rows
    of other heads: wasted arithmetic, which the wait for HBM hides.
    """
    (_, heads, queries, dim), (_, key_heads, _, dim_v) = inputs.q.shape, inputs.v.shape
    fills_tiles = dim == dim_v == LANES or (
        key_heads >= SUBLANES and dim % LANES == dim_v % LANES == 0
    )
    is_free = fills_tiles and key_heads.bit_count() == 1
    return key_heads if is_free and heads * queries <= MOST_ROWS else 1


def forward_for_few(
    inputs: Inputs, scoring: Scoring, plan: Plan, limits: Limits, interpret: bool
) -> tuple[Float[Array, "b h q e"], Float[Array, "b h 2 q"]]:
    """What `forward` returns."""
    (batch, heads, queries, dim), (_, key_heads, keys, dim_v) = inputs.q.shape, inputs.v.shape
    together = _heads_together(inputs)
    sets, rows_a_head = key_heads // together, heads // key_heads * queries
    real_rows = together * rows_a_head
    rows = round_up(real_rows, SUBLANES)
    q = inputs.q.reshape(batch, sets, real_rows, dim)
    q = jnp.pad(q, ((0, 0), (0, 0), (0, rows - real_rows), (0, 0)))
    k, v = (
        x.swapaxes(1, 2).reshape(batch, 1, -1, x.shape[3]) if together > 1 else x
        for x in (inputs.k, inputs.v)
    )
    column_bytes = max((dim + dim_v) * q.dtype.itemsize, WORD * rows)  # of K and V, or of scores
    fitting = min(CHUNK_BYTES, limits.vmem // CHUNKS_IN_VMEM) // column_bytes
    columns = round_up(min(fitting, k.shape[2]), max(LANES, together))
    tokens = columns // together
    turns = pl.cdiv(keys, tokens)
    if (window := inputs.mask.window) is not None:
        turns = min(turns, pl.cdiv(queries + window, tokens) + 1)

    def chunk_of(b: Index, turn: Index, table: dict[str, Ref]) -> tuple[Index, Index]:
        """The chunk to hold, and whether to use it.

        The idle turns come first, so that a sequence's last chunk overlaps the next one's first.
        """
        span = blocks.span_of(table, b, jnp.int32(0), 1)
        ends = jnp.minimum(span.start, keys - 1), jnp.maximum(span.stop - 1, 0)
        first, last = (lax.div(key, jnp.int32(tokens)) for key in ends)
        chunk = last - (turns - 1) + turn
        return jnp.maximum(chunk, first), (chunk >= first) & (span.start < span.stop)

    def kernel(table: dict[str, Ref], q_ref: Ref, k_ref: Ref, v_ref: Ref, *refs: Ref) -> None:
        out_ref, max_ref, sum_ref, acc = refs
        b, turn = pl.program_id(0), pl.program_id(2)
        (chunk, is_needed), mask = chunk_of(b, turn, table), blocks.of_sequence(inputs, table, b)

        @pl.when(turn == 0)
        def start() -> None:
            max_ref[...] = jnp.full_like(max_ref, LOWEST)
            sum_ref[...], acc[...] = jnp.zeros_like(sum_ref), jnp.zeros_like(acc)

        @pl.when(is_needed)
        def merge() -> None:
            row = lax.broadcasted_iota(jnp.int32, (rows, 1), 0)
            column = lax.broadcasted_iota(jnp.int32, (1, columns), 1)
            # `together` is a power of two, so a shift divides by it, and `&` takes the remainder.
            key = chunk * tokens + (column >> (together.bit_length() - 1))
            visible = mask.visible(lax.rem(row, jnp.int32(queries)), key)
            if together > 1:
                visible &= lax.div(row, jnp.int32(rows_a_head)) == (column & (together - 1))
            k_tile = Tokens.of(k_ref, "kd", dim).read()
            products = blocks.matmul(Matrix(q_ref[...], "qd"), k_tile, "qk", scoring)
            products = blocks.with_factor(products, table, b)
            logits = jnp.where(visible, scoring.logits(products, None), -jnp.inf)
            new_max = jnp.maximum(max_ref[...], logits.max(axis=1, keepdims=True))
            keep, p = (scoring.exp(x - new_max) for x in (max_ref[...], logits))
            start, stop = jax.tree.map(lambda n: (n - chunk * tokens) * together, mask.seen_keys())
            v_tile = Tokens.of(v_ref, "ke", dim_v).read(start=start, stop=stop)
            weighted = blocks.matmul(Matrix(p.astype(q.dtype), "qk"), v_tile, "qe", scoring)
            max_ref[...], acc[...] = new_max, keep * acc[...] + weighted
            sum_ref[...] = keep * sum_ref[...] + p.sum(axis=1, keepdims=True)

        @pl.when(turn == turns - 1)
        def finish() -> None:
            out_ref[...] = (acc[...] * reciprocal(sum_ref[...])).astype(out_ref.dtype)

    def of_rows(width: int) -> pl.BlockSpec:
        return pl.BlockSpec((None, None, rows, width), lambda b, s, *_: (b, s, ZERO, ZERO))

    def of_keys(width: int) -> pl.BlockSpec:
        def pick(b: Index, s: Index, turn: Index, table: dict[str, Ref]) -> tuple:
            return b, s, *layout(chunk_of(b, turn, table)[0], ZERO, width)

        return pl.BlockSpec((None, None, *layout(columns, width, width)), pick)

    column = blocks.result(q, (batch, sets, rows, 1), jnp.float32)
    results = pl.pallas_call(
        kernel,
        out_shape=[blocks.result(q, (batch, sets, rows, dim_v)), column, column],
        grid_spec=pltpu.PrefetchScalarGridSpec(
            num_scalar_prefetch=1,
            grid=(batch, sets, turns),
            in_specs=[of_rows(dim), of_keys(dim), of_keys(dim_v)],
            out_specs=[of_rows(dim_v), of_rows(1), of_rows(1)],
            scratch_shapes=[pltpu.VMEM((rows, dim_v), jnp.float32)],
        ),
        compiler_params=pltpu.CompilerParams(
            dimension_semantics=("parallel", "parallel", "arbitrary"), vmem_limit_bytes=limits.vmem
        ),
        interpret=interpret,
        name="attention_decode",
    )(blocks.tables(inputs, plan), q, flipped(k, dim), flipped(v, dim_v))
    out, row_max, row_sum = (
        x[:, :, :real_rows].reshape(batch, heads, queries, -1) for x in results
    )
    return out, jnp.stack([row_max[..., 0], row_sum[..., 0]], axis=2)
