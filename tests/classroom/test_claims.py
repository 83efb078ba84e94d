import types

import numpy as np
import pytest

from flashlib.classroom import claim

READING = types.SimpleNamespace(time=None)
FALSE = [False, np.False_, lambda: False]
MISSING = [None, lambda: READING.time.value < 1, lambda: READING.time < 1, lambda: READING.time]


@pytest.fixture(autouse=True)
def as_a_learner(monkeypatch):
    monkeypatch.delenv("FLASHLIB_CLAIMS", raising=False)


@pytest.mark.parametrize("setting", ["", "strict"])
@pytest.mark.parametrize("holds", [True, np.True_, lambda: True])
def test_a_true_claim_says_nothing(holds, setting, capsys, monkeypatch):
    monkeypatch.setenv("FLASHLIB_CLAIMS", setting)
    assert claim("it fits", holds) is None
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("holds", FALSE)
def test_a_false_claim_says_so(holds, capsys):
    assert claim("it fits", holds) is None
    assert capsys.readouterr().out == (
        "The text says that it fits. With this code on this machine, that no longer holds.\n"
    )


@pytest.mark.parametrize("holds", MISSING)
def test_a_missing_number_is_not_called_false(holds, capsys):
    claim("it fits", holds)
    assert capsys.readouterr().out.endswith("cannot be checked, since a number is missing.\n")


@pytest.mark.parametrize("holds", FALSE + MISSING)
def test_both_raise_when_strict(holds, monkeypatch):
    monkeypatch.setenv("FLASHLIB_CLAIMS", "strict")
    with pytest.raises(AssertionError, match="The text says that it fits"):
        claim("it fits", holds)


@pytest.mark.parametrize(
    ("error", "holds"),
    [
        (AttributeError, lambda: READING.tiem),
        (TypeError, lambda: "1" < 2),
        (KeyError, lambda: {}["NoneType"]),
    ],
)
def test_any_other_error_is_raised(error, holds):
    with pytest.raises(error):
        claim("it fits", holds)
