"""`attention`: checks its arguments and hands them to a back end."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from flashlib.kernels import arguments, cudnn
from flashlib.kernels.attention import Settings, attend, gradients_given
from flashlib.kernels.plan import find_chip
from flashlib.kernels.scoring import Inputs, Scoring, sum_dtype
from flashlib.kernels.sharding import may_be_partitioned, on_each_device, varying_alike
from flashlib.kernels.visibility import Mask

__all__ = ["attention", "share_of_gradients"]

SegmentIds = Int[ArrayLike, "*batch seq"]
IMPLEMENTATIONS = ("pallas", "xla", "cudnn", None)


def attention(
    query: Float[ArrayLike, "*batch queries heads dim"],
    key: Float[ArrayLike, "*batch keys key_heads dim"],
    value: Float[ArrayLike, "*batch keys key_heads value_dim"],
    bias: Float[ArrayLike, "#batch #heads #queries #keys"] | None = None,
    mask: Bool[ArrayLike, "#batch #heads #queries #keys"] | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: Int[ArrayLike, "batch"] | None = None,
    key_value_seq_lengths: Int[ArrayLike, "batch"] | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    return_residual: bool = False,
    implementation: Literal["pallas", "xla", "cudnn"] | None = None,
    segment_ids: SegmentIds | tuple[SegmentIds, SegmentIds] | None = None,
    query_offset: int | Int[ArrayLike, "*batch"] = 0,
    logit_softcap: float | None = None,
) -> Any:
    """softmax(scale · query keyᵀ + bias) value, in memory that grows linearly with the length.

    A drop-in for `jax.nn.dot_product_attention`. A query that sees no key gets an output of zero
    and a logsumexp of -inf. docs/attention.md has the other differences, and the limits.

    Args:
        query: float32, bfloat16 or float16, with or without one batch axis.
        key: may have fewer heads than `query`; consecutive query heads then share one.
        value: as `key`, but its head size is free.
        bias: added to the scaled scores.
        mask: True where a query sees a key.
        scale: one number, which multiplies the scores; 1/√dim by default.
        is_causal: a query sees no key after its own position. Against a cache, give that
            position in `query_offset`, or the first query sees only the first key.
        query_seq_lengths: the queries past these are padding.
        key_value_seq_lengths: the keys past these are padding, and may hold anything.
        local_window_size: how far a query sees to its (left, right), or to either side.
        return_residual: also return the logsumexp, (batch, queries, heads) in float32.
        implementation: by default the best for the platform. Off a TPU, "pallas" is interpreted.
        segment_ids: a query sees only the keys with its own id. A pair is (queries', keys').
        query_offset: the first query's position among the keys.
        logit_softcap: replaces each scaled score s by cap · tanh(s / cap), before the bias.

    Returns:
        The output, (batch, queries, heads, value_dim), or with `return_residual` a pair.
    """
    q, k, v = (x.swapaxes(1, 2) for x in arguments.checked(query=query, key=key, value=value))
    batch, _, queries, keys = scores = (*q.shape[:3], k.shape[2])
    visibility = Mask(
        queries,
        keys,
        **arguments.band(is_causal, local_window_size, query_offset, batch),
        query_lengths=arguments.lengths("query_seq_lengths", query_seq_lengths, batch, queries),
        key_lengths=arguments.lengths("key_value_seq_lengths", key_value_seq_lengths, batch, keys),
        **arguments.segments(segment_ids, batch, queries, keys),
        array=arguments.for_scores("mask", mask, scores),
    )
    fixed_scale, factor = arguments.scale(scale, q)
    bias = arguments.for_scores("bias", bias, scores)
    if bias is not None and bias.dtype != jnp.bfloat16:
        bias = bias.astype(sum_dtype(q))
    inputs = Inputs(q, k, v, bias, visibility, factor)
    cap = arguments.cap(logit_softcap)
    scoring = Scoring(fixed_scale, cap, bias is not None, _precision(working_dtype(q)))
    settings = _settings(scoring, implementation, q.dtype)
    back_end: Callable[..., Any]
    if 0 in scores:
        back_end = _through_nothing
    elif _takes_cudnn(inputs, scoring, implementation, return_residual):
        back_end = _through_cudnn
    else:
        back_end = _through_ours
    return jax.tree.map(
        lambda x: x.swapaxes(1, 2) if jnp.ndim(query) == 4 else x[0].swapaxes(0, 1),
        _compiled(back_end, inputs, settings, bool(return_residual)),
    )


def share_of_gradients(
    query: Float[Array, "batch queries heads dim"],
    key: Float[Array, "batch keys key_heads dim"],
    value: Float[Array, "batch keys key_heads value_dim"],
    out: Float[Array, "batch queries heads value_dim"],
    lse: Float[Array, "batch queries heads"],
    d_out: Float[Array, "batch queries heads value_dim"],
    is_causal: bool = False,
    query_offset: int | Int[Array, ""] = 0,
) -> tuple[Array, ...]:
    """What these keys add to dQ, and their dK and dV, where `out` and `lse` cover all the keys."""
    arguments.check_saved(query, key, value, out=out, lse=lse, d_out=d_out)
    wide = jnp.float32 if query.dtype == jnp.float16 else query.dtype
    q, k, v, out, d_out = (x.swapaxes(1, 2).astype(wide) for x in (query, key, value, out, d_out))
    band = arguments.band(is_causal, None, query_offset, q.shape[0])
    inputs = varying_alike(Inputs(q, k, v, None, Mask(q.shape[2], k.shape[2], **band)))
    settings = _settings(Scoring(q.shape[3] ** -0.5, None, False, _precision(wide)), None, wide)
    gradients = gradients_given(inputs, settings, out, lse.swapaxes(1, 2), d_out)
    return tuple(x.swapaxes(1, 2) for x in gradients)


def _settings(scoring: Scoring, implementation: Any, dtype: Any) -> Settings:
    if implementation not in IMPLEMENTATIONS:
        raise ValueError(f"implementation is {implementation!r}; pass one of {IMPLEMENTATIONS}")
    if dtype != jnp.float64:
        return Settings(scoring, implementation, find_chip())
    if implementation == "pallas":
        raise TypeError("query has dtype float64, which a TPU lacks; pass implementation='xla'")
    return Settings(scoring, "xla", find_chip())


def _wants_the_highest_precision() -> bool:
    return jax.config.jax_default_matmul_precision in ("highest", "float32", "F32_F32_F32")


def working_dtype(q: Array) -> Any:
    """A TPU's kernels have no float16. In bfloat16 they take D from the rounded output."""
    is_too_coarse = q.dtype == jnp.bfloat16 and _wants_the_highest_precision()
    return jnp.float32 if q.dtype == jnp.float16 or is_too_coarse else q.dtype


