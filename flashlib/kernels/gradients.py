"""Joins the forward and backward passes into one differentiable function."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values
from jaxtyping import Array, Float

from flashlib.kernels import xla
from flashlib.kernels.back_ends import Settings
from flashlib.kernels.backward import backward
from flashlib.kernels.few_queries import forward_for_few, has_few_queries
from flashlib.kernels.forward import forward
from flashlib.kernels.passes import run_pass
from flashlib.kernels.plan import backward_plan, forward_plan
from flashlib.kernels.scoring import Inputs, Scoring, reciprocal

Results = tuple[Float[Array, "b h q e"], Float[Array, "b h q"]]
SAVED = "flashlib.attention"  # what a policy of jax.checkpoint calls the forward pass's results


def _forward(inputs: Inputs, settings: Settings) -> tuple[Array, ...]:
    plan = forward_plan(inputs, settings.scoring, settings.limits)
    kernel = forward_for_few if plan and has_few_queries(inputs) else forward
    loops = functools.partial(xla.forward, scoring=settings.scoring)
    return run_pass(settings, kernel, plan, loops, inputs)


def _logsumexp(stats: Float[Array, "b h 2 q"], scoring: Scoring) -> Float[Array, "b h q"]:
    top, total = stats[:, :, 0], stats[:, :, 1]
    return jnp.where(total == 0, -jnp.inf, top * scoring.unit + jnp.log(total))


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def both_passes(inputs: Inputs, settings: Settings) -> Results:
    """The output and the logsumexp."""
    out, stats = _forward(inputs, settings)
    return out, _logsumexp(stats, settings.scoring)


def _forward_and_save(primals: Any, settings: Settings) -> tuple[Results, Any]:
    """The logsumexp is saved as its two terms: added, a large maximum would round the sum away."""
    inputs = custom_vjp_primal_tree_values(primals)
    out, stats = (checkpoint_name(x, SAVED) for x in _forward(inputs, settings))
    learnt_bias = inputs.bias if primals.bias is not None and primals.bias.perturbed else None
    return (out, _logsumexp(stats, settings.scoring)), (inputs, out, stats, learnt_bias)


def _delta(out: Array, d_out: Array, dtype: Any) -> Float[Array, "b h q"]:
    return (out.astype(dtype) * d_out.astype(dtype)).sum(axis=3)


def gradients_given(
    inputs: Inputs, settings: Settings, out: Array, lse: Array, d_out: Array
) -> tuple[Array, ...]:
    """dQ, dK and dV for the weights exp(logit - lse), where lse may cover further keys too."""
    rows = [lse / settings.scoring.unit, jnp.ones_like(lse), _delta(out, d_out, lse.dtype)]
    plan = backward_plan(inputs, settings.scoring, settings.limits)
    kernel = functools.partial(backward, keeps_inputs=True)
    loops = functools.partial(xla.backward, scoring=settings.scoring)
    return run_pass(settings, kernel, plan, loops, inputs, d_out, jnp.stack(rows, axis=2))


def _pull_back(settings: Settings, saved: Any, cotangents: Any) -> tuple[Inputs]:
    inputs, out, stats, learnt_bias = saved
    d_out, d_lse = cotangents
    scoring = settings.scoring
    d_out = jnp.zeros_like(out) if isinstance(d_out, SymbolicZero) else d_out
    delta = _delta(out, d_out, stats.dtype)
    if isinstance(d_lse, SymbolicZero):
        d_lse = None
    else:  # the logsumexp's gradient for each logit is that logit's weight
        delta, d_lse = delta - d_lse, d_lse[:, :, None]
    top, total = stats[:, :, 0], stats[:, :, 1]
    rows = jnp.stack([top, reciprocal(total), delta], axis=2)
    rows = jnp.where(total[:, :, None] == 0, 0, rows)  # a padded query may have left NaN

    def kernel(inputs: Inputs, d_out: Array, rows: Array, _: Array | None, **options: Any) -> Any:
        return backward(inputs, d_out, rows, keeps_inputs=False, **options)

    def loops(inputs: Inputs, d_out: Array, rows: Array, d_lse: Array | None, **wanted: Any) -> Any:
        rows = xla.with_exact_delta(inputs, d_out, rows, d_lse, scoring)
        return xla.backward(inputs, d_out, rows, scoring, **wanted)

    plan = backward_plan(inputs, scoring, settings.limits)
    dq, dk, dv = run_pass(settings, kernel, plan, loops, inputs, d_out, rows, d_lse)
    gradients = Inputs(dq, dk, dv, None, jax.tree.map(lambda _: None, inputs.mask))
    if learnt_bias is not None:  # loops, since it may be a sum over any of the kernel's grid axes
        (d_bias,) = loops(inputs, d_out, rows, d_lse, wanted=("bias",))
        gradients = gradients._replace(bias=d_bias)
    return (gradients if inputs.factor is None else _through_factor(gradients, inputs),)


def _through_factor(gradients: Inputs, inputs: Inputs) -> Inputs:
    """The passes leave a traced scale out of dQ and dK, so its own gradient needs no division."""
    factor = inputs.factor
    assert factor is not None
    q, dq, dk = (x.astype(factor.dtype) for x in (inputs.q, gradients.q, gradients.k))
    d_factor = jnp.where(dq == 0, 0, q * dq).sum(keepdims=True)  # padding may hold NaN
    dq, dk = ((x * factor).astype(inputs.q.dtype) for x in (dq, dk))
    return gradients._replace(q=dq, k=dk, factor=d_factor)


both_passes.defvjp(_forward_and_save, _pull_back, symbolic_zeros=True)
