"""The inputs of each exercise tell every one of its mistakes from the others."""

import functools
import importlib
import itertools
import math

import pytest

from flashlib.checks import catalogue, formulas, matching
from flashlib.checks.rubric import Outcome, Rubric
from flashlib.checks.verdict import Diagnosis


class Captured(BaseException):
    pass


def marking_of(name, monkeypatch):
    """The exercise's first Rubric or Formula, if it has one."""

    def capture(_answer, marking, *_, **__):
        raise Captured(marking)

    check = catalogue.exercises()[name].check
    for module in (check.__module__, "flashlib.checks.tiled_answers"):
        for function in ("check_values", "check_kernel", "check_formula"):
            monkeypatch.setattr(importlib.import_module(module), function, capture, raising=False)
    with pytest.raises(Captured) as caught:
        check(print)
    return caught.value.args[0]


def confusions_in_a_formula(formula):
    for name, keywords in formula.mistakes:
        try:
            formulas.check_formula(functools.partial(formula.model, **keywords), formula)
            yield name, "passed"
        except Diagnosis as found:
            if [*found.notes] != [name]:
                yield name, *found.notes


def confusions_in_a_rubric(rubric):
    cases = [rubric.cases[0], *rubric.fresh_cases]  # all that the earliest failure is tried on

    def results(keywords):
        try:
            return [case.in_float64(functools.partial(rubric.model, **keywords)) for case in cases]
        except (ValueError, IndexError):
            return None

    found = [(name, got) for name, keywords in rubric.mistakes if (got := results(keywords))]
    # Some mistakes show only on a trap, or not at all in this exercise.
    right = results({})
    found = [(name, got) for name, got in found if not are_alike(cases, got, right)]
    for (name, got), (other, expected) in itertools.combinations(found, 2):
        if name != other and are_alike(cases, got, expected):
            yield name, other


def are_alike(cases, got, expected):
    outcomes = map(Outcome, cases, got, expected)
    return all(matching.reproduces(lambda *_, x=x: tuple(x.expected), x) for x in outcomes)


@pytest.mark.parametrize(
    "name", sorted(catalogue.exercises().keys() - {"median_time", "choose_blocks"})
)
def test_no_two_mistakes_look_alike(name, monkeypatch):
    marking = marking_of(name, monkeypatch)
    confusions = confusions_in_a_rubric if isinstance(marking, Rubric) else confusions_in_a_formula
    assert sorted(set(confusions(marking))) == []


@pytest.mark.parametrize(
    "name", [n for n, x in catalogue.exercises().items() if "q" in x.arguments]
)
def test_attention_is_tried_at_a_scale_that_bf16_cannot_hold(name, monkeypatch):
    """At a head size of 16 or 64, scaling is exact wherever it is done."""
    q = marking_of(name, monkeypatch).cases[0].arrays[0]
    assert math.log(q.shape[-1], 4) % 1
