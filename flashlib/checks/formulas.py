"""Marks an answer that is one number, worked out from others."""

import dataclasses
import functools
import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import Case
from flashlib.checks.matching import combinations
from flashlib.checks.rubric import Mistake
from flashlib.checks.verdict import Diagnosis, given

WRONG_SCORE_SIZES: list[Mistake] = [("bytes_per_number", {"size": n}) for n in (1, 2, 8, 16, 32)]
DRAWS = 60  # inputs to mark with, and as many again to confirm a mistake
FEW = 12  # right results, without which it means little where the wrong ones lie
TOGETHER = 3  # the most mistakes that are looked for at once

Arguments = tuple[Any, ...]


@dataclasses.dataclass(frozen=True)
class Formula:
    model: Function  # right, unless it is given a mistake's keywords
    mistakes: Sequence[Mistake]
    examples: Sequence[Arguments]  # small ones first, since the first that fails is shown
    choices: Sequence[Sequence[Any]]  # for each argument, the values that inputs are drawn from
    allows: Function = lambda *_: True
    # If it is a sum: each term, by the words for it. The learner's count of each is then fitted.
    terms: Mapping[str, Function] = dataclasses.field(default_factory=dict)
    # An answer that fails only where one or two of these hold has the mistakes they are named for.
    fails_only: Mapping[str, Function] = dataclasses.field(default_factory=dict)
    if_one_out: str | None = None  # the mistake of an answer that is never further out than that
    tolerance: float = 1e-12

    def draws(self, seed: int) -> list[Arguments]:
        rng = random.Random(seed)
        drawn = (tuple(map(rng.choice, self.choices)) for _ in range(20 * DRAWS))
        return list(dict.fromkeys(x for x in drawn if self.allows(*x)))[:DRAWS]

    def agree(self, a: float, b: float) -> bool:
        return math.isclose(a, b, rel_tol=self.tolerance)


class Result(NamedTuple):
    arguments: Arguments
    got: float
    expected: float


def check_formula(fn: Function, formula: Formula) -> None:
    answer = Answer(fn)

    def result(arguments: Arguments) -> Result:
        return Result(
            arguments,
            one_number(answer, Case("ordinary", (), arguments)),
            formula.model(*arguments),
        )

    results = list(map(result, [*formula.examples, *formula.draws(seed=0)]))
    if not (failed := [x for x in results if not formula.agree(x.got, x.expected)]):
        return
    results += map(result, formula.draws(seed=1))
    found = next(_explanations(formula, results, result), Diagnosis("unnamed"))
    arguments, got, expected = failed[0]
    found.failing_input = Case("ordinary", (), arguments)
    found.findings = [f"It gives {got:,.15g}, where {expected:,.15g} is right."]
    raise found


def one_number(answer: Answer, case: Case) -> float:
    with given(case):
        results = answer(case)
        if len(results) != 1 or np.ndim(results[0]):
            raise Diagnosis("wrong_count", wanted="one number", got="several")
    return float(results[0])


def _explanations(
    formula: Formula, results: list[Result], result: Callable[[Arguments], Result]
) -> Iterator[Diagnosis]:
    """From the most telling to the least. Each holds for every one of the results."""
    failed = [x for x in results if not formula.agree(x.got, x.expected)]
    for names, keywords in combinations(formula.mistakes, TOGETHER, alone=formula.mistakes):
        model = functools.partial(formula.model, **keywords)
        if all(formula.agree(x.got, model(*x.arguments)) for x in (failed[0], *results)):
            yield Diagnosis(*names)
    is_often_right = len(results) - len(failed) >= FEW
    if is_often_right and all(x.expected > 2**24 for x in failed):
        yield Diagnosis("too_few_bits")
    for position in range(len(formula.choices)):
        changes = _changes_with(position, formula, result)
        if changes and not any(got for got, _ in changes):
            yield Diagnosis("argument_ignored", position=position)
        if changes and all(got * expected < 0 for got, expected in changes):
            yield Diagnosis("argument_inverted", position=position)
    factor, gap = failed[0].got / (failed[0].expected or 1), failed[0].got - failed[0].expected
    if all(formula.agree(x.got, factor * x.expected) for x in results):
        yield Diagnosis("off_by_a_factor", name="the result", factor=factor)
    if all(formula.agree(x.got, x.expected + gap) for x in results):
        yield Diagnosis("off_by_a_constant", gap=gap)
    if miscounted := _miscounted_terms(formula, results):
        yield Diagnosis("term_miscounted", terms="; ".join(miscounted))
    if all(x.expected % 1 == 0 for x in results) and all(x.got % 1 for x in failed):
        yield Diagnosis("not_whole")
    if formula.if_one_out and all(abs(x.got - x.expected) <= 1 for x in failed):
        yield Diagnosis(formula.if_one_out)
    places = formula.fails_only
    for names in [*((name,) for name in places), *itertools.combinations(places, 2)]:
        is_within = (any(places[n](*x.arguments) for n in names) for x in failed)
        if is_often_right and all(is_within):
            yield Diagnosis(*names)


def _changes_with(
    position: int, formula: Formula, result: Callable[[Arguments], Result]
) -> list[tuple[float, float]]:
    """Where this argument alone moves the right result: how far the answer's goes, and that."""
    changes = []
    for arguments in formula.draws(seed=2):
        ends = min(formula.choices[position]), max(formula.choices[position])
        pair = [(*arguments[:position], end, *arguments[position + 1 :]) for end in ends]
        if all(formula.allows(*x) for x in pair):
            low, high = map(result, pair)
            changes.append((high.got - low.got, high.expected - low.expected))
    return [(got, expected) for got, expected in changes if expected]


def _miscounted_terms(formula: Formula, results: list[Result]) -> list[str]:
    if not formula.terms:
        return []
    shares = np.array(
        [[term(*x.arguments) / x.expected for term in formula.terms.values()] for x in results]
    )
    ratios = np.array([x.got / x.expected for x in results])
    counts = np.linalg.lstsq(shares, ratios)[0]
    if not np.allclose(shares @ counts, ratios, rtol=1e-9, atol=0):
        return []
    fractions = (Fraction(count).limit_denominator(1024) for count in counts)
    pairs = zip(formula.terms, fractions, strict=True)
    return [f"{words} at {count} times the true size" for words, count in pairs if count != 1]
