"""`attention`: checks its arguments and hands them to a back end."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from flashlib.kernels import arguments, back_ends, mods
from flashlib.kernels.attention import attend
from flashlib.kernels.back_ends import Settings
from flashlib.kernels.dtypes import matmul_precision, sum_dtype, working_dtype
from flashlib.kernels.gradients import gradients_given, unrounded_results
from flashlib.kernels.plan import find_limits
from flashlib.kernels.scoring import Inputs, Scoring
from flashlib.kernels.varying import varying_alike
from flashlib.kernels.visibility import Index, Mask

__all__ = ["attention", "share_of_gradients", "share_of_output"]

SegmentIds = Int[ArrayLike, "*batch seq"]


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
    query_offset: int | Int[ArrayLike, "*batch"] | None = None,
    logit_softcap: float | None = None,
    score_mod: Callable[[Array, Index, Index, Index, Index], ArrayLike] | None = None,
    mask_mod: Callable[[Index, Index, Index, Index], ArrayLike] | None = None,
    sinks: Float[ArrayLike, " heads"] | None = None,
    dropout_rate: float = 0.0,
    dropout_key: ArrayLike | None = None,
    broadcast_dropout: bool = False,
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
        is_causal: a query sees no key after its own position.
        query_seq_lengths: the queries past these are padding.
        key_value_seq_lengths: the keys past these are padding, and may hold anything.
        local_window_size: how far a query sees to its (left, right), or to either side.
        return_residual: also return the logsumexp, (batch, queries, heads) in float32.
        implementation: by default the best for the platform. Off a TPU, "pallas" is interpreted.
        segment_ids: a query sees only the keys with its own id. A pair is (queries', keys').
        query_offset: the first query's position among the keys, 0 if not given. A lone query
            against many keys must give it, if `is_causal` or a window is set. The slots of a cache
            that no query sees may hold anything.
        logit_softcap: replaces each scaled score s by cap · tanh(s / cap), before the bias.
        score_mod: (score, b, h, q_idx, kv_idx) -> score, after the cap and the bias. It is written
            for one query and one key, and the arrays that it closes over get gradients.
        mask_mod: (b, h, q_idx, kv_idx) -> True where the query sees the key. Hidden tiles are
            skipped. In both functions, q_idx counts `query_offset`.
        sinks: for each head, a logit that joins every softmax and has no value.
        dropout_rate: the share of the weights that become zero. The others grow to make up.
        dropout_key: a key of jax.random's, which decides the weights that are dropped.
        broadcast_dropout: drop the same ones in every sequence and head.

    Returns:
        The output, (batch, queries, heads, value_dim), or with `return_residual` a pair.
    """
    q, k, v = (x.swapaxes(1, 2) for x in arguments.checked(query=query, key=key, value=value))
    scores_shape = (*q.shape[:3], k.shape[2])
    batch, _, queries, keys = scores_shape
    arguments.check_flag("is_causal", is_causal)
    offset = arguments.first_position(query_offset, is_causal, local_window_size, queries, keys)
    visibility = Mask(
        queries,
        keys,
        **arguments.band(is_causal, local_window_size, offset, batch),
        query_lengths=arguments.lengths("query_seq_lengths", query_seq_lengths, batch, queries),
        key_lengths=arguments.lengths("key_value_seq_lengths", key_value_seq_lengths, batch, keys),
        **arguments.segments(segment_ids, batch, queries, keys),
        array=arguments.for_scores("mask", mask, scores_shape),
    )
    fixed_scale, factor = arguments.scale(scale, q)
    bias = arguments.for_scores("bias", bias, scores_shape)
    if bias is not None and bias.dtype != jnp.bfloat16:
        bias = bias.astype(sum_dtype(q))
    cap, sinks = arguments.cap(logit_softcap), arguments.sinks(sinks, q)
    rate = arguments.dropout(dropout_rate, dropout_key)
    arguments.check_flag("broadcast_dropout", broadcast_dropout)

    pairs = mods.Pairs(scores_shape, offset, sum_dtype(q))
    visibility = mods.with_formula(visibility, mask_mod, pairs)
    of_scores = mods.score_formula(score_mod, pairs)
    kept = mods.dropout_formula(rate, dropout_key, broadcast_dropout, pairs)
    inputs = Inputs(q, k, v, bias, visibility, factor, of_scores, kept)
    mod: Any = of_scores and ("adds" if of_scores.program.only_adds else "bends")
    precision = matmul_precision(working_dtype(q))
    scoring = Scoring(fixed_scale, cap, bias is not None, precision, mod, rate)
    needs_lse = return_residual or sinks is not None
    settings = Settings(
        scoring, back_ends.choose(implementation, inputs, scoring, needs_lse), find_limits()
    )
    results = attend(inputs, settings, bool(return_residual), sinks)
    has_batch = jnp.ndim(query) == 4
    return jax.tree.map(lambda x: x.swapaxes(1, 2) if has_batch else x[0].swapaxes(0, 1), results)


