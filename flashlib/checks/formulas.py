"""Marks an answer that is one number, worked out from others."""

import dataclasses
import inspect
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import Case
from flashlib.checks.matching import explanation
from flashlib.checks.rubric import Mistake
from flashlib.checks.verdict import Diagnosis, given

WRONG_SCORE_SIZES: list[Mistake] = [("bytes_per_number", {"size": n}) for n in (1, 2, 8, 16, 32)]
DRAWS = 60  # inputs to mark with, and as many again to confirm a mistake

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
    # Kinds of input, by the words for them. A failure says which of them are always right.
    kinds: Mapping[str, Function] = dataclasses.field(default_factory=dict)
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
    results = [_result(fn, formula, x) for x in (*formula.examples, *formula.draws(seed=0))]
    if all(formula.agree(x.got, x.expected) for x in results):
        return
    results += [_result(fn, formula, x) for x in formula.draws(seed=1)]
    failed = [x for x in results if not formula.agree(x.got, x.expected)]

    def fits(keywords: Mapping[str, Any]) -> bool:
        tried = (failed[0], *results)
        return all(formula.agree(x.got, formula.model(*x.arguments, **keywords)) for x in tried)

    # One number says little, and two mistakes together would too often mimic a third.
    is_telling = len(failed) > 1 and len({x.got for x in results}) > 1
    found = explanation(formula.mistakes, fits, in_pairs=False) if is_telling else None
    found = found or next(_patterns(fn, formula, results), Diagnosis("wrong_values"))
    arguments, got, expected = failed[0]
    found.failing_input = Case("ordinary", (), arguments)
    found.findings = [
        f"It gives {got:,.15g}, where {expected:,.15g} is right.",
        _what_is_right(formula, results, failed),
    ]
    raise found


def _result(fn: Function, formula: Formula, arguments: Arguments) -> Result:
    got = one_number(Answer(fn), Case("ordinary", (), arguments))
    return Result(arguments, got, formula.model(*arguments))


def one_number(answer: Answer, case: Case) -> float:
    with given(case):
        results = answer(case)
        if len(results) != 1 or np.ndim(results[0]):
            raise Diagnosis("wrong_count", wanted="one number", got="several")
    return float(results[0])


def _what_is_right(formula: Formula, results: list[Result], failed: list[Result]) -> str:
    words = f"It is right on {len(results) - len(failed)} of the {len(results)} inputs tried"
    if sound := [x for x, holds in formula.kinds.items() if not any(holds(*y[0]) for y in failed)]:
        words += f", and on all those where {' or '.join(sound)}"
    is_near = all(x.expected % 1 == 0 and abs(x.got - x.expected) <= 1 for x in failed)
    return words + (". It is never out by more than 1." if is_near else ".")


def _patterns(fn: Function, formula: Formula, results: list[Result]) -> Iterator[Diagnosis]:
    """From the most telling to the least. Each holds for every one of the results."""
    if not any(x.got for x in results):
        yield Diagnosis("all_zero", name="the result")
    _, got, expected = max(results, key=lambda x: x.expected)
    factor, gap = got / expected, got - expected
    # A whole number may have been rounded after the mistake. Only large ones leave room for that.
    slack = 1 + factor if expected > 1000 and factor > 0.1 and abs(factor - 1) > 0.1 else 0
    if all(math.isclose(x.got, factor * x.expected, rel_tol=1e-6, abs_tol=slack) for x in results):
        yield Diagnosis(
            "off_by_a_factor", name="the result", factor=round(factor, 2) if slack else factor
        )
    if miscounted := _miscounted_terms(formula, results):
        yield Diagnosis("term_miscounted", terms="; ".join(miscounted))
    if all(formula.agree(x.got, x.expected + gap) for x in results):
        yield Diagnosis("off_by_a_constant", gap=gap)
    names = inspect.signature(formula.model).parameters
    for n, (name, values) in enumerate(zip(names, formula.choices, strict=False)):
        varied = ([(*x[:n], value, *x[n + 1 :]) for value in values] for x in formula.draws(seed=2))
        runs = ([_result(fn, formula, x) for x in run if formula.allows(*x)] for run in varied)
        if all(len({x.got for x in run}) <= 1 for run in runs):
            yield Diagnosis("argument_ignored", argument=name)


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
