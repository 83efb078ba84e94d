"""What one step of a kernel's grid holds in VMEM, and how it scores a tile from that.

Scores are transposed, (keys, queries). With the queries on the lanes, a maximum or a sum over keys
needs no shuffle across lanes, and one number a query is a dense row.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jaxtyping import Array, Bool, Float, Int, Shaped

from flashlib.kernels import blocks
from flashlib.kernels.blocks import Matrix, Ref, Tokens, is_column, pair_arrays
from flashlib.kernels.dtypes import to_bfloat16
from flashlib.kernels.formula import Formula, Side
from flashlib.kernels.plan import LANES, SUBLANES, Plan
from flashlib.kernels.scoring import Inputs, Scoring
from flashlib.kernels.tiles import Tile
from flashlib.kernels.visibility import Index, Mask

INT8_MAX = 127


class Scored(NamedTuple):
    keys: pl.Slice
    queries: pl.Slice
    k: Matrix
    v: Matrix
    products: Float[Array, "k q"]
    logits: Float[Array, "k q"]  # -inf where hidden
    # Where there are formulas: those, cut to the tile, and what they are given.
    formulas: dict[str, Formula]
    key: Any = None  # the position of each score's key
    unmodified: Any = None  # the logits before a score_mod

    def kept(self) -> Bool[Array, "k q"] | None:
        """The weights that dropout leaves."""
        return self.formulas["kept"](self.key) if "kept" in self.formulas else None


@dataclasses.dataclass(frozen=True)
class Step:
    inputs: Inputs  # for their shapes alone
    scoring: Scoring
    plan: Plan
    table: dict[str, Ref]
    refs: dict[str, Ref]
    batch: Index
    block: Index
    chunk: Index
    interpret: bool

    @functools.cached_property
    def mask(self) -> Mask:
        return blocks.of_sequence(self.inputs, self.table, self.batch)

    @property
    def real_queries(self) -> Index:
        """How many queries, from the block's first on, are no padding."""
        return self.mask.query_limit - self.block * self.plan.query_block

    @property
    def _has_bounds(self) -> bool:
        """Whether anything but a `mask_mod` can hide a score."""
        mask, plan = self.inputs.mask, self.plan
        is_ragged = mask.queries % plan.query_block or mask.keys % plan.key_block
        is_alone = mask.formula and mask.is_fixed and not pair_arrays(self.inputs)
        return bool(is_ragged or mask.has_band or not is_alone)

    def tokens(self, ref: Ref, axes: str) -> Tokens:
        return Tokens.of(ref, axes, (self.inputs.q if "d" in axes else self.inputs.v).shape[3])

    def matmul(self, a: Matrix, b: Matrix, axes: str) -> Float[Array, "rows columns"]:
        return blocks.matmul(a, b, axes, self.scoring)

    def rounded(self, x: Float[Array, "m n"]) -> Float[Array, "m n"]:
        """`dtypes.as_multiplied` for a kernel. The result may be in bfloat16."""
        if self.interpret:
            return to_bfloat16(x) if self.inputs.q.dtype == jnp.bfloat16 else x
        is_one_pass = self.scoring.precision == jax.lax.Precision.DEFAULT
        return x.astype(jnp.bfloat16) if is_one_pass else x

    def sum_and_weigh(
        self, x: Matrix, weights: Float[Array, "k q"], kept: Float[Array, "k q"] | None = None
    ) -> Float[Array, "rows q"]:
        """Rows that add up to the sum of the `rounded` weights, above their product with x.

        With dropout, the product is of those that are `kept`.
        """
        axes = x.axes.replace("k", "")
        operand = Matrix((weights if kept is None else kept).astype(x.values.dtype), "kq")
        if not self.plan.sums_on_the_mxu:
            sums = sublane_sums(weights.astype(jnp.float32))
            return jnp.concatenate([sums, self.matmul(x, operand, f"{axes}q")])
        # The rows share out the keys: in one long sum, a weight of 1 would swallow tiny ones.
        shape = self.plan.sum_rows, len(weights)
        row, key = (jax.lax.broadcasted_iota(jnp.int32, shape, axis) for axis in range(2))
        ones = (row == key & (shape[0] - 1)).astype(jnp.float32).astype(x.values.dtype)
        taller = Matrix(jnp.concatenate([ones, x.as_(f"{axes}k")]), f"{axes}k")
        return self.matmul(taller, operand, f"{axes}q")

    def sum_and_product(self, ref: Ref) -> tuple[Float[Array, "1 q"], Float[Array, "dim q"]]:
        """From a total of what `sum_and_weigh` gives."""
        return ref[: self.plan.sum_rows].sum(axis=0, keepdims=True), ref[self.plan.sum_rows :]

    def score(
        self, q: Tokens, tile: Tile, block_start: Index | int, first_query: Any = 0
    ) -> Scored:
        """The tile counts its keys from `block_start`, and its queries from `first_query`."""
        mask, plan, first_key = self.mask, self.plan, block_start + tile.keys.start
        keys = pl.ds(pl.multiple_of(first_key - self.chunk * plan.key_chunk, LANES), len(tile.keys))
        first_query += tile.queries.start
        start = first_query if isinstance(first_query, int) else pl.multiple_of(first_query, LANES)
        queries = pl.ds(start, len(tile.queries))
        is_masked = tile.masked or "bias" in self.refs or "array" in self.refs
        is_padded = is_masked and (mask.has_unseen_keys or mask.keys % plan.key_block)
        seen = jax.tree.map(lambda key: key - first_key, mask.seen_keys()) if is_padded else ()
        k = self.tokens(self.refs["k"], "kd").read(keys, *seen)
        v = self.tokens(self.refs["v"], "ke").read(keys, *seen)
        if tile.masked and "may_be_seen" in self.refs:
            k, v = _only_seen(self.refs["may_be_seen"][:, keys], k, v)
        products = blocks.with_factor(self.matmul(k, q.read(queries), "kq"), self.table, self.batch)
        formulas = {
            name: self._on_tile(name, formula, keys, queries)
            for name, formula in self.inputs.formulas.items()
            if tile.masked or name != "mask_mod"
        }
        if not (is_masked or formulas):
            return Scored(keys, queries, k, v, products, self.scoring.logits(products, None), {})

        pairs: dict[str, Any] = {
            name: _tile_of(self.refs[name], x.shape, keys, queries)
            for name, x in pair_arrays(self.inputs).items()
            if is_masked
        }
        logits = plain = self.scoring.logits(products, pairs.pop("bias", None))
        key = first_key + jax.lax.broadcasted_iota(jnp.int32, products.shape, 0)
        if "score_mod" in formulas:
            logits = formulas["score_mod"](key, plain)
        if is_masked and not self._has_bounds:
            logits = jnp.where(formulas["mask_mod"](key), logits, -jnp.inf)
        elif is_masked:
            query = jax.lax.broadcasted_iota(jnp.int32, (1, len(tile.queries)), 1)
            query += self.block * plan.query_block + first_query
            mask = dataclasses.replace(mask, formula=formulas.get("mask_mod"), **pairs)
            logits = jnp.where(mask.visible(query, key), logits, -jnp.inf)
        return Scored(keys, queries, k, v, products, logits, formulas, key, plain)

    def _on_tile(self, name: str, formula: Formula, keys: pl.Slice, queries: pl.Slice) -> Formula:
        def part(x: Array, number: int, side: Side) -> Array:
            ref, shape = self.refs[f"{name} {number}"], (keys.size, queries.size)
            tile = _of_keys(ref[:, keys], queries.size) if side == "key" else ref[:, queries]
            return jnp.broadcast_to(tile, shape) != 0 if x.dtype == bool else tile

        pairs = zip(formula.terms, formula.program.terms, strict=True)
        return formula.with_terms(part(x, term.number, term.side) for x, term in pairs)