def _precision(dtype: Any) -> jax.lax.Precision:
    """Follow JAX's setting. Mosaic knows two precisions, and refuses the higher for bf16."""
    one_pass = (None, "default", "bfloat16", "BF16_BF16_F32")
    is_quick = dtype == jnp.bfloat16 or jax.config.jax_default_matmul_precision in one_pass
    return jax.lax.Precision.DEFAULT if is_quick else jax.lax.Precision.HIGHEST


def _takes_cudnn(inputs: Inputs, scoring: Scoring, implementation: Any, residual: bool) -> bool:
    if implementation in ("pallas", "xla"):
        return False
    is_too_coarse = inputs.factor is not None or _wants_the_highest_precision()
    # cuDNN refuses some of the shardings that XLA may choose.
    if implementation is None and (is_too_coarse or may_be_partitioned()):
        return False
    obstacle = cudnn.obstacle(inputs, scoring, residual)
    if obstacle and implementation:
        raise ValueError(
            f"implementation is 'cudnn', which cannot serve {obstacle}; pass 'xla' or None"
        )
    return not obstacle


@functools.partial(jax.jit, static_argnums=(0, 2, 3))
def _compiled(
    back_end: Callable[..., Any], inputs: Inputs, settings: Settings, return_residual: bool
) -> Any:
    """A logsumexp that is not wanted stays inside, where jax_debug_infs does not see its -inf."""
    out, lse = on_each_device(functools.partial(back_end, settings=settings), inputs)
    return (out, lse) if return_residual else out


def _through_nothing(inputs: Inputs, settings: Settings) -> tuple[Array, Array]:
    q, rows = inputs.q, inputs.q.shape[:3]
    out = jnp.zeros_like(q, shape=(*rows, inputs.v.shape[3]))
    return out, jnp.full_like(q, -jnp.inf, sum_dtype(q), rows)


def _through_cudnn(inputs: Inputs, settings: Settings) -> tuple[Array, None]:
    # A machine with a GPU may still be compiling for its CPU, or for a TPU.
    out = jax.lax.platform_dependent(
        inputs,
        cuda=lambda x: cudnn.attend(x, settings.scoring),
        default=lambda x: _through_ours(x, settings._replace(implementation=None))[0],
    )
    return out, None


def _through_ours(inputs: Inputs, settings: Settings) -> tuple[Array, Array]:
    q, k, v = (x.astype(working_dtype(x)) for x in (inputs.q, inputs.k, inputs.v))
    out, lse = attend(inputs._replace(q=q, k=k, v=v), settings)
    return out.astype(inputs.q.dtype), lse
