"""Recipes for `attention`'s `mask_mod` and `score_mod`. The list is from PyTorch's attention-gym.

What depends on the query alone, or on the key alone, is worked out outside the kernel. So each
recipe leaves to the tile only a few operations that mix the two.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from flashlib.kernels.arguments import FAR, as_array, integers
from flashlib.kernels.mods import stop_of

__all__ = [
    "alibi",
    "alibi_slopes",
    "and_masks",
    "block_diffusion",
    "causal",
    "dilated_window",
    "documents",
    "global_window",
    "neighbourhood",
    "or_masks",
    "prefix_lm",
    "sliding_window",
    "soft_cap",
]

Index = Int[Array, ""]
Seen = Bool[Array, ""]
Score = Float[Array, ""]
MaskMod = Callable[[Index, Index, Index, Index], Seen]
ScoreMod = Callable[[Score, Index, Index, Index, Index], Score]


def causal(b: Index, h: Index, q_idx: Index, kv_idx: Index) -> Seen:
    """A query sees no later key. This is itself a `mask_mod`, so pass it uncalled."""
    return kv_idx <= q_idx


def sliding_window(size: int) -> MaskMod:
    """A query sees the last `size` keys, of which its own is one."""
    size = _count("size", size)
    return lambda b, h, q_idx, kv_idx: (kv_idx <= q_idx) & (kv_idx > q_idx - size)


def dilated_window(size: int, dilation: int) -> MaskMod:
    """A query sees `size` keys that are `dilation` apart, of which its own is the last."""
    size, dilation = _count("size", size), _count("dilation", dilation)

    def in_step(b: Index, h: Index, q_idx: Index, kv_idx: Index) -> Seen:
        return q_idx % dilation == kv_idx % dilation

    return and_masks(sliding_window(size * dilation), in_step)


def prefix_lm(prefix: int | Int[ArrayLike, " batch"]) -> MaskMod:
    """Causal, but every query sees the first `prefix` keys: one number, or one a sequence."""
    lengths = _array("prefix", prefix, "integral", "", "batch,")
    if not isinstance(lengths, jax.core.Tracer) and np.any(np.asarray(lengths) < 0):
        raise ValueError(f"prefix is {prefix}; pass lengths of 0 or more")

    def mask_mod(b: Index, h: Index, q_idx: Index, kv_idx: Index) -> Seen:
        length = _at("prefix", lengths, b) if lengths.ndim else lengths
        return kv_idx < jnp.maximum(q_idx + 1, length.astype(jnp.int32))

    return mask_mod


def documents(ids: Int[ArrayLike, "*batch seq"]) -> MaskMod:
    """A query sees the keys that have its id, before or after it. Give every token an id."""
    table = _array("ids", ids, "integral", "seq,", "batch, seq")
    return lambda b, h, q_idx, kv_idx: _at("ids", table, b, q_idx) == _at("ids", table, b, kv_idx)


def global_window(radius: int, is_global: Bool[ArrayLike, "*batch seq"]) -> MaskMod:
    """Longformer's: `radius` keys on each side, and global tokens see all and are seen by all."""
    radius = _count("radius", radius, least=0)
    table = _array("is_global", is_global, "bool", "seq,", "batch, seq")

    def mask_mod(b: Index, h: Index, q_idx: Index, kv_idx: Index) -> Seen:
        reach = jnp.where(_at("is_global", table, b, q_idx), FAR, radius)
        near = (kv_idx >= q_idx - reach) & (kv_idx <= q_idx + reach)
        return near | _at("is_global", table, b, kv_idx)

    return mask_mod


