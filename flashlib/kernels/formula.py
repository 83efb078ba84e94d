"""A function of one query and one key, in the form that a tile of scores can run.

Whatever depends on only the query, or only the key, has been worked out for every token beforehand.
Those arrays are its terms, and what is left to do for each pair is its program.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

SCORE, KEY, FIRST_TERM = range(3)  # the numbers of a program's first values; its results follow
Scores = Float[Array, "..."]
Side = Literal["query", "key", "neither"]


class Constant(NamedTuple):
    number: Any
    dtype: np.dtype

    @property
    def array(self) -> Shaped[np.ndarray, ""]:
        return np.asarray(self.number, self.dtype)


class Op(NamedTuple):
    name: str
    function: Callable[..., Sequence[Any]]
    inputs: tuple[int | Constant, ...]
    outputs: tuple[int, ...]


class Term(NamedTuple):
    number: int
    side: Side
    shape: tuple[int, ...]  # for one token


class Program(NamedTuple):
    """Equal functions have equal programs, so that a new lambda compiles nothing anew."""

    ops: tuple[Op, ...]
    terms: tuple[Term, ...]
    result: int | Constant
    obstacle: str | None  # what it does that a kernel cannot. With none, it is elementwise
    only_adds: bool  # whether its result is the score plus something that ignores the score

    def run(self, step: Callable[..., Sequence[Any]], score: Any, key: Any, *terms: Any) -> Any:
        """`step(op, *inputs)` gives an operation's results. A Constant reaches it as it is."""
        values = {SCORE: score, KEY: key}
        values.update(zip((term.number for term in self.terms), terms, strict=True))
        for op in self.ops:
            inputs = (x if isinstance(x, Constant) else values[x] for x in op.inputs)
            values.update(zip(op.outputs, step(op, *inputs), strict=True))
        return self.result if isinstance(self.result, Constant) else values[self.result]

    def over_pairs(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Call a function of one pair on arrays whose first four axes broadcast together."""
        return fn(*args) if self.obstacle is None else broadcasting(fn, 4)(*args)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Formula:
    """A term is stored as (#batch, #heads, #tokens, numbers). In a tile, it broadcasts to that."""

    program: Program = dataclasses.field(metadata={"static": True})
    terms: tuple[Array, ...]
    learnt: tuple[int, ...] = dataclasses.field(default=(), metadata={"static": True})

    def with_terms(self, terms: Any) -> "Formula":
        return dataclasses.replace(self, terms=tuple(terms))

    def on_tile(self, of_queries: Callable[..., Array], of_keys: Callable[..., Array]) -> "Formula":
        """Each function takes some tokens from a term's third axis."""

        def part(x: Array, term: Term) -> Array:
            x = {"query": of_queries, "key": of_keys, "neither": lambda x: x}[term.side](x)
            tokens = (1, x.shape[2]) if term.side == "key" else (x.shape[2], 1)
            return x.reshape(*x.shape[:2], *tokens, *term.shape)

        return self.with_terms(map(part, self.terms, self.program.terms))

    def __call__(self, key: Int[Array, "..."], score: Scores | None = None) -> Array:
        """Its value on the tile to which its terms have been cut."""
        run = functools.partial(self.program.run, apply)
        result = self.program.over_pairs(lambda *x: as_array(run(*x)), score, key, *self.terms)
        like = key if score is None else score
        return spread(result, jnp.broadcast_shapes(result.shape, like.shape))

    def slope(self, key: Int[Array, "..."], score: Scores, p: Scores) -> Scores | None:
        """Its derivative by the score, unless that is 1. Where p is 0, it might be infinite."""
        if self.program.only_adds:
            return None
        _, slope = jax.jvp(lambda x: self(key, x), (score,), (jnp.ones_like(score),))
        return jnp.where(p > 0, slope, 0.0)

    def gradients(
        self, key: Int[Array, "..."], score: Scores, p: Scores, d_result: Scores
    ) -> list[Array]:
        """Of the learnt terms. If it is elementwise, each pair has its share, to be added up."""

        def of_learnt(*learnt: Array) -> Array:
            terms = dict(enumerate(self.terms)) | dict(zip(self.learnt, learnt, strict=True))
            return self.with_terms(terms.values())(key, score)

        if not (learnt := [self.terms[n] for n in self.learnt]):
            return []
        if self.program.obstacle:
            return list(jax.vjp(of_learnt, *learnt)[1](d_result))
        _, pull_back = jax.vjp(of_learnt, *(jnp.broadcast_to(x, score.shape) for x in learnt))
        return [jnp.where(p > 0, x, 0.0) for x in pull_back(d_result)]


def spread(x: Any, shape: tuple[int, ...]) -> Array:
    """Mosaic cannot broadcast a boolean, so it goes as a number."""
    if x.dtype == bool and x.shape != shape:
        return jnp.broadcast_to(x.astype(np.int32), shape) != 0
    return jnp.broadcast_to(x, shape)


def as_array(x: Any) -> Any:
    return x.array if isinstance(x, Constant) else x


def apply(op: Op, *inputs: Any) -> Sequence[Array]:
    return op.function(*map(as_array, inputs))


def broadcasting(fn: Callable[..., Any], axes: int) -> Callable[..., Any]:
    """Map `fn` over its arguments' first axes. One of size 1 is shared, and not copied."""

    def mapped(*args: Any) -> Any:
        inner = broadcasting(fn, axes - 1)
        in_axes = jax.tree.map(lambda x: None if x.shape[0] == 1 else 0, args)
        args = jax.tree.map(lambda x: x.reshape(x.shape[1:]) if x.shape[0] == 1 else x, args)
        if jax.tree.leaves(in_axes):
            return jax.vmap(inner, in_axes)(*args)
        return jax.tree.map(lambda x: jnp.expand_dims(x, 0), inner(*args))

    return mapped if axes else fn
