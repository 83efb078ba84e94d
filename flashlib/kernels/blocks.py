"""How the arrays reach a kernel: their layout, and the block of each at every step."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jaxtyping import Array, Float, Real

from flashlib.kernels.formula import Side
from flashlib.kernels.lists import Work, cell_lists
from flashlib.kernels.plan import LANES, Plan
from flashlib.kernels.scoring import Inputs, Scoring
from flashlib.kernels.visibility import Bound, Index, Mask, Span

Ref = Any  # Pallas has no public type for its references that mypy can index
Location = tuple[Index, Index, Index, Index]  # a sequence, a head, a block and a chunk
ZERO = np.int32(0)  # a plain 0 would have 64 bits under jax_enable_x64, which a TPU refuses
NUMBERS_IN_A_SPAN = len(Span._fields)
SCALARS = ("lowest", "highest", "query_lengths", "key_lengths")


def is_on_lanes(width: int) -> bool:
    """A head that would leave lanes empty is stored (dim, tokens). XLA does the same, in HBM."""
    return width % LANES != 0


def layout(tokens: Any, features: Any, width: int) -> tuple[Any, Any]:
    return (features, tokens) if is_on_lanes(width) else (tokens, features)


def flipped(x: Float[Array, "b h m n"], width: int) -> Float[Array, "b h n m"]:
    """Into the layout that the kernels take, or back out of it."""
    return x.swapaxes(2, 3) if is_on_lanes(width) else x


class Matrix(NamedTuple):
    """With a letter for each axis, so that a product can be written once for either layout."""

    values: Float[Array, "rows columns"]
    axes: str

    def as_(self, axes: str) -> Float[Array, "rows columns"]:
        return self.values if axes == self.axes else self.values.T


def matmul(a: Matrix, b: Matrix, axes: str, scoring: Scoring) -> Float[Array, "rows columns"]:
    """The product with these axes: a sum over the letter that they leave out."""
    a, b = (a, b) if axes[0] in a.axes else (b, a)
    (summed,) = set(a.axes) - set(axes)
    sums = ((a.axes.index(summed),), (b.axes.index(summed),)), ((), ())
    return jax.lax.dot_general(a.values, b.values, sums, scoring.precision, jnp.float32)


class Tokens(NamedTuple):
    """A block of tokens in VMEM."""

    ref: Ref
    axes: str  # one of q and k, which count tokens, and one of d and e

    @classmethod
    def of(cls, ref: Ref, axes: str, width: int) -> "Tokens":
        return cls(ref, "".join(layout(axes[0], axes[1], width)))

    @property
    def token_axis(self) -> int:
        return 0 if self.axes[0] in "qk" else 1

    def at(self, tokens: Any) -> tuple[Any, Any]:
        return (tokens, slice(None)) if self.token_axis == 0 else (slice(None), tokens)

    def read(self, tokens: Any = slice(None), start: Bound = None, stop: Bound = None) -> Matrix:
        """Outside those bounds there may be anything, even NaN, so that becomes zeros."""
        x = self.ref[self.at(tokens)]
        if stop is not None:
            position = jax.lax.broadcasted_iota(jnp.int32, x.shape, self.token_axis)
            is_real = position < stop if start is None else (start <= position) & (position < stop)
            x = jnp.where(is_real, x.astype(jnp.float32), 0.0).astype(x.dtype)
        return Matrix(x, self.axes)

    def write(self, x: Matrix) -> None:
        self.ref[...] = x.as_(self.axes).astype(self.ref.dtype)


def result(like: Array, shape: tuple[int, ...], dtype: Any = None) -> jax.ShapeDtypeStruct:
    """Under shard_map, a kernel must say over which axes its results vary."""
    varies = jax.typeof(like).manual_axis_type
    return jax.ShapeDtypeStruct(shape, dtype or like.dtype, manual_axis_type=varies)


def tables(inputs: Inputs, plan: Plan) -> dict[str, Real[Array, "n"]]:
    """What the scalar unit needs before the grid starts. Flat, since SMEM pads a second axis."""
    found = {name: getattr(inputs.mask, name) for name in SCALARS} | {"factor": inputs.factor}
    if inputs.mask.formula is None:
        found["spans"] = jnp.stack(inputs.mask.spans(plan.query_block), axis=-1)
    return {name: x.ravel() for name, x in found.items() if x is not None}


def _entry(ref: Ref, batch: Index) -> Real[Array, ""]:
    return ref[batch if ref.shape[0] > 1 else 0]


def with_factor(
    products: Float[Array, "rows columns"], table: dict[str, Ref], batch: Index
) -> Float[Array, "rows columns"]:
    return products * _entry(table["factor"], batch) if "factor" in table else products


def of_sequence(inputs: Inputs, table: dict[str, Ref], batch: Index) -> Mask:
    """The mask, with one sequence's scalars."""
    scalars: dict[str, Any] = {n: _entry(table[n], batch) for n in SCALARS if n in table}
    return dataclasses.replace(inputs.mask, **scalars)


def row_of(shape: tuple[int, ...], batch: Index, head: Index) -> Index:
    """Where a sequence's and a head's entries start, in a table that had this shape."""
    batches, heads, entries = shape
    row = (batch if batches > 1 else ZERO) * heads + (head if heads > 1 else ZERO)
    return row * entries


