"""Keeps whatever the keys have in common out of dQ = dS K.

A row of dS sums to zero, or to the logsumexp's gradient, so a part common to the keys should
cancel. Rounding D and dS leaves an excess in that sum, and dQ would get the excess times the common
part. So the backward pass also finds each query's mean key, P K, and takes that product out again.
"""

from collections.abc import Sequence

from flashlib.kernels.scoring import Scores, Scoring, reciprocal


def count_unrounded(scoring: Scoring) -> int:
    return 2 if scoring.cap else 0


def through_cap(
    p: Scores, d_logits: Scores, products: Scores, scoring: Scoring
) -> tuple[Scores, Scores, list[Scores]]:
    """A tile's weights for the mean key, its dS, and what `excess` needs summed unrounded."""
    if not scoring.cap:
        return p, d_logits, []
    derivative = scoring.cap_derivative(products)
    ds = d_logits * derivative
    return p * derivative, ds, [ds, d_logits]


def excess(sums: Sequence[Scores], d_lse: Scores, scoring: Scoring) -> Scores:
    """How many times the weights' product with K is to be taken from dS K.

    `sums` are over a query's keys: of the weights and of dS, both rounded, and then the others.
    """
    weight, ds, *unrounded = sums
    if not scoring.cap:
        return (ds - d_lse) * reciprocal(weight)
    # Past a cap, dS has no known sum. So its own rounding and D's error are found apart.
    exact_ds, d_logits = unrounded
    return (ds - exact_ds) * reciprocal(weight) + (d_logits - d_lse)
