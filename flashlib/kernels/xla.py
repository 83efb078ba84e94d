"""The same two passes in plain JAX, for any device: loops over the tiles that may be visible."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from flashlib.kernels import centring
from flashlib.kernels.dtypes import as_multiplied, sum_dtype
from flashlib.kernels.scoring import Inputs, Saved, Scoring, Wants, reciprocal
from flashlib.kernels.visibility import Bound, Index

BLOCK = 512


class Piece(NamedTuple):
    """The last piece of an axis slides back to fit, so its first few tokens may not be its own."""

    start: Index
    size: int
    own_start: Index

    @classmethod
    def number(cls, n: Index, length: int) -> "Piece":
        size = jax.core.min_dim(BLOCK, length)
        return cls(jnp.minimum(n * BLOCK, length - size), size, n * BLOCK)

    def positions(self, axis: int = 2) -> Int[Array, "1 1 #size #size"]:
        shape = [self.size if n == axis else 1 for n in range(4)]
        return self.start + lax.broadcasted_iota(jnp.int32, shape, axis)

    def of(self, x: Array, axis: int = 2) -> Array:
        return x if x.shape[axis] == 1 else lax.dynamic_slice_in_dim(x, self.start, self.size, axis)

    def real(self, x: Array, start: Bound = None, stop: Bound = None) -> Array:
        """Outside those bounds there may be anything, even NaN."""
        x = self.of(x)
        x = x if start is None else jnp.where(self.positions() >= start, x, 0)
        return x if stop is None else jnp.where(self.positions() < stop, x, 0)


def _add(total: Array, part: Array, *starts: Index | int) -> Array:
    corner = [
        jnp.int32(0 if n == 1 else s) for s, n in zip((0, 0, *starts), total.shape, strict=True)
    ]
    return lax.dynamic_update_slice(
        total, lax.dynamic_slice(total, corner, part.shape) + part, corner
    )


def _matmul(axes: str, a: Array, b: Array, inputs: Inputs, scoring: Scoring) -> Array:
    """Takes and gives four axes. The heads that share keys join the queries, as more rows."""
    (batch, heads), groups = inputs.q.shape[:2], inputs.k.shape[1]
    left, right, result = (f"bg{letters}" for letters in axes.split())
    a, b = (x.astype(inputs.q.dtype).reshape(batch, groups, -1, x.shape[3]) for x in (a, b))
    wide = sum_dtype(a)
    product = jnp.einsum(
        f"{left},{right}->{result}", a, b, precision=scoring.precision, preferred_element_type=wide
    )
    return product.reshape(batch, heads if "q" in result else groups, -1, product.shape[3])


def _score(inputs: Inputs, scoring: Scoring, queries: Piece, keys: Piece) -> tuple[Array, ...]:
    """A tile's q, k and v, its products, and its logits with -inf where they are hidden."""
    q = queries.real(inputs.q, stop=inputs.mask.query_lengths)
    start, stop = inputs.mask.seen_keys() if inputs.mask.has_unseen_keys else (None, None)
    if (lengths := inputs.mask.query_lengths) is not None:  # the loops skip no one sequence's tiles
        stop = jnp.where(lengths > 0, inputs.mask.keys if stop is None else stop, 0)
    k, v = (keys.real(x, start, stop) for x in (inputs.k, inputs.v))
    bias, mask = jax.tree.map(lambda x: keys.of(queries.of(x), 3), (inputs.bias, inputs.mask))
    query, key = queries.positions(2), keys.positions(3)
    visible = mask.visible(query, key) & (query >= queries.own_start) & (key >= keys.own_start)
    products = _matmul("qd kd qk", q, k, inputs, scoring)
    products = products if inputs.factor is None else products * inputs.factor
    logits = scoring.logits(products, None if bias is None else bias.astype(products.dtype))
    return q, k, v, products, jnp.where(visible, logits, -jnp.inf)


