"""What the tests of each lesson's exercises share."""

import pytest

import flashlib
from tools import answers


def failure_of(name, fn):
    with pytest.raises(flashlib.CheckFailed) as caught:
        flashlib.check(name, fn)
    is_run = caught.value.mistakes not in [("not_attempted",), ("wrong_signature",)]
    assert ("\nThe input: " in str(caught.value)) == is_run, caught.value
    is_proved = caught.value.mistakes != ("unnamed",)
    assert ("No cause is proved" in str(caught.value)) != is_proved, caught.value
    return caught.value


def notes_of(failure):
    """The names of its causes, and of its clues with a `?` after each."""
    clues = (f"{clue.replace(' ', '_')}?" for clue in failure.clues)
    return {*failure.mistakes, *clues} - {"unnamed"}


def each_fails(catalogue):
    """A test of {exercise: [(mistakes, old text, new text, ...)]}: ways to spoil a solution."""
    entries = [
        pytest.param(name, set(mistakes.split()), changes, id=f"{name}-{mistakes}")
        for name, ways in catalogue.items()
        for mistakes, *changes in ways
    ]

    @pytest.mark.parametrize(("name", "mistakes", "changes"), entries)
    def test(name, mistakes, changes):
        failure = failure_of(name, answers.edited(name, *changes))
        assert notes_of(failure) == mistakes, failure

    return test


def each_passes(rewordings):
    """A test of [(exercise, [old text, new text, ...])]: changes that leave a solution right."""

    @pytest.mark.parametrize(("name", "changes"), rewordings)
    def test(name, changes, capsys):
        flashlib.check(name, answers.edited(name, *changes))
        assert capsys.readouterr().out.startswith(f"{name}: passed")

    return test
