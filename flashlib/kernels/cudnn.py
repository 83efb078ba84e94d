"""cuDNN's flash attention, through `jax.nn`, for the calls on which it gives our answer."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from flashlib.kernels.batching import vmap_as_batch
from flashlib.kernels.scoring import Inputs, Scoring


def obstacle(inputs: Inputs, scoring: Scoring, return_residual: bool) -> str | None:
    """Why cuDNN cannot take this call, if it cannot."""
    q, v, bias, mask = inputs.q, inputs.v, inputs.bias, inputs.mask
    if any(map(jax.export.is_symbolic_dim, (*q.shape, *v.shape))):
        return "symbolic sizes"
    (low, high), dim = mask.band, q.shape[3]
    capability = getattr(jax.local_devices()[0], "compute_capability", "")
    reasons = {
        "a dtype other than bfloat16 or float16": q.dtype not in (jnp.bfloat16, jnp.float16),
        "heads other than equal multiples of 8 up to 128": dim % 8
        or dim > 128
        or dim != v.shape[3],
        "return_residual, which it gives with no gradient": return_residual,
        "logit_softcap, or a scale that is not positive": scoring.cap or scoring.scale <= 0,
        "a bias or a mask, which could hide a whole row": bias is not None
        or mask.array is not None,
        "lengths, segment_ids or a traced query_offset": not mask.is_fixed,
        "a query_offset, or a window that is not causal": high not in (0, None)
        or (low is not None and (high is None or mask.queries > mask.keys)),
        "a single query or key": 1 in (mask.queries, mask.keys),
        "a machine with no NVIDIA GPU of compute capability 8 or more": not (
            capability[:1].isdigit() and float(capability) >= 8
        ),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _call(
    inputs: Inputs, scoring: Scoring, *qkv: Float[Array, "b h n d"]
) -> Float[Array, "b h q d"]:
    low, high = inputs.mask.band
    return jax.nn.dot_product_attention(
        *(x.swapaxes(1, 2) for x in qkv),
        scale=scoring.scale,
        is_causal=high == 0,
        local_window_size=None if low is None else (-low, 0),
        implementation="cudnn",
    ).swapaxes(1, 2)


def _run(scoring: Scoring, inputs: Inputs, *d_out: Array) -> tuple[Array, ...]:
    """Both passes make the same forward call, so that XLA makes it once."""
    out, pullback = jax.vjp(functools.partial(_call, inputs, scoring), *inputs[:3])
    return pullback(*d_out) if d_out else (out,)


def attend(inputs: Inputs, scoring: Scoring) -> Float[Array, "b h q d"]:
    """cuDNN takes no traced scale, so that goes into q, which is rounded again."""
    if inputs.factor is not None:
        q = (inputs.q.astype(inputs.factor.dtype) * inputs.factor).astype(inputs.q.dtype)
        inputs = inputs._replace(q=q, factor=None)
    return _attend(inputs, scoring)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _attend(inputs: Inputs, scoring: Scoring) -> Float[Array, "b h q d"]:
    return vmap_as_batch(functools.partial(_run, scoring))(inputs)[0]


def _pull_back(scoring: Scoring, inputs: Inputs, d_out: Array) -> tuple[Inputs]:
    dq, dk, dv = vmap_as_batch(functools.partial(_run, scoring))(inputs, d_out)
    return (inputs._replace(q=dq, k=dk, v=dv),)


_attend.defvjp(lambda inputs, scoring: (_attend(inputs, scoring), inputs), _pull_back)