def span_of(table: dict[str, Ref], batch: Index, block: Index, blocks: int) -> Span:
    spans = table["spans"]
    serves_every_sequence = spans.shape[0] == NUMBERS_IN_A_SPAN * blocks
    row = block if serves_every_sequence else batch * blocks + block
    return Span(*(spans[NUMBERS_IN_A_SPAN * row + i] for i in range(NUMBERS_IN_A_SPAN)))


@dataclasses.dataclass(frozen=True)
class Specs:
    """`locate` turns a step of the grid, and the tables, into a Location."""

    plan: Plan
    group: int
    locate: Callable[..., Location]

    def _spec(
        self, shape: tuple[int, ...], pick: Callable[..., tuple], group: int = 1
    ) -> pl.BlockSpec:
        heads = max(self.plan.heads // group, 1) if self.plan.heads > 1 else None
        return pl.BlockSpec((None, heads, *shape), lambda *step: pick(*self.locate(*step)))

    def queries(self, width: int) -> pl.BlockSpec:
        shape = layout(self.plan.query_block, width, width)
        return self._spec(shape, lambda b, h, i, _: (b, h, *layout(i, ZERO, width)))

    def rows(self, count: int) -> pl.BlockSpec:
        return self._spec((count, self.plan.query_block), lambda b, h, i, _: (b, h, ZERO, i))

    def key_rows(self) -> pl.BlockSpec:
        return self._spec((1, self.plan.key_chunk), lambda b, h, _, j: (b, h, ZERO, j))

    def keys(self, width: int) -> pl.BlockSpec:
        def pick(b: Index, h: Index, _: Index, j: Index) -> tuple:
            steps_a_head = jnp.int32(max(self.group // self.plan.heads, 1))
            return b, jax.lax.div(h, steps_a_head), *layout(j, ZERO, width)

        return self._spec(layout(self.plan.key_chunk, width, width), pick, self.group)

    def pairs(self, x: Array, keys: int) -> tuple[Array, pl.BlockSpec]:
        """For an array that broadcasts to the scores. A column for the queries goes as a row."""
        x = x.astype(jnp.int8) if x.dtype == bool else x  # Pallas would widen it to 32 bits
        shape = x.shape

        def pick(*position: Index) -> tuple:
            b, h, i, j = (p if n > 1 else ZERO for p, n in zip(position, shape, strict=True))
            return (b, h, j, i) if is_column(shape) else (b, h, i, j)

        if is_column(shape):
            return x.swapaxes(2, 3), self._spec((1, self.plan.query_block), pick)
        if shape[3] == 1:  # one number for all the scores: a block cannot broadcast it
            x = jnp.broadcast_to(x, (*shape[:3], keys))
        rows = self.plan.query_block if shape[2] > 1 else 1
        return x, self._spec((rows, self.plan.key_chunk), pick)

    def term(self, x: Array, side: Side) -> tuple[Array, pl.BlockSpec]:
        """As a row, padded so that the tokens past the end have numbers as good as any."""
        size = self.plan.key_chunk if side == "key" else self.plan.query_block
        x = x.swapaxes(2, 3).astype(jnp.float32 if x.dtype.kind == "f" else jnp.int32)
        x = jnp.pad(x, ((0, 0), (0, 0), (0, 0), (0, -x.shape[3] % size)), "edge")

        def pick(b: Index, h: Index, i: Index, j: Index) -> tuple:
            position = b, h, ZERO, j if side == "key" else i
            counts = *x.shape[:3], x.shape[3] // size
            return tuple(p if n > 1 else ZERO for p, n in zip(position, counts, strict=True))

        return x, self._spec((1, size), pick)

    def cells(self, x: Array) -> tuple[Array, pl.BlockSpec]:
        """Each step fetches its own list, so no length and no number of heads can fill SMEM."""

        def pick(*step: Any) -> tuple:
            position = zip(self.locate(*step), x.shape, strict=False)
            return *(p if n > 1 else ZERO for p, n in position), ZERO, ZERO

        return x, pl.BlockSpec((*[None] * 4, *x.shape[4:]), pick, memory_space=pltpu.SMEM)

    def inputs(self, inputs: Inputs, work: Work | None) -> tuple[dict[str, Any], dict[str, Any]]:
        q, k, v = inputs.q, inputs.k, inputs.v
        both = {
            name: (flipped(x, x.shape[3]), spec(x.shape[3]))
            for name, x, spec in (("q", q, self.queries), ("k", k, self.keys), ("v", v, self.keys))
        }
        both |= {name: self.pairs(x, k.shape[2]) for name, x in pair_arrays(inputs).items()}
        for name, formula in inputs.formulas.items():
            for x, term in zip(formula.terms, formula.program.terms, strict=True):
                both[f"{name} {term.number}"] = self.term(x, term.side)
        if (seen := inputs.mask.may_be_seen) is not None:
            both["may_be_seen"] = self.term(seen.swapaxes(2, 3), "key")
        if work is not None:
            both["cells"] = self.cells(cell_lists(work))
        return {n: x for n, (x, _) in both.items()}, {n: spec for n, (_, spec) in both.items()}


def pair_arrays(inputs: Inputs) -> dict[str, Array]:
    names = ("array", "query_segments", "key_segments")
    found = {"bias": inputs.bias} | {name: getattr(inputs.mask, name) for name in names}
    return {name: x for name, x in found.items() if x is not None}


def is_column(shape: tuple[int, ...]) -> bool:
    return shape[2] > 1 and shape[3] == 1