def share_of_output(
    query: Float[Array, "batch queries heads dim"],
    key: Float[Array, "batch keys key_heads dim"],
    value: Float[Array, "batch keys key_heads value_dim"],
    is_causal: bool = False,
    query_offset: int | Int[Array, ""] = 0,
    **options: Any,
) -> tuple[Float[Array, "batch queries heads value_dim"], Float[Array, "batch queries heads"]]:
    """The output and logsumexp over these keys, unrounded, as `share_of_gradients` needs them.

    `options` are `attention`'s `scale`, `logit_softcap`, `segment_ids` and `local_window_size`.
    """
    arguments.check_share(query, key, value)
    out, lse = unrounded_results(*_one_share(query, key, value, is_causal, query_offset, **options))
    return out.swapaxes(1, 2), lse.swapaxes(1, 2)


def share_of_gradients(
    query: Float[Array, "batch queries heads dim"],
    key: Float[Array, "batch keys key_heads dim"],
    value: Float[Array, "batch keys key_heads value_dim"],
    out: Float[Array, "batch queries heads value_dim"],
    lse: Float[Array, "batch queries heads"],
    d_out: Float[Array, "batch queries heads value_dim"],
    is_causal: bool = False,
    query_offset: int | Int[Array, ""] = 0,
    return_sums: bool = False,
    **options: Any,
) -> tuple[Array, ...]:
    """What these keys add to dQ, and their dK and dV, where `out` and `lse` cover all the keys.

    With `return_sums`, dQ's share is unrounded, and three more follow: of P K, of each row's sum of
    P, and of its sum of dS, times the scale. Once all the shares have been added up,
    `dq - ds_sum * pk / p_sum` is free of whatever the keys have in common. `options` are those of
    `share_of_output`. A cap adds two sums, and `Options.error_in_dq` then has the formula.
    """
    arguments.check_share(query, key, value)
    arguments.check_saved(query, value, out=out, lse=lse, d_out=d_out)
    inputs, settings = _one_share(query, key, value, is_causal, query_offset, **options)
    if any(options.get(name) is not None for name in ("segment_ids", "local_window_size")):
        lse = jnp.where(lse == -jnp.inf, 0, lse)  # a query with no key would get -inf + inf
    saved = (x.swapaxes(1, 2) for x in (out, lse, d_out.astype(inputs.q.dtype)))
    *rows, sums = gradients_given(inputs, settings, *saved)
    dq, dk, dv, pk = (x.swapaxes(1, 2) for x in rows)
    scale: Any = settings.scoring.scale
    if inputs.factor is not None:  # the passes leave a traced scale out
        scale = inputs.factor
        dq, dk = dq * scale, (dk.astype(scale.dtype) * scale).astype(dk.dtype)
    if not return_sums:
        return dq.astype(dk.dtype), dk, dv
    p_sum, *others = jnp.split(sums.transpose(0, 3, 1, 2), sums.shape[2], axis=3)
    return dq, dk, dv, pk, p_sum, *(x * scale for x in others)


def _one_share(
    query: Array,
    key: Array,
    value: Array,
    is_causal: bool,
    query_offset: Any,
    *,
    scale: Any = None,
    logit_softcap: float | None = None,
    segment_ids: Any = None,
    local_window_size: Any = None,
) -> tuple[Inputs, Settings]:
    q, k, v = (x.swapaxes(1, 2).astype(working_dtype(query)) for x in (query, key, value))
    batch, queries, keys = q.shape[0], q.shape[2], k.shape[2]
    arguments.check_flag("is_causal", is_causal)
    band = arguments.band(is_causal, local_window_size, query_offset, batch)
    mask = Mask(queries, keys, **band, **arguments.segments(segment_ids, batch, queries, keys))
    fixed_scale, factor = arguments.scale(scale, q)
    k, v = map(mask.without_unseen, (k, v))
    inputs = varying_alike(Inputs(q, k, v, None, mask, factor))
    scoring = Scoring(fixed_scale, arguments.cap(logit_softcap), False, matmul_precision(q.dtype))
    back_end = back_ends.choose(None, inputs, scoring, return_residual=True)
    return inputs, Settings(scoring, back_end, find_limits())