def dropped(x: Float[Array, "k q"], kept: Bool[Array, "k q"] | None) -> Float[Array, "k q"]:
    return x if kept is None else jnp.where(kept, x, 0.0)


def sum_and_weigh_roughly(k: Matrix, raw: Float[Array, "k q"]) -> Float[Array, "rows q"]:
    """`sum_and_weigh` in int8, at twice the rate, for weights of which a query's largest is 1.

    A mean key has only to be near the keys that have the weight. All of these must be visible, or
    a hidden one could set the scale.
    """
    keys = k.as_("dk").astype(jnp.float32)
    unit = jnp.maximum(jnp.abs(keys).max(axis=1, keepdims=True), 1e-30) / INT8_MAX
    whole = [x.astype(jnp.int32) for x in (jnp.round(keys / unit), raw * INT8_MAX)]
    product = jnp.dot(*(x.astype(jnp.int8) for x in whole), preferred_element_type=jnp.int32)
    rows = sublane_sums(whole[1]).astype(jnp.float32), product.astype(jnp.float32) * unit
    return jnp.concatenate(rows) * (1 / INT8_MAX)


def sublane_sums(x: Float[Array, "k q"]) -> Float[Array, "8 q"]:
    """A sum over the keys for each sublane, to be added together once, at the end."""
    return x.reshape(-1, SUBLANES, x.shape[1]).sum(axis=0, dtype=x.dtype)


def _tile_of(ref: Ref, shape: tuple[int, ...], keys: pl.Slice, queries: pl.Slice) -> Array:
    """Part of an array that broadcasts to the scores, turned to (keys, queries)."""
    wide = jnp.float32 if jnp.issubdtype(ref.dtype, jnp.floating) else jnp.int32
    if is_column(shape):
        return ref[:, queries].astype(wide)
    if shape[2] > 1:
        return ref[queries, keys].astype(wide).T
    return _of_keys(ref[:, keys].astype(wide), queries.size)


def _of_keys(row: Shaped[Array, "1 k"], width: Any) -> Shaped[Array, "k width"]:
    column = jnp.broadcast_to(row, (LANES, row.shape[1])).T
    return jnp.tile(column, (1, width // LANES))


def _only_seen(seen: Int[Array, "1 k"], *tokens: Matrix) -> Iterator[Matrix]:
    """A key that no query sees may hold NaN, which a weight of zero would not hide."""
    column = functools.cache(functools.partial(_of_keys, seen))
    for values, axes in tokens:
        flags = column(values.shape[1]) if axes[0] == "k" else jnp.broadcast_to(seen, values.shape)
        yield Matrix(
            jnp.where(flags != 0, values.astype(jnp.float32), 0.0).astype(values.dtype), axes
        )
