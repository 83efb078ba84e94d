"""cuDNN's flash attention, through `jax.nn`, for the calls on which it gives our answer."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from flashlib.kernels.batching import Pass, vmap_as_batch
from flashlib.kernels.scoring import Inputs, Scoring


def obstacle(inputs: Inputs, scoring: Scoring, return_residual: bool) -> str | None:
    """Why cuDNN cannot take this call, if it cannot."""
    q, v, bias, mask = inputs.q, inputs.v, inputs.bias, inputs.mask
    if any(map(jax.export.is_symbolic_dim, (*q.shape, *v.shape))):
        return "symbolic sizes"
    low, high = mask.band
    dim, dim_v = q.shape[3], v.shape[3]
    has_odd_heads = dim % 8 != 0 or dim > 128 or dim != dim_v
    hides_scores = bias is not None or mask.array is not None
    has_odd_window = low is not None and (high is None or mask.queries > mask.keys)
    capability = getattr(jax.local_devices()[0], "compute_capability", "")
    has_recent_gpu = capability[:1].isdigit() and float(capability) >= 8
    reasons = {
        "a dtype other than bfloat16 or float16": q.dtype not in (jnp.bfloat16, jnp.float16),
        "heads other than equal multiples of 8 up to 128": has_odd_heads,
        "return_residual or sinks: its logsumexp has no gradient": return_residual,
        "logit_softcap, or a scale that is not positive": scoring.cap or scoring.scale <= 0,
        "a bias or a mask, which could hide a whole row": hides_scores,
        "a score_mod, a mask_mod or dropout": inputs.formulas,
        "lengths, segment_ids or a traced query_offset": not mask.is_fixed,
        "a query_offset, or a window that is not causal": high not in (0, None) or has_odd_window,
        "a single query or key": 1 in (mask.queries, mask.keys),
        "a machine with no NVIDIA GPU of compute capability 8 or more": not has_recent_gpu,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _call(
    inputs: Inputs, scoring: Scoring, *qkv: Float[Array, "b h n d"]
) -> Float[Array, "b h q d"]:
    (low, high), (q, k, v) = inputs.mask.band, (x.swapaxes(1, 2) for x in qkv)
    seen = slice(inputs.mask.queries if high == 0 else None)  # the others may hold NaN
    return jax.nn.dot_product_attention(
        q,
        k[:, seen],
        v[:, seen],
        scale=scoring.scale,
        is_causal=high == 0,
        local_window_size=None if low is None else (-low, 0),
        implementation="cudnn",
    ).swapaxes(1, 2)


def _output_and_pullback(scoring: Scoring, inputs: Inputs) -> tuple[Array, Pass]:
    """Both passes make this same call, so that XLA makes it once."""
    return jax.vjp(functools.partial(_call, inputs, scoring), inputs.q, inputs.k, inputs.v)


def _forward(scoring: Scoring, inputs: Inputs) -> tuple[Array, ...]:
    out, _ = _output_and_pullback(scoring, inputs)
    return (out,)


def _backward(scoring: Scoring, inputs: Inputs, d_out: Array) -> tuple[Array, ...]:
    _, pullback = _output_and_pullback(scoring, inputs)
    return pullback(d_out)


def output(inputs: Inputs, scoring: Scoring) -> Float[Array, "b h q d"]:
    """cuDNN takes no traced scale, so that goes into q, which is rounded again."""
    if inputs.factor is not None:
        q = (inputs.q.astype(inputs.factor.dtype) * inputs.factor).astype(inputs.q.dtype)
        inputs = inputs._replace(q=q, factor=None)
    return _both_passes(inputs, scoring)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _both_passes(inputs: Inputs, scoring: Scoring) -> Float[Array, "b h q d"]:
    (out,) = vmap_as_batch(functools.partial(_forward, scoring))(inputs)
    return out


def _forward_and_save(inputs: Inputs, scoring: Scoring) -> tuple[Array, Inputs]:
    return _both_passes(inputs, scoring), inputs


def _pull_back(scoring: Scoring, inputs: Inputs, d_out: Array) -> tuple[Inputs]:
    dq, dk, dv = vmap_as_batch(functools.partial(_backward, scoring))(inputs, d_out)
    return (inputs._replace(q=dq, k=dk, v=dv),)


_both_passes.defvjp(_forward_and_save, _pull_back)
