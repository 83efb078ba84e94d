"""What the tests of each lesson's exercises share."""

import pytest

import flashlib


def failure_of(name, fn):
    with pytest.raises(flashlib.CheckFailed) as caught:
        flashlib.check(name, fn)
    is_run = caught.value.mistakes not in [("not_attempted",), ("wrong_signature",)]
    assert ("\nThe input: " in str(caught.value)) == is_run, caught.value
    return caught.value


def each_wrong_answer(catalogue):
    """A catalogue is {exercise: [(mistakes, old text, new text, ...)]}: how to spoil each."""
    entries = [
        pytest.param(name, set(mistakes.split()), changes, id=f"{name}-{mistakes}")
        for name, ways in catalogue.items()
        for mistakes, *changes in ways
    ]
    return pytest.mark.parametrize(("name", "mistakes", "changes"), entries)
