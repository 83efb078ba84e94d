"""The same two passes in plain JAX, for any device: loops over the tiles that may be visible."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from flashlib.kernels import centring
from flashlib.kernels.dtypes import as_multiplied, sum_dtype
from flashlib.kernels.formula import Formula, Side
from flashlib.kernels.lists import places_of
from flashlib.kernels.scoring import Inputs, Saved, Scoring, Wants, reciprocal
from flashlib.kernels.visibility import GRAIN, HIDDEN, Bound, Index, Mask, only_seen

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


class Scored(NamedTuple):
    q: Float[Array, "b h q d"]
    k: Float[Array, "b g k d"]
    v: Float[Array, "b g k e"]
    products: Float[Array, "b h q k"]
    unmodified: Float[Array, "b h q k"]  # the logits before a score_mod
    logits: Float[Array, "b h q k"]  # -inf where hidden
    formulas: dict[str, Formula]  # cut to the tile
    key: Int[Array, "1 1 1 k"]

    def dropped(self, x: Float[Array, "b h q k"]) -> Float[Array, "b h q k"]:
        return jnp.where(self.formulas["kept"](self.key), x, 0) if "kept" in self.formulas else x


def _score(inputs: Inputs, scoring: Scoring, queries: Piece, keys: Piece) -> Scored:
    q = queries.real(inputs.q, stop=inputs.mask.query_lengths)
    start, stop = inputs.mask.seen_keys() if inputs.mask.has_unseen_keys else (None, None)
    if (lengths := inputs.mask.query_lengths) is not None:  # the loops skip no one sequence's tiles
        stop = jnp.where(lengths > 0, inputs.mask.keys if stop is None else stop, 0)
    k, v = (keys.real(x, start, stop) for x in (inputs.k, inputs.v))
    formulas = {name: x.on_tile(queries.of, keys.of) for name, x in inputs.formulas.items()}
    mask = dataclasses.replace(inputs.mask, formula=None, grains=None)
    bias, mask = jax.tree.map(lambda x: keys.of(queries.of(x), 3), (inputs.bias, mask))
    mask = dataclasses.replace(mask, formula=formulas.get("mask_mod"))
    if mask.may_be_seen is not None:
        k, v = (only_seen(x, mask.may_be_seen[:, :, 0]) for x in (k, v))
    query, key = queries.positions(2), keys.positions(3)
    visible = mask.visible(query, key) & (query >= queries.own_start) & (key >= keys.own_start)
    products = _matmul("qd kd qk", q, k, inputs, scoring)
    products = products if inputs.factor is None else products * inputs.factor
    plain = scoring.logits(products, None if bias is None else bias.astype(products.dtype))
    logits = formulas["score_mod"](key, plain) if scoring.mod else plain
    return Scored(q, k, v, products, plain, jnp.where(visible, logits, -jnp.inf), formulas, key)


def _tiles_to_visit(mask: Mask) -> tuple[Int[Array, " rows"], Int[Array, " rows"], Array | None]:
    """For each row, a range of tiles. Under a `mask_mod`, it is a range of that row's list."""
    if mask.grains is not None:
        size, seen = BLOCK // GRAIN, (mask.grains != HIDDEN).any(axis=(0, 1))
        seen = jnp.pad(seen, [(0, -n % size) for n in seen.shape])
        seen = seen.reshape(len(seen) // size, size, -1, size).any(axis=(1, 3))
        count = seen.sum(axis=1, dtype=jnp.int32)
        return jnp.zeros_like(count), count, places_of(seen)
    spans = mask.spans(BLOCK)
    is_seen = spans.start < spans.stop
    first = jnp.where(is_seen, spans.start, mask.keys).min(axis=0) // BLOCK
    return first, -(-jnp.where(is_seen, spans.stop, 0).max(axis=0) // BLOCK), None


def _sweep(inputs: Inputs, visit_row: Callable[..., Any], results: Any) -> Any:
    """Call `visit_row(queries, over_keys, results)` for each row of tiles."""
    mask = inputs.mask
    first, last, lists = _tiles_to_visit(mask)

    def row(results: Any, n: Index) -> tuple[Any, None]:
        def keys(j: Index) -> Piece:
            return Piece.number(j if lists is None else lists[n, j], mask.keys)

        def over_keys(visit: Callable[[Piece, Any], Any], state: Any) -> Any:
            return lax.fori_loop(first[n], last[n], lambda j, x: visit(keys(j), x), state)

        return visit_row(Piece.number(n, mask.queries), over_keys, results), None

    return lax.scan(row, results, jnp.arange(first.shape[0], dtype=jnp.int32))[0]


def _zeros(inputs: Inputs, *shape: int) -> Array:
    """Like q, so that under shard_map they vary over the same axes."""
    return jnp.zeros_like(inputs.q, sum_dtype(inputs.q), shape)


def _rounded(x: Array, inputs: Inputs, scoring: Scoring) -> Array:
    return as_multiplied(x, inputs.q.dtype, scoring.precision)


def _heavy_and_light(p: Float[Array, "b h q k"]) -> list[Float[Array, "b h q k"]]:
    """In one long sum a weight of 1 would swallow tiny ones, and its key's dK is made of those."""
    return [jnp.where(p > 0.5, p, 0), jnp.where(p > 0.5, 0, p)]


def forward(inputs: Inputs, scoring: Scoring, wants: Wants) -> tuple[Float[Array, "b h _ _"], ...]:
    """The output; each query's largest logit and the sum of its raw weights; and any remainder."""
    (*lead, length, _), dim_v = inputs.q.shape, inputs.v.shape[3]

    def row(queries: Piece, over_keys: Callable[..., Any], results: tuple[Array, ...]) -> Any:
        def merge(keys: Piece, state: tuple[Any, ...]) -> tuple[Any, ...]:
            old_max, totals, acc = state
            tile = _score(inputs, scoring, queries, keys)
            new_max = jnp.maximum(old_max, tile.logits.max(axis=3, keepdims=True))
            keep, p = (scoring.exp(x - new_max) for x in (old_max, tile.logits))
            weights = _heavy_and_light(tile.dropped(p)) if wants.gradients else [tile.dropped(p)]
            products = (_matmul("qk ke qe", x, tile.v, inputs, scoring) for x in weights)
            acc = keep * acc + functools.reduce(jnp.add, products)
            summed = [p, _rounded(p, inputs, scoring)] if wants.gradients else [p]
            pairs = zip(totals, summed, strict=True)
            return new_max, [keep * total + x.sum(axis=3, keepdims=True) for total, x in pairs], acc

        column, acc = (_zeros(inputs, *lead, queries.size, width) for width in (1, dim_v))
        totals = [column, column] if wants.gradients else [column]
        row_max, totals, acc = over_keys(merge, (column + jnp.finfo(acc.dtype).min, totals, acc))
        row_sum = totals[0]
        stats = jnp.concatenate([jnp.where(row_sum == 0, 0, row_max), row_sum], 3).swapaxes(2, 3)
        parts = [out := acc * scoring.boosted(reciprocal(totals[-1]))]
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


class Pulled(NamedTuple):
    """A tile, on the way back."""

    p: Float[Array, "b h q k"]
    d_logits: Float[Array, "b h q k"]
    slope: Float[Array, "b h q k"] | None  # of a score_mod that bends
    d_terms: list[Array]  # of its learnt terms

    @classmethod
    def of(cls, tile: Scored, inputs: Inputs, stats: RowStats, scoring: Scoring) -> "Pulled":
        p = scoring.exp(tile.logits - stats.row_max) * stats.inv_sum
        dp = _matmul("qe ke qk", stats.d_out, tile.v, inputs, scoring)
        d_logits = p * (tile.dropped(scoring.boosted(dp)) - stats.delta)
        if not scoring.mod:
            return cls(p, d_logits, None, [])
        mod, at = tile.formulas["score_mod"], (tile.key, tile.unmodified, p)
        return cls(p, d_logits, mod.slope(*at), mod.gradients(*at, d_logits))


def _add_to_term(total: Array, part: Array, side: Side, queries: Piece, keys: Piece) -> Array:
    """`part` has a tile's four axes, and then the term's own."""
    sizes = (
        *total.shape[:2],
        *(part.shape[n] if side == x else 1 for n, x in ((2, "query"), (3, "key"))),
    )
    part = part.sum([axis for axis, n in enumerate(sizes) if n == 1], keepdims=True)
    part = part.reshape(*total.shape[:2], -1, total.shape[3])
    return _add(total, part, (keys if side == "key" else queries).start, 0)


def backward(
    inputs: Inputs, saved: Saved, scoring: Scoring, is_partial: bool
) -> tuple[Float[Array, "b _ _ _"], ...]:
    """dQ, dK and dV, and then the gradients of any learnt terms.

    If these are only some of the keys, dQ cannot be centred yet. It then stays unrounded, and
    `centring`'s mean keys and sums come after dV.
    """
    lead, count = inputs.q.shape[:2], 2 + centring.count_unrounded(scoring)
    sides = [term.side for term in inputs.learnt]
    matmul = functools.partial(_matmul, inputs=inputs, scoring=scoring)

    def row(queries: Piece, over_keys: Callable[..., Any], totals: tuple[Any, ...]) -> Any:
        stats = RowStats.of(queries, inputs, saved, scoring)

        def add_error(keys: Piece, total: Array) -> Array:
            tile = _score(inputs, scoring, queries, keys)
            return total + Pulled.of(tile, inputs, stats, scoring).d_logits.sum(3, keepdims=True)

        if sides and scoring.mod == "bends":  # a learnt factor would magnify D's error
            stats = stats._replace(delta=stats.delta + over_keys(add_error, -stats.d_lse))

        def add(keys: Piece, state: tuple[Any, ...]) -> tuple[Any, ...]:
            dq, dk, dv, d_terms, mean_key, *sums = state
            q, k, _, products, *_ = tile = _score(inputs, scoring, queries, keys)
            p, d_logits, slope, parts = Pulled.of(tile, inputs, stats, scoring)
            weights, ds, unrounded = centring.through_curve(p, d_logits, products, slope, scoring)
            weights, ds = (_rounded(x, inputs, scoring) for x in (weights, ds))
            terms = weights, ds, *unrounded
            return (
                dq + matmul("qk kd qd", ds, k),
                _add(dk, matmul("qk qd kd", ds, q) * scoring.scale, keys.start, 0),
                _add(
                    dv,
                    scoring.boosted(matmul("qk qe ke", tile.dropped(p), stats.d_out)),
                    keys.start,
                    0,
                ),
                [_add_to_term(*x, queries, keys) for x in zip(d_terms, parts, sides, strict=True)],
                mean_key + matmul("qk kd qd", weights, k),
                *(x + term.sum(axis=3, keepdims=True) for x, term in zip(sums, terms, strict=True)),
            )

        all_dq, dk, dv, d_terms, *partials = totals
        column, rows = (_zeros(inputs, *lead, queries.size, n) for n in (1, inputs.q.shape[3]))
        state = rows, dk, dv, d_terms, rows, *[column] * count
        dq, dk, dv, d_terms, mean_key, *sums = over_keys(add, state)
        if is_partial:
            mean_keys, all_sums = partials
            partials = [
                _add(mean_keys, mean_key, queries.start, 0),
                _add(all_sums, jnp.concatenate(sums, axis=3).swapaxes(2, 3), 0, queries.start),
            ]
        else:
            dq -= centring.excess(sums, stats.d_lse, scoring) * mean_key
        dq = (dq * scoring.scale).astype(all_dq.dtype)
        return _add(all_dq, dq, queries.start, 0), dk, dv, d_terms, *partials

    dq, dk, dv = (_zeros(inputs, *x.shape) for x in (inputs.q, inputs.k, inputs.v))
    d_terms = [_zeros(inputs, *shape) for shape in inputs.learnt_shapes]
    totals: tuple[Any, ...]
    if is_partial:
        totals = dq, dk, dv, d_terms, dq, _zeros(inputs, *lead, count, inputs.q.shape[2])
    else:
        totals = dq.astype(inputs.q.dtype), dk, dv, d_terms
    dq, dk, dv, d_terms, *partials = _sweep(inputs, row, totals)
    return dq, dk.astype(inputs.k.dtype), dv.astype(inputs.v.dtype), *d_terms, *partials


def bias_gradient(inputs: Inputs, saved: Saved, scoring: Scoring) -> Float[Array, "#b #h #q #k"]:
    assert inputs.bias is not None
    shared = tuple(axis for axis, n in enumerate(inputs.bias.shape) if n == 1)

    def row(queries: Piece, over_keys: Callable[..., Any], total: Array) -> Array:
        stats = RowStats.of(queries, inputs, saved, scoring)

        def add(keys: Piece, total: Array) -> Array:
            tile = _score(inputs, scoring, queries, keys)
            _, d_logits, slope, _ = Pulled.of(tile, inputs, stats, scoring)
            d_bias = d_logits if slope is None else d_logits * slope
            return _add(total, d_bias.sum(shared, keepdims=True), queries.start, keys.start)

        return over_keys(add, total)

    return _sweep(inputs, row, _zeros(inputs, *inputs.bias.shape)).astype(inputs.bias.dtype)