def neighbourhood(height: int, width: int, size: int) -> MaskMod:
    """NATTEN's, for an image stored row by row: a square round the query, kept inside the edges."""
    height, width, size = _count("height", height), _count("width", width), _count("size", size)
    if size % 2 == 0 or size > min(height, width):
        raise ValueError(f"size is {size}; pass an odd number that fits in {height} × {width}")

    def near(q: Index, k: Index, side: int) -> Seen:
        first = jnp.clip(q - size // 2, 0, side - size)
        return (k >= first) & (k < first + size)

    def mask_mod(b: Index, h: Index, q_idx: Index, kv_idx: Index) -> Seen:
        rows = near(q_idx // width, kv_idx // width, height)
        return rows & near(q_idx % width, kv_idx % width, width)

    return mask_mod


def block_diffusion(length: int, block: int) -> MaskMod:
    """`length` noised tokens, then their clean copy: each sees its block and earlier clean ones."""
    length, block = _count("length", length), _count("block", block)

    def block_of(idx: Index) -> Index:
        """Noised blocks are numbered after every clean one, so that none counts as earlier."""
        return idx % length // block + jnp.where(idx < length, length, 0)

    def mask_mod(b: Index, h: Index, q_idx: Index, kv_idx: Index) -> Seen:
        own, other = block_of(q_idx), block_of(kv_idx)
        return (other == own) | (other < own % length)

    return mask_mod


def alibi_slopes(heads: int) -> Float[np.ndarray, " heads"]:
    """The paper's and BLOOM's: heads beyond a power of two take the slopes in between."""
    heads = _count("heads", heads)
    whole = 1 << (heads.bit_length() - 1)
    steps = np.concatenate([np.arange(whole) + 1, np.arange(heads - whole) + 0.5])
    return np.exp2(-8 * steps / whole).astype(np.float32)


def alibi(slopes: int | Float[ArrayLike, " heads"]) -> ScoreMod:
    """Each score less its head's slope times the distance. An int is a number of heads."""
    given = alibi_slopes(int(slopes)) if isinstance(slopes, int | np.integer) else slopes
    table = _array("slopes", given, "real floating", "heads,")

    def score_mod(score: Score, b: Index, h: Index, q_idx: Index, kv_idx: Index) -> Score:
        slope = _at("slopes", table, h).astype(score.dtype)
        return score - slope * jnp.abs(q_idx.astype(score.dtype) - kv_idx.astype(score.dtype))

    return score_mod


def soft_cap(cap: float | Float[ArrayLike, ""]) -> ScoreMod:
    """Scores bend to stay within ±cap. Unlike `logit_softcap`, this cap may be learnt."""
    limit = _array("cap", cap, ("integral", "real floating"), "")
    if not isinstance(limit, jax.core.Tracer) and not 0 < float(limit) < np.inf:
        raise ValueError(f"cap is {cap}; pass a finite number above 0")

    def score_mod(score: Score, b: Index, h: Index, q_idx: Index, kv_idx: Index) -> Score:
        most = limit.astype(score.dtype)
        return most * jnp.tanh(score * (1 / most))  # the division stays outside the tile

    return score_mod


def and_masks(*masks: MaskMod) -> MaskMod:
    """A query sees a key if every one of the masks lets it."""
    return _joined(operator.and_, masks)


def or_masks(*masks: MaskMod) -> MaskMod:
    """A query sees a key if any of the masks lets it."""
    return _joined(operator.or_, masks)


def _joined(join: Callable[[Seen, Seen], Seen], masks: tuple[MaskMod, ...]) -> MaskMod:
    if not masks or not all(map(callable, masks)):
        came = ", ".join(type(mask).__name__ for mask in masks) or "nothing"
        raise TypeError(f"got {came}; pass functions of (b, h, q_idx, kv_idx), one an argument")
    return lambda b, h, q_idx, kv_idx: functools.reduce(
        join, (mask(b, h, q_idx, kv_idx) for mask in masks)
    )


def _at(name: str, table: Array, *indices: Index) -> Array:
    """By as many of the last indices as it has axes. Past its end, JAX would repeat an entry."""
    indices = indices[-table.ndim :]
    axes = zip(indices, table.shape, strict=True)
    needed = tuple(n if n == 1 else max(stop_of(x), n) for x, n in axes)  # a lone entry is shared
    if needed != table.shape:
        raise ValueError(f"{name} has shape {table.shape}, too short for this call; pass {needed}")
    return table[indices]


def _count(name: str, x: Any, least: int = 1) -> int:
    if isinstance(x, jax.core.Tracer):
        raise TypeError(f"{name} is traced; pass an int (under jit, make it static)")
    if np.ndim(x) or not np.issubdtype(np.asarray(x).dtype, np.integer):
        raise TypeError(f"{name} is {x!r:.60}; pass an int")
    if int(x) < least:
        raise ValueError(f"{name} is {x}; pass {least} or more")
    return min(int(x), FAR)


def _array(name: str, x: Any, kind: str | tuple[str, ...], *shapes: str) -> Array:
    """As a JAX array, which a traced index can look into. `shapes` name their axes."""
    with jax.ensure_compile_time_eval():  # what is known stays known under jit
        array = as_array(name, x)
        if not jnp.isdtype(array.dtype, kind):
            wanted = {"integral": "integers", "bool": "booleans"}.get(str(kind), "floats")
            raise TypeError(f"{name} has dtype {array.dtype}; pass {wanted}")
        if array.ndim not in [len(shape.split()) for shape in shapes] or 0 in array.shape:
            wanted = " or ".join(f"({shape})" for shape in shapes)
            raise ValueError(f"{name} has shape {array.shape}; pass {wanted}")
        return integers(name, x, array.shape) if kind == "integral" else array
