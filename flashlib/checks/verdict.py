"""How a check says no."""

import functools
import tomllib
import traceback
from pathlib import Path
from typing import Any

from flashlib.checks.provenance import is_learners


class CheckFailed(AssertionError):
    """The answer is not right. The message says why, and `mistakes` names each mistake found."""

    def __init__(self, message: str, mistakes: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.mistakes = mistakes

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows: the learner's own lines and the diagnosis, without our frames."""
        frames = traceback.extract_tb(self.__cause__.__traceback__) if self.__cause__ else []
        own = traceback.format_list([frame for frame in frames if is_learners(frame.filename)])
        return [*own, f"CheckFailed: {self}"]


@functools.cache
def texts(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8"))


def diagnosis(*mistakes: str, more: str = "", **details: object) -> CheckFailed:
    """The words for these mistakes, from diagnoses.toml."""
    words = " Also: ".join(texts("diagnoses")[name].format(**details) for name in mistakes)
    return CheckFailed("\n".join(filter(None, [words, more])), mistakes)
