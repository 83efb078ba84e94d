"""Joins the forward and backward passes into one differentiable function."""

import dataclasses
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
from flashlib.kernels.formula import Formula
from flashlib.kernels.forward import forward
from flashlib.kernels.list_plan import for_lists
from flashlib.kernels.passes import run_pass
from flashlib.kernels.plan import backward_plan, forward_plan
from flashlib.kernels.scoring import Inputs, Saved, Scoring, Wants, reciprocal

Results = tuple[Float[Array, "b h q e"], Float[Array, "b h q"]]
SAVED = "flashlib.attention"  # what a policy of jax.checkpoint calls the forward pass's results


def _forward(inputs: Inputs, settings: Settings, wants: Wants) -> tuple[Array, ...]:
    plan = forward_plan(inputs, settings.scoring, settings.limits)
    plan = for_lists(plan, inputs, settings, is_forward=True)
    is_decoding = plan and has_few_queries(inputs) and not wants.gradients
    kernel = forward_for_few if is_decoding else functools.partial(forward, wants=wants)
    loops = functools.partial(xla.forward, scoring=settings.scoring, wants=wants)
    return run_pass(settings, kernel, plan, loops, inputs)


def _backward(
    inputs: Inputs, settings: Settings, saved: Saved, is_partial: bool
) -> tuple[Array, ...]:
    plan = backward_plan(inputs, settings.scoring, settings.limits)
    plan = for_lists(plan, inputs, settings, is_forward=False)
    kernel = functools.partial(backward, is_partial=is_partial)
    loops = functools.partial(xla.backward, scoring=settings.scoring, is_partial=is_partial)
    return run_pass(settings, kernel, plan, loops, inputs, saved)


def _logsumexp(stats: Float[Array, "b h 2 q"], scoring: Scoring) -> Float[Array, "b h q"]:
    row_max, row_sum = stats[:, :, 0], stats[:, :, 1]
    return jnp.where(row_sum == 0, -jnp.inf, row_max * scoring.unit + jnp.log(row_sum))


def unrounded_results(inputs: Inputs, settings: Settings) -> Results:
    """The logsumexp, and an output that is fine enough for `gradients_given`."""
    out, stats, *remainders = _forward(inputs, settings, Wants(logsumexp=True, gradients=True))
    out = sum((x.astype(stats.dtype) for x in remainders), out.astype(stats.dtype))
    return out, _logsumexp(stats, settings.scoring)


def gradients_given(
    inputs: Inputs, settings: Settings, out: Array, lse: Array, d_out: Array
) -> tuple[Array, ...]:
    """The backward pass for the weights exp(logit - lse), where lse covers further keys too."""
    stats = jnp.stack([lse / settings.scoring.unit, jnp.ones_like(lse), jnp.zeros_like(lse)], 2)
    return _backward(inputs, settings, Saved(d_out, (out,), stats), is_partial=True)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def both_passes(inputs: Inputs, settings: Settings, wants_lse: bool) -> Results:
    """The output and the logsumexp, which is rough unless it is wanted."""
    out, stats = _forward(inputs, settings, Wants(wants_lse, gradients=False))
    return out, _logsumexp(stats, settings.scoring)


def _forward_and_save(primals: Any, settings: Settings, wants_lse: bool) -> tuple[Results, Any]:
    """The logsumexp is saved as its two terms: added, a large maximum would round the sum away."""
    inputs = custom_vjp_primal_tree_values(primals)
    results = _forward(inputs, settings, Wants(wants_lse, gradients=True))
    out, stats, *remainders = (checkpoint_name(x, SAVED) for x in results)
    learnt_bias = inputs.bias if primals.bias is not None and primals.bias.perturbed else None
    if inputs.score_mod is not None:
        learnt = tuple(n for n, x in enumerate(primals.score_mod.terms) if _is_learnt(x))
        inputs = inputs._replace(score_mod=dataclasses.replace(inputs.score_mod, learnt=learnt))
    residuals = inputs, (out, *remainders), stats, learnt_bias
    return (out, _logsumexp(stats, settings.scoring)), residuals


def _is_learnt(primal: Any) -> bool:
    return primal.perturbed and jnp.issubdtype(primal.value.dtype, jnp.floating)


def _pull_back(settings: Settings, _: bool, residuals: Any, cotangents: Any) -> tuple[Inputs]:
    inputs, out, stats, learnt_bias = residuals
    row_max, row_sum = stats[:, :, 0], stats[:, :, 1]
    d_out, d_lse = (
        jnp.zeros_like(like) if isinstance(x, SymbolicZero) else x
        for x, like in zip(cotangents, (out[0], row_max), strict=True)
    )
    stats = jnp.stack([row_max, reciprocal(row_sum), d_lse], axis=2)
    stats = jnp.where(row_sum[:, :, None] == 0, 0, stats)  # a padded query may have left NaN
    saved = Saved(d_out, out, stats)
    dq, dk, dv, *d_terms = _backward(inputs, settings, saved, is_partial=False)
    gradients = jax.tree.map(lambda _: None, inputs)._replace(q=dq, k=dk, v=dv)
    if inputs.score_mod is not None:
        gradients = gradients._replace(score_mod=_of_terms(inputs.score_mod, d_terms))
    if learnt_bias is not None:  # loops, since it may be a sum over any of the kernel's grid axes
        gradients = gradients._replace(bias=xla.bias_gradient(inputs, saved, settings.scoring))
    return (gradients if inputs.factor is None else _through_factor(gradients, inputs),)


def _of_terms(formula: Formula, parts: list[Array]) -> Formula:
    gradients: list[Any] = [None] * len(formula.terms)
    for n, part in zip(formula.learnt, parts, strict=True):
        shared = [axis for axis in range(2) if formula.terms[n].shape[axis] == 1]
        gradients[n] = part.sum(shared, keepdims=True).astype(formula.terms[n].dtype)
    return Formula(formula.program, tuple(gradients))


def _through_factor(gradients: Inputs, inputs: Inputs) -> Inputs:
    """The passes leave a traced scale out of dQ and dK, so its own gradient needs no division."""
    factor = inputs.factor
    assert factor is not None
    q, dq, dk = (x.astype(factor.dtype) for x in (inputs.q, gradients.q, gradients.k))
    d_factor = jnp.where(dq == 0, 0, q * dq).sum(keepdims=True)  # padding may hold NaN
    dq, dk = ((x * factor).astype(inputs.q.dtype) for x in (dq, dk))
    return gradients._replace(q=dq, k=dk, factor=d_factor)


both_passes.defvjp(_forward_and_save, _pull_back, symbolic_zeros=True)
