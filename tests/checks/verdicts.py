"""What the tests of each lesson's exercises share."""

import pytest

import flashlib
from tests.measure.compiling import needs_compiler
from tools import answers


def failure_of(name, fn):
    with pytest.raises(flashlib.CheckFailed) as caught:
        flashlib.check(name, fn)
    return caught.value


def starter(name):
    """The function that the learner is given."""
    return answers.define(name, answers.cells("starter")[name][1])


def each_wrong_answer(catalogue, by_the_compiler=None):
    """A catalogue is {exercise: [(mistakes, old text, new text, ...)]}: how to spoil each."""
    entries = [
        pytest.param(name, set(mistakes.split()), changes, id=f"{name}-{mistakes}", marks=marks)
        for part, marks in ((catalogue, ()), (by_the_compiler or {}, needs_compiler))
        for name, ways in part.items()
        for mistakes, *changes in ways
    ]
    return pytest.mark.parametrize(("name", "mistakes", "changes"), entries)
