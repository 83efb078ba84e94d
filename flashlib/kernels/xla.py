"""The same two passes in plain JAX, for any device: loops over the tiles that may be visible."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from flashlib.kernels.dtypes import sum_dtype
from flashlib.kernels.scoring import Inputs, Scoring, reciprocal
from flashlib.kernels.visibility import Index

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

    def real(self, x: Array, lengths: Array | None) -> Array:
        """Padding may hold anything, even NaN."""
        x = self.of(x)
        return x if lengths is None else jnp.where(self.positions() < lengths, x, 0)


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
    q = queries.real(inputs.q, inputs.mask.query_lengths)
    k, v = (keys.real(x, inputs.mask.key_lengths) for x in (inputs.k, inputs.v))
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


def forward(
    inputs: Inputs, scoring: Scoring
) -> tuple[Float[Array, "b h q e"], Float[Array, "b h 2 q"]]:
    (*lead, length, _), dim_v = inputs.q.shape, inputs.v.shape[3]

    def row(queries: Piece, over_keys: Callable[..., Any], results: tuple[Array, Array]) -> Any:
        def merge(keys: Piece, state: tuple[Array, ...]) -> tuple[Array, ...]:
            old_max, total, acc = state
            _, _, v, _, logits = _score(inputs, scoring, queries, keys)
            new_max = jnp.maximum(old_max, logits.max(axis=3, keepdims=True))
            keep, p = (scoring.exp(x - new_max) for x in (old_max, logits))
            acc = keep * acc + _matmul("qk ke qe", p, v, inputs, scoring)
            return new_max, keep * total + p.sum(axis=3, keepdims=True), acc

        column, acc = (_zeros(inputs, *lead, queries.size, width) for width in (1, dim_v))
        top, total, acc = over_keys(merge, (column + jnp.finfo(acc.dtype).min, column, acc))
        stats = jnp.concatenate([jnp.where(total == 0, 0, top), total], axis=3).swapaxes(2, 3)
        out = (acc * reciprocal(total)).astype(inputs.q.dtype)
        all_out, all_stats = results
        return _add(all_out, out, queries.start, 0), _add(all_stats, stats, 0, queries.start)

    out = jnp.zeros_like(inputs.q, shape=(*lead, length, dim_v))
    return _sweep(inputs, row, (out, _zeros(inputs, *lead, 2, length)))


def _slopes(
    inputs: Inputs, d_out: Array, stats: Array, scoring: Scoring, queries: Piece, keys: Piece
) -> tuple[Array, ...]:
    """A tile's q, k, dO and products, its weights, and the gradient of its logits."""
    d_rows = queries.real(d_out, inputs.mask.query_lengths)
    top, share, delta = jnp.split(queries.of(stats, 3).swapaxes(2, 3), 3, axis=3)
    q, k, v, products, logits = _score(inputs, scoring, queries, keys)
    p = scoring.exp(logits - top) * share
    return q, k, d_rows, products, p, p * (_matmul("qe ke qk", d_rows, v, inputs, scoring) - delta)


def with_exact_delta(
    inputs: Inputs,
    d_out: Float[Array, "b h q e"],
    stats: Float[Array, "b h 3 q"],
    d_lse: Float[Array, "b h 1 q"] | None,
    scoring: Scoring,
) -> Float[Array, "b h 3 q"]:
    """D came from the rounded output, and dQ has its error times whatever all the keys share.

    A query's gradients for its logits must sum to that for its logsumexp. The excess is D's error.
    """

    def row(queries: Piece, over_keys: Callable[..., Any], sums: Array) -> Array:
        def add(keys: Piece, sums: Array) -> Array:
            *_, d_logits = _slopes(inputs, d_out, stats, scoring, queries, keys)
            return _add(sums, d_logits.sum(axis=3)[:, :, None], 0, queries.start)

        return over_keys(add, sums)

    sums = _sweep(inputs, row, _zeros(inputs, *stats.shape[:2], 1, stats.shape[3]))
    top, share, delta = jnp.split(stats, 3, axis=2)
    return jnp.concatenate([top, share, delta + (sums if d_lse is None else sums - d_lse)], axis=2)


def _towards_queries(ds: Array, k: Array, inputs: Inputs, scoring: Scoring) -> Array:
    """dS K. What the keys share cancels only while a row of dS sums to 0, which rounding spoils."""
    parts = [ds]
    if k.dtype == jnp.bfloat16:  # XLA may drop a cast there and back, but not reduce_precision
        rounded = lax.reduce_precision(ds, exponent_bits=8, mantissa_bits=7)
        parts = [rounded, ds - rounded]
    return functools.reduce(jnp.add, (_matmul("qk kd qd", x, k, inputs, scoring) for x in parts))


def backward(
    inputs: Inputs,
    d_out: Float[Array, "b h q e"],
    stats: Float[Array, "b h 3 q"],
    scoring: Scoring,
    wanted: tuple[str, ...] = ("q", "k", "v"),
) -> tuple[Array, ...]:
    """The gradients of the `wanted` inputs, of q, k, v and bias."""

    def row(queries: Piece, over_keys: Callable[..., Any], totals: dict[str, Array]) -> Any:
        def add(keys: Piece, totals: dict[str, Array]) -> dict[str, Array]:
            tile = _slopes(inputs, d_out, stats, scoring, queries, keys)
            q, k, d_rows, products, p, d_logits = tile
            ds = scoring.through_cap(d_logits, products)
            parts: dict[str, tuple[Any, ...]] = {
                "q": (_towards_queries(ds, k, inputs, scoring) * scoring.scale, queries.start, 0),
                "k": (_matmul("qk qd kd", ds, q, inputs, scoring) * scoring.scale, keys.start, 0),
                "v": (_matmul("qk qe ke", p, d_rows, inputs, scoring), keys.start, 0),
            }
            if "bias" in totals:
                shared = tuple(axis for axis, n in enumerate(totals["bias"].shape) if n == 1)
                parts["bias"] = d_logits.sum(shared, keepdims=True), queries.start, keys.start
            return {name: _add(total, *parts[name]) for name, total in totals.items()}

        return over_keys(add, totals)

    totals = _sweep(inputs, row, {n: _zeros(inputs, *getattr(inputs, n).shape) for n in wanted})
    return tuple(totals[name].astype(getattr(inputs, name).dtype) for name in wanted)
