"""Finds the mistaken model that an answer matches, and confirms it on fresh inputs."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import ROUGH, Values, is_wrong
from flashlib.checks.rubric import Mistake, Outcome, Rubric, outcome_of
from flashlib.checks.verdict import Diagnosis

# The numbers in an input, times the pairs of mistakes to try on it, that take a second or two.
# On a large input only the head of a list is tried in pairs, so the commonest mistakes go first.
PAIR_BUDGET = 10_000_000

Candidate = tuple[tuple[str, ...], dict[str, Any]]  # names, and the keywords that commit them all


def matching_mistakes(
    answer: Answer, rubric: Rubric, failure: Outcome, others: Sequence[Outcome]
) -> Diagnosis | None:
    """The fewest mistakes that explain the failure, the other outcomes, and then fresh ones."""

    @functools.cache
    def fresh() -> list[Outcome]:
        return [outcome_of(answer, rubric.model, case) for case in rubric.fresh_cases]

    mistakes = rubric.mistakes
    is_trap = failure.case.kind != "ordinary"
    paired = mistakes[: math.isqrt(2 * PAIR_BUDGET // failure.case.size)]
    for names, keywords in combinations(paired, 1 if is_trap else 2, alone=mistakes):
        model = functools.partial(rubric.model, **keywords)
        is_explained = reproduces(model, failure) and _is_defined_where_wrong(model, failure)
        is_explained = is_explained and all(reproduces(model, outcome) for outcome in others)
        if is_explained and all(reproduces(model, outcome) for outcome in fresh()):
            return Diagnosis(*names)
    return None


def combinations(
    mistakes: Sequence[Mistake], most: int, alone: Sequence[Mistake]
) -> Iterator[Candidate]:
    """Each of `alone`, then up to `most` of `mistakes` that can be made together."""
    yield from (((name,), keywords) for name, keywords in alone)
    for count in range(2, most + 1):
        for group in itertools.combinations(mistakes, count):
            keywords = {key: value for _, own in group for key, value in own.items()}
            if len(keywords) == sum(len(own) for _, own in group):
                yield tuple(dict.fromkeys(name for name, _ in group)), keywords


def reproduces(model: Function, outcome: Outcome) -> bool:
    try:
        mistaken = outcome.case.in_float64(model)
    except (ValueError, IndexError):  # the mistake is impossible with these shapes
        return False
    # The failure must be told from the right values, so the tolerance is at most doubled for bf16.
    tolerance = min(10 * outcome.case.tolerance, 2 * ROUGH)
    return all(_agree(*pair, tolerance) for pair in zip(outcome.got, mistaken, strict=True))


def _is_defined_where_wrong(model: Function, failure: Outcome) -> bool:
    """A model that is NaN wherever the answer is wrong has explained nothing."""
    case, got, expected = failure
    results = zip(got, expected, case.in_float64(model), strict=True)
    return any((is_wrong(a, b, case.tolerance) & ~np.isnan(x)).any() for a, b, x in results)


def _agree(got: Values, mistaken: Values, tolerance: float) -> bool:
    """A NaN is no evidence: any fault may give one, and an answer may put anything in its place."""
    is_defined = ~np.isnan(mistaken)
    if got.shape != mistaken.shape or is_defined.mean() < 1 / 8:
        return False
    return not (is_wrong(got, mistaken, tolerance) & is_defined).any()
