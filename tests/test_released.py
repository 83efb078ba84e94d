"""A program written against a release must go on working. `make test-release` runs some."""

import json
from pathlib import Path

import pytest

from tools import surface
from tools.lessons import ROOT

LISTINGS = sorted(Path(__file__).with_name("released").glob("*.json"))


def by_position_and_by_keyword(parameters):
    stars = [n for n, name in enumerate(parameters) if name.startswith("*")]
    end = stars[0] if stars else len(parameters)
    return parameters[:end], {name for name in parameters[end:] if name != "*"}


def takes_every_call(new, old):
    if None in (new, old):
        return old is None
    old_positions, old_keywords = by_position_and_by_keyword(old)
    new_positions, _ = by_position_and_by_keyword(new)
    kept = new_positions if "*args" in old else new_positions[: len(old_positions)]
    are_optional = all("=" in name or name.startswith("*") for name in set(new) - set(old))
    return kept == old_positions and old_keywords <= set(new) and are_optional


@pytest.mark.parametrize(
    ("old", "new", "is_kept"),
    [
        ("a b=1", "a b=1 c=2 * d=3", True),
        ("a * b=1 c=2", "a * c=2 b=1", True),
        ("a * b=1", "a b=1", True),
        ("a b=1", "a * b=1", False),
        ("a b=1", "a c=2 b=1", False),
        ("a b=1", "a b=2", False),
        ("a b", "a c", False),
        ("a", "a * b", False),
        ("a * b=1", "a", False),
        ("a *args", "a b=1 *args", False),
    ],
)
def test_which_changes_to_a_signature_keep_every_call_working(old, new, is_kept):
    assert takes_every_call(new.split(), old.split()) == is_kept


def test_every_released_name_exercise_and_flag_is_still_there_and_takes_the_same_calls():
    released = [
        entry for path in LISTINGS for entry in json.loads(path.read_text(encoding="utf-8")).items()
    ]
    assert len(released) > 200
    today = dict([*surface.exercises(ROOT), *surface.commands(ROOT)])
    today |= {
        name: surface.parameters(name) for name, _ in released if name.startswith("flashlib.")
    }
    assert [name for name, _ in released if name not in today] == []
    for name in ("flashlib.attention", "flashlib.api.attention"):  # a break that CHANGELOG.md lists
        today[name] = [x.replace("query_offset=None", "query_offset=0") for x in today[name]]
    changed = {
        name: today[name] for name, old in released if not takes_every_call(today[name], old)
    }
    assert changed == {}
