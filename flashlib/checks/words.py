"""The words that the checks share, from diagnoses.toml."""

import tomllib
from pathlib import Path
from typing import NamedTuple


class Clue(NamedTuple):
    """Something that was seen, and that more than one mistake would give."""

    seen: str
    look: str = ""  # where to look, if not where the exercise says


Words = str | Clue  # a plain string names a cause, so it needs proof

_TABLES = tomllib.loads(Path(__file__).with_name("diagnoses.toml").read_text(encoding="utf-8"))
TRAPS = {kind: Clue(*words) for kind, words in _TABLES["traps"].items()}
SHARED: dict[str, Words] = {
    **{
        kind: trap._replace(seen=f"It is right on ordinary inputs, but not when {trap.seen}.")
        for kind, trap in TRAPS.items()
    },
    **{name: Clue(*words) for name, words in _TABLES["clues"].items()},
    **_TABLES["causes"],
}
