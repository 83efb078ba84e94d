"""Attention for Flax models: a layer of our own, and an adapter for the layers of Flax."""

import contextlib
import functools
import inspect
import math
import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from flashlib.api import attention
from flashlib.host import system
from flashlib.rotary import rotate

with system.needing_models():
    from flax import nnx

__all__ = ["Attention", "attention_fn", "attention_with"]

# The layer sets these. One key that was bound would drop the same weights at every step.
DROPOUT = ("dropout_rate", "dropout_key", "broadcast_dropout")
NEED_A_POSITION = ("local_window_size", "score_mod", "mask_mod")


class Attention(nnx.Module):
    """Self-attention. `attend` is any function with the arguments of flashlib.attention."""

    def __init__(
        self,
        width: int,
        heads: int,
        *,
        key_heads: int | None = None,
        head_dim: int | None = None,
        rotary: bool = False,
        attend: Callable[..., Array] = attention,
        dtype: Any = jnp.bfloat16,
        rngs: nnx.Rngs,
    ) -> None:
        key_heads = heads if key_heads is None else key_heads
        for name, size in {"heads": heads, "head_dim": 1 if head_dim is None else head_dim}.items():
            if not isinstance(size, numbers.Integral) or size < 1:
                raise ValueError(f"{name} is {size!r}; pass an int of 1 or more")
        if head_dim is None and width % heads:
            raise ValueError(
                f"heads={heads} must divide width={width}; change either, or pass a head_dim"
            )
        if key_heads < 1 or heads % key_heads:
            raise ValueError(f"key_heads={key_heads} must divide heads={heads}; change either")
        self.heads, self.key_heads, self.dim = heads, key_heads, head_dim or width // heads
        self.rotary, self.attend = rotary, attend
        # A Linear keeps its parameters in f32, and casts them and its input to `dtype` for use.
        self.qkv = nnx.Linear(width, (heads + 2 * key_heads) * self.dim, dtype=dtype, rngs=rngs)
        self.out = nnx.Linear(heads * self.dim, width, dtype=dtype, rngs=rngs)

    def split(
        self, x: Float[Array, "b n width"], start: int | Array | None = None
    ) -> list[Float[Array, "b n _heads d"]]:
        """Q, K and V. A rotary layer needs `start`, the position of x's first token."""
        ends = [self.heads * self.dim, (self.heads + self.key_heads) * self.dim]
        parts = jnp.split(self.qkv(x), ends, axis=-1)
        q, k, v = (part.reshape(*x.shape[:-1], -1, self.dim) for part in parts)
        if not self.rotary:
            return [q, k, v]
        if start is None:
            raise ValueError("a rotary layer needs a start; pass 0, or the tokens already cached")
        positions = jnp.expand_dims(start, -1) + jnp.arange(x.shape[-2])
        return [rotate(q, positions), rotate(k, positions), v]

    def join(self, out: Float[Array, "b n heads d"]) -> Float[Array, "b n width"]:
        """Mix the heads' outputs."""
        return self.out(out.reshape(*out.shape[:-2], -1))

    def __call__(self, x: Float[Array, "b n width"], **options: Any) -> Float[Array, "b n width"]:
        return self.join(self.attend(*self.split(x, start=0), **options))


def attention_fn(
    query: Float[Array, "*batch q heads d"],
    key: Float[Array, "*batch k key_heads d"],
    value: Float[Array, "*batch k key_heads d_v"],
    bias: Float[Array, "*#batch #heads #q #k"] | None = None,
    mask: Shaped[Array, "*#batch #heads #q #k"] | None = None,
    *,
    dropout_rate: float = 0.0,
    deterministic: bool = False,
    dropout_rng: Any = None,
    broadcast_dropout: bool = True,
    dtype: Any = None,
    precision: Any = None,
    module: Any = None,
    input_positions: Any = None,
    force_fp32_for_softmax: bool = False,  # ours always is
    qk_attn_weights_einsum: Any = None,
    attn_weights_value_einsum: Any = None,
    **options: Any,
) -> Float[Array, "*batch q heads d_v"]:
    """flashlib.attention, as Flax's attention modules call it. `options` are passed on."""
    check_options(options)
    if dropout_rate and not deterministic:
        if dropout_rng is None:
            raise ValueError(
                f"dropout_rate is {dropout_rate}, with no dropout_rng; pass a key such as "
                "jax.random.key(0), or deterministic=True"
            )
        options |= zip(DROPOUT, (dropout_rate, dropout_rng, broadcast_dropout), strict=True)
    if module is not None:
        raise ValueError("the weights are never stored, so none can be sown; drop sow_weights")
    if input_positions is not None:
        raise ValueError(
            "input_positions is for RoPE, which this attention does not apply; drop it, or wrap "
            "this in a function that first turns the query and key with flashlib.rotary.rotate"
        )
    if qk_attn_weights_einsum or attn_weights_value_einsum:
        raise ValueError(
            "the kernel does its own matmuls; drop qk_attn_weights_einsum_cls and "
            "attn_weights_value_einsum_cls"
        )
    is_placed = options.get("is_causal") or any(options.get(x) is not None for x in NEED_A_POSITION)
    is_decoding = mask is not None and query.shape[-3] == 1 < key.shape[-3]
    if is_placed and is_decoding and options.get("query_offset") is None:
        raise ValueError(
            "with decode=True Flax does not say where the query is; drop is_causal, "
            "local_window_size, mask_mod and score_mod, and put any window in the mask. For a "
            "function that ignores q_idx, bind query_offset=0"
        )
    batch, dtype = query.shape[:-3], dtype or jnp.result_type(query, key, value)
    size = math.prod(batch)

    def one_batch_axis(x: Array | None) -> Any:
        if x is None or math.prod(x.shape[:-3]) == 1:  # leave it to broadcast
            return x if x is None else x.reshape(1, *x.shape[-3:])
        return jnp.broadcast_to(x, (*batch, *x.shape[-3:])).reshape(size, *x.shape[-3:])

    mask = None if mask is None else mask.astype(bool)  # Flax's masks are floats
    arrays = [*(x.astype(dtype) for x in (query, key, value)), bias, mask]
    is_exact = precision is not None and jax.lax.Precision(precision) != jax.lax.Precision.DEFAULT
    with jax.default_matmul_precision("highest") if is_exact else contextlib.nullcontext():
        out = attention(*map(one_batch_axis, arrays), **options)
    return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), out)


def check_options(options: dict[str, Any], but_not: tuple[str, ...] = ()) -> None:
    """Refuse any name that is not one of flashlib.attention's options."""
    names = inspect.signature(attention).parameters.keys()
    known = sorted(names - {"query", "key", "value", *DROPOUT, *but_not})
    for name in options:
        if name in DROPOUT:
            raise TypeError(
                f"{name} is not an option here; give the Flax layer its dropout_rate, "
                "broadcast_dropout and rngs, and it passes a new dropout_rng at each call"
            )
        if name not in known:
            raise TypeError(f"{name} is not an option here; drop it, or pass one of {known}")


def attention_with(**options: Any) -> Callable[..., Any]:
    """An `attention_fn` for Flax that keeps these options of flashlib.attention."""
    check_options(options, but_not=("mask", "return_residual"))  # the layer has its own mask

    @functools.wraps(attention_fn)  # flax.linen passes only what the signature names
    def bound(*arrays: Array, is_causal: bool = False, **from_flax: Any) -> Any:
        keywords = from_flax | options
        if is_causal:  # False is only the layer's default, but True is a request
            keywords["is_causal"] = True
        return attention_fn(*arrays, **keywords)

    return bound
