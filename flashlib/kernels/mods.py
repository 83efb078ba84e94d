"""Checks a `score_mod`, a `mask_mod` and dropout, and makes a Formula of each."""

import contextvars
import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr
from jaxtyping import Array, Int

from flashlib.kernels import sparsity
from flashlib.kernels.formula import Formula
from flashlib.kernels.splitting import split
from flashlib.kernels.trace_time import at_trace_time
from flashlib.kernels.visibility import Known, Mask

INDICES = "b, h, q_idx, kv_idx"
BRANCHES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.TracerArrayConversionError,
)


_STOPS = contextvars.ContextVar[tuple[tuple[Array, Any], ...]]("stops", default=())


def stop_of(index: Array) -> int:
    """The length that an array needs for an index that a formula was given; 0 if not known."""
    return next((n for x, n in _STOPS.get() if x is index and isinstance(n, int)), 0)


class Pairs(NamedTuple):
    """All the queries and keys of a call."""

    shape: tuple[int, ...]  # batch, heads, queries and keys
    offset: int | Int[Array, "*b"]
    dtype: Any  # of a score

    def positions(self) -> Int[Array, "#b 1 q"]:
        first = jnp.asarray(self.offset, jnp.int32).reshape(-1, 1, 1)
        return first + jnp.arange(self.shape[2], dtype=jnp.int32)[None, None]

    def trace(self, fn: Callable[..., Any]) -> ClosedJaxpr:
        """`fn` takes a score and the four indices."""
        index = jax.ShapeDtypeStruct((), jnp.int32)

        def noting_ranges(score: Array, *indices: Array) -> Any:
            batch, heads, queries, keys = self.shape
            stop = queries + self.offset if isinstance(self.offset, int) else None
            token = _STOPS.set(tuple(zip(indices, (batch, heads, stop, keys), strict=True)))
            try:
                return fn(score, *indices)
            finally:
                _STOPS.reset(token)

        jaxpr = jax.make_jaxpr(noting_ranges)(jax.ShapeDtypeStruct((), self.dtype), *[index] * 4)
        if jaxpr.effects:
            raise TypeError(
                "a score_mod or a mask_mod prints, calls back or uses a ref, which a tile cannot; "
                "drop that, and to see its values, call it yourself on some indices"
            )
        return jaxpr

    def split(self, jaxpr: ClosedJaxpr) -> Formula:
        batch, heads, _, keys = self.shape
        return split(jaxpr, batch, heads, self.positions(), keys)


def score_formula(score_mod: Any, pairs: Pairs) -> Formula | None:
    if score_mod is None:
        return None

    def checked(*args: Array) -> Array:
        score = _call("score_mod", score_mod, f"score, {INDICES}", args)
        if not jnp.isdtype(score.dtype, ("real floating", "integral")):
            cure = "pass it as mask_mod" if score.dtype == bool else "return a real number"
            raise TypeError(f"score_mod returned a {score.dtype}, and not a score; {cure}")
        return score.astype(pairs.dtype)

    jaxpr = pairs.trace(checked)
    return None if 0 in pairs.shape else pairs.split(jaxpr)


def with_formula(mask: Mask, mask_mod: Any, pairs: Pairs) -> Mask:
    """The mask, less what `mask_mod` hides."""
    if mask_mod is None:
        return mask

    def checked(_: Array, *indices: Array) -> Array:
        seen = _call("mask_mod", mask_mod, INDICES, indices)
        if seen.dtype != bool:
            raise TypeError(
                f"mask_mod returned a {seen.dtype}; return True where the query sees the key, "
                "such as q_idx >= kv_idx"
            )
        return seen

    jaxpr = pairs.trace(checked)
    if 0 in pairs.shape:
        return mask
    mask = dataclasses.replace(mask, formula=jax.lax.stop_gradient(pairs.split(jaxpr)))
    if any(map(jax.export.is_symbolic_dim, pairs.shape[2:])):
        return mask
    if not _is_static(jaxpr, pairs):
        grains, keys = sparsity.bounded(mask)
        return dataclasses.replace(mask, grains=grains, may_be_seen=keys)
    with at_trace_time():
        formula = pairs.split(pairs.trace(lambda *args: checked(*args)))  # anew, on no mesh
        static = Mask(mask.queries, mask.keys, mask.band, formula=formula)
        grains, keys = jax.device_get(sparsity.bounded(static))
        grains = sparsity.exact(static, grains)
    mask = dataclasses.replace(mask, may_be_seen=None if keys.all() else jnp.asarray(keys))
    if mask.is_fixed:
        return dataclasses.replace(mask, grains=jnp.asarray(grains), known=Known.of(grains))
    return dataclasses.replace(mask, grains=jnp.minimum(grains, sparsity.of_spans(mask)))


def _is_static(jaxpr: ClosedJaxpr, pairs: Pairs) -> bool:
    """Outside jit, it counts as traced, or each new array that it held would compile anew."""
    is_traced = any(isinstance(x, jax.core.Tracer) for x in (*jaxpr.consts, pairs.offset))
    is_under_jit = isinstance(jnp.zeros(()) + 0, jax.core.Tracer)
    is_symbolic = any(map(jax.export.is_symbolic_dim, pairs.shape))
    return is_under_jit and not (is_traced or is_symbolic)


def _call(name: str, fn: Any, names: str, args: tuple[Array, ...]) -> Array:
    if not callable(fn):
        raise TypeError(
            f"{name} is a {type(fn).__name__}; pass a function of ({names}), and any array as "
            f"{'bias' if name == 'score_mod' else 'mask'}"
        )
    try:
        inspect.signature(fn).bind(*args)
    except TypeError as error:
        takes = ", ".join(inspect.signature(fn).parameters)
        raise TypeError(f"{name} takes ({takes}); pass a function of ({names})") from error
    try:
        result = fn(*args)
    except BRANCHES as error:
        raise TypeError(
            f"{name} asks Python for the value of an index or a score, but it is traced once for "
            "them all; use jnp.where for `if`, & | ~ for `and`, `or`, `not` and `a < b < c`, jnp's "
            "functions for math's and NumPy's, and jnp.asarray on a list or a NumPy array that "
            "you index"
        ) from error
    if not isinstance(result, int | float) and getattr(result, "shape", None) != ():
        what = f"shape {result.shape}" if hasattr(result, "shape") else f"{result!r:.60}"
        raise TypeError(f"{name} returned {what}; return one number, for one query and one key")
    return jnp.asarray(result)


def dropout_formula(rate: float, key: Any, is_shared: bool, pairs: Pairs) -> Formula | None:
    """Which weights are kept. It depends on the key and the four indices alone.

    Each query and each key draws an odd 32-bit number, and a pair's is their product. That is
    multiply-shift hashing, whose high bits are the ones that count, for one multiplication a pair.
    """
    if rate == 0 or 0 in pairs.shape:
        return None
    seed = jax.random.bits(key, (2,), jnp.uint32)
    least = min(round(rate * 2**32), 2**32 - 1) - 2**31

    def is_kept(_: Array, b: Array, h: Array, q_idx: Array, kv_idx: Array) -> Array:
        head = jax.random.wrap_key_data(seed, impl="threefry2x32")
        head = head if is_shared else jax.random.fold_in(jax.random.fold_in(head, h), b)
        words = (jax.random.key_data(jax.random.fold_in(head, n)) for n in (q_idx, kv_idx))
        of_query, of_key = (x[n].astype(jnp.int32) | 1 for n, x in enumerate(words))
        return of_query * of_key >= least

    return pairs.split(pairs.trace(is_kept))
