"""Keeps whatever the keys have in common out of dQ = dS K.

A row of dS sums to zero, or to the logsumexp's gradient, so a part common to the keys should
cancel. Rounding D and dS leaves an excess in that sum, and dQ would get the excess times the common
part. So the backward pass also finds each query's mean key, P K, and takes that product out again.
"""

from collections.abc import Sequence

import jax.numpy as jnp

from flashlib.kernels.formula import Scores
from flashlib.kernels.scoring import Scoring, reciprocal


def count_unrounded(scoring: Scoring) -> int:
    return 2 * scoring.is_curved + (scoring.mod == "bends")


def through_curve(
    p: Scores, d_logits: Scores, products: Scores, slope: Scores | None, scoring: Scoring
) -> tuple[Scores, Scores, list[Scores]]:
    """A tile's weights for the mean key, its dS, and what `excess` needs summed unrounded.

    `slope` is the derivative of a `score_mod` that bends the scores.
    """
    if scoring.cap:
        of_cap = scoring.cap_derivative(products)
        slope = of_cap if slope is None else slope * of_cap
    if slope is None:
        return p, d_logits, []
    ds, weights = d_logits * slope, p * slope
    return weights, ds, [ds, d_logits, *([jnp.abs(weights)] if scoring.mod == "bends" else [])]


def error_of_d(sums: Sequence[Scores], d_lse: Scores) -> Scores:
    """Past a curve, from the same sums as `excess`. Each logit's gradient has its weight of it."""
    return sums[3] - d_lse


def excess(sums: Sequence[Scores], d_lse: Scores, scoring: Scoring) -> Scores:
    """How many times the weights' product with K is to be taken from dS K.

    `sums` are over a query's keys: of the weights and of dS, both rounded, and then the others.
    """
    weight, ds, *unrounded = sums
    if not scoring.is_curved:
        return (ds - d_lse) * reciprocal(weight)
    # Past a curve, dS has no known sum. So its own rounding and D's error are found apart.
    exact_ds, _, *sizes = unrounded
    if not sizes:
        return (ds - exact_ds) * reciprocal(weight) + error_of_d(sums, d_lse)
    # Weights of both signs may sum to nearly 0. If they have one sign, this too is 1 / weight.
    inverse = reciprocal(sizes[0])
    return (ds - exact_ds) * inverse * (weight * inverse) + error_of_d(sums, d_lse)