def _sweep(inputs: Inputs, visit_row: Callable[..., Any], results: Any) -> Any:
    """Call `visit_row(queries, over_keys, results)` for each row of tiles."""
    mask = inputs.mask
    spans = mask.spans(BLOCK)
    is_seen = spans.start < spans.stop
    first = jnp.where(is_seen, spans.start, mask.keys).min(axis=0) // BLOCK
    last = -(-jnp.where(is_seen, spans.stop, 0).max(axis=0) // BLOCK)

    def row(results: Any, n: Index) -> tuple[Any, None]:
        def over_keys(visit: Callable[[Piece, Any], Any], state: Any) -> Any:
            return lax.fori_loop(
                first[n], last[n], lambda j, x: visit(Piece.number(j, mask.keys), x), state
            )

        return visit_row(Piece.number(n, mask.queries), over_keys, results), None

    return lax.scan(row, results, jnp.arange(first.shape[0], dtype=jnp.int32))[0]


def _zeros(inputs: Inputs, *shape: int) -> Array:
    """Like q, so that under shard_map they vary over the same axes."""
    return jnp.zeros_like(inputs.q, sum_dtype(inputs.q), shape)


def _rounded(x: Array, inputs: Inputs, scoring: Scoring) -> Array:
    return as_multiplied(x, inputs.q.dtype, scoring.precision)


def forward(inputs: Inputs, scoring: Scoring, wants: Wants) -> tuple[Float[Array, "b h _ _"], ...]:
    """The output; each query's largest logit and the sum of its raw weights; and any remainder."""
    (*lead, length, _), dim_v = inputs.q.shape, inputs.v.shape[3]

    def row(queries: Piece, over_keys: Callable[..., Any], results: tuple[Array, ...]) -> Any:
        def merge(keys: Piece, state: tuple[Any, ...]) -> tuple[Any, ...]:
            old_max, totals, acc = state
            _, _, v, _, logits = _score(inputs, scoring, queries, keys)
            new_max = jnp.maximum(old_max, logits.max(axis=3, keepdims=True))
            keep, p = (scoring.exp(x - new_max) for x in (old_max, logits))
            acc = keep * acc + _matmul("qk ke qe", p, v, inputs, scoring)
            summed = [p, _rounded(p, inputs, scoring)] if wants.gradients else [p]
            pairs = zip(totals, summed, strict=True)
            return new_max, [keep * total + x.sum(axis=3, keepdims=True) for total, x in pairs], acc

        column, acc = (_zeros(inputs, *lead, queries.size, width) for width in (1, dim_v))
        totals = [column, column] if wants.gradients else [column]
        row_max, totals, acc = over_keys(merge, (column + jnp.finfo(acc.dtype).min, totals, acc))
        row_sum = totals[0]
        stats = jnp.concatenate([jnp.where(row_sum == 0, 0, row_max), row_sum], 3).swapaxes(2, 3)
        parts = [out := acc * reciprocal(totals[-1])]
        if wants.remainder(inputs):
            parts = [rounded := _rounded(out, inputs, scoring), out - rounded]
        parts = [x.astype(inputs.q.dtype) for x in parts]
        wholes, all_stats = results
        outs = [_add(whole, x, queries.start, 0) for whole, x in zip(wholes, parts, strict=True)]
        return outs, _add(all_stats, stats, 0, queries.start)

    out = jnp.zeros_like(inputs.q, shape=(*lead, length, dim_v))
    outs = [out, out] if wants.remainder(inputs) else [out]
    (out, *remainders), stats = _sweep(inputs, row, (outs, _zeros(inputs, *lead, 2, length)))
    return out, stats, *remainders


class RowStats(NamedTuple):
    """What the backward pass knows of each query in a row of tiles."""

    d_out: Float[Array, "b h q e"]
    row_max: Float[Array, "b h q 1"]
    inv_sum: Float[Array, "b h q 1"]
    d_lse: Float[Array, "b h q 1"]
    delta: Float[Array, "b h q 1"]

    @classmethod
    def of(cls, queries: Piece, inputs: Inputs, saved: Saved, scoring: Scoring) -> "RowStats":
        d_out = queries.real(saved.d_out, stop=inputs.mask.query_lengths)
        row_max, inv_sum, d_lse = jnp.split(queries.of(saved.stats, 3).swapaxes(2, 3), 3, axis=3)
        out = functools.reduce(jnp.add, (queries.of(x).astype(row_max.dtype) for x in saved.out))
        products = out * _rounded(d_out.astype(row_max.dtype), inputs, scoring)
        # The logsumexp's gradient for each logit is that logit's weight.
        delta = jnp.where(inv_sum == 0, 0, products.sum(axis=3, keepdims=True) - d_lse)
        return cls(d_out, row_max, inv_sum, d_lse, delta)


def _d_logits(
    inputs: Inputs, stats: RowStats, scoring: Scoring, queries: Piece, keys: Piece
) -> tuple[Array, ...]:
    """A tile's q, k and products, its weights, and the gradient of its logits."""
    q, k, v, products, logits = _score(inputs, scoring, queries, keys)
    p = scoring.exp(logits - stats.row_max) * stats.inv_sum
    dp = _matmul("qe ke qk", stats.d_out, v, inputs, scoring)
    return q, k, products, p, p * (dp - stats.delta)


def backward(
    inputs: Inputs, saved: Saved, scoring: Scoring, is_partial: bool
) -> tuple[Float[Array, "b _ _ _"], ...]:
    """dQ, dK and dV.

    If these are only some of the keys, dQ cannot be centred yet. It then stays unrounded, and
    `centring`'s mean keys and sums come after dV.
    """
    lead, count = inputs.q.shape[:2], 2 + centring.count_unrounded(scoring)
    matmul = functools.partial(_matmul, inputs=inputs, scoring=scoring)

    def row(queries: Piece, over_keys: Callable[..., Any], totals: tuple[Array, ...]) -> Any:
        stats = RowStats.of(queries, inputs, saved, scoring)

        def add(keys: Piece, state: tuple[Array, ...]) -> tuple[Array, ...]:
            dq, dk, dv, mean_key, *sums = state
            q, k, products, p, d_logits = _d_logits(inputs, stats, scoring, queries, keys)
            weights, ds, unrounded = centring.through_cap(p, d_logits, products, scoring)
            weights, ds = (_rounded(x, inputs, scoring) for x in (weights, ds))
            terms = weights, ds, *unrounded
            return (
                dq + matmul("qk kd qd", ds, k),
                _add(dk, matmul("qk qd kd", ds, q) * scoring.scale, keys.start, 0),
                _add(dv, matmul("qk qe ke", p, stats.d_out), keys.start, 0),
                mean_key + matmul("qk kd qd", weights, k),
                *(x + term.sum(axis=3, keepdims=True) for x, term in zip(sums, terms, strict=True)),
            )

        all_dq, dk, dv, *partials = totals
        column, rows = (_zeros(inputs, *lead, queries.size, n) for n in (1, inputs.q.shape[3]))
        dq, dk, dv, mean_key, *sums = over_keys(add, (rows, dk, dv, rows, *[column] * count))
        if is_partial:
            mean_keys, all_sums = partials
            partials = [
                _add(mean_keys, mean_key, queries.start, 0),
                _add(all_sums, jnp.concatenate(sums, axis=3).swapaxes(2, 3), 0, queries.start),
            ]
        else:
            dq -= centring.excess(sums, stats.d_lse, scoring) * mean_key
        dq = (dq * scoring.scale).astype(all_dq.dtype)
        return _add(all_dq, dq, queries.start, 0), dk, dv, *partials

    dq, dk, dv = (_zeros(inputs, *x.shape) for x in (inputs.q, inputs.k, inputs.v))
    totals: tuple[Array, ...]
    if is_partial:
        totals = dq, dk, dv, dq, _zeros(inputs, *lead, count, inputs.q.shape[2])
    else:
        totals = dq.astype(inputs.q.dtype), dk, dv
    dq, dk, dv, *partials = _sweep(inputs, row, totals)
    return dq, dk.astype(inputs.k.dtype), dv.astype(inputs.v.dtype), *partials


def bias_gradient(inputs: Inputs, saved: Saved, scoring: Scoring) -> Float[Array, "#b #h #q #k"]:
    assert inputs.bias is not None
    shared = tuple(axis for axis, n in enumerate(inputs.bias.shape) if n == 1)

    def row(queries: Piece, over_keys: Callable[..., Any], total: Array) -> Array:
        stats = RowStats.of(queries, inputs, saved, scoring)

        def add(keys: Piece, total: Array) -> Array:
            *_, d_logits = _d_logits(inputs, stats, scoring, queries, keys)
            return _add(total, d_logits.sum(shared, keepdims=True), queries.start, keys.start)

        return over_keys(add, total)

    return _sweep(inputs, row, _zeros(inputs, *inputs.bias.shape)).astype(inputs.bias.dtype)
