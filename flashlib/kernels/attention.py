"""Runs a checked call on its back end: cuDNN, or our own two passes."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from flashlib.kernels import cudnn
from flashlib.kernels.back_ends import Settings
from flashlib.kernels.dtypes import sum_dtype, working_dtype
from flashlib.kernels.gradients import Results, both_passes
from flashlib.kernels.scoring import Inputs
from flashlib.kernels.sharding import on_each_device
from flashlib.kernels.sinks import with_sinks


@functools.partial(jax.jit, static_argnums=(1, 2))
def attend(
    inputs: Inputs,
    settings: Settings,
    return_residual: bool,
    sinks: Float[Array, "1 h 1 1"] | None = None,
) -> Any:
    """A logsumexp that is not wanted stays inside, where jax_debug_infs does not see its -inf."""

    def on_one_device(shard: Inputs) -> tuple[Array, Array | None]:
        if inputs.is_empty:
            return _results_of_no_scores(shard)
        k, v = map(shard.mask.without_unseen, (shard.k, shard.v))
        shard = shard._replace(k=k, v=v)
        if settings.back_end.cudnn == "always":
            return _cudnn_on_a_gpu(shard, settings), None
        if settings.back_end.cudnn == "without gradients":
            return _cudnn_unless_differentiated(shard, settings), None
        return _in_the_working_dtype(shard, settings, return_residual or sinks is not None)

    out, lse = on_each_device(on_one_device, inputs)
    if sinks is not None:
        out, lse = with_sinks(out, lse, sinks)
    return (out, lse) if return_residual else out


def _results_of_no_scores(inputs: Inputs) -> Results:
    q, rows = inputs.q, inputs.q.shape[:3]
    out = jnp.zeros_like(q, shape=(*rows, inputs.v.shape[3]))
    return out, jnp.full_like(q, -jnp.inf, sum_dtype(q), rows)


def _cudnn_on_a_gpu(inputs: Inputs, settings: Settings) -> Float[Array, "b h q e"]:
    """A machine with a GPU may still be compiling for its CPU, or for a TPU."""
    return jax.lax.platform_dependent(
        inputs,
        cuda=lambda x: cudnn.output(x, settings.scoring),
        default=lambda x: _our_output(x, settings),
    )


def _cudnn_unless_differentiated(inputs: Inputs, settings: Settings) -> Float[Array, "b h q e"]:
    """cuDNN's backward pass takes D from the rounded output."""
    attend = jax.custom_vjp(lambda x: _cudnn_on_a_gpu(x, settings))
    attend.defvjp(
        lambda x: jax.vjp(lambda x: _our_output(x, settings), x),
        lambda pullback, d_out: pullback(d_out),
    )
    return attend(inputs)


def _our_output(inputs: Inputs, settings: Settings) -> Float[Array, "b h q e"]:
    return _in_the_working_dtype(inputs, settings, wants_lse=False)[0]


def _in_the_working_dtype(inputs: Inputs, settings: Settings, wants_lse: bool) -> Results:
    q, k, v = (x.astype(working_dtype(x)) for x in (inputs.q, inputs.k, inputs.v))
    out, lse = both_passes(inputs._replace(q=q, k=k, v=v), settings, wants_lse)
    return out.astype(inputs.q.dtype), lse
