"""How a check says no."""

import functools
import tomllib
import traceback
from collections.abc import Mapping
from pathlib import Path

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


class Diagnosis(Exception):
    """What a check raises: the names of the mistakes, and details to fill their words in with.

    It leaves the checker as a CheckFailed. `more` is text to follow those words.
    """

    def __init__(self, *mistakes: str, more: str = "", **details: object) -> None:
        super().__init__(*mistakes)
        self.mistakes, self.more, self.details = mistakes, more, details

    def in_words(self, own: Mapping[str, str]) -> str:
        """`own` has the words for those mistakes that belong to the exercise alone."""
        known = {**shared_diagnoses(), **own}
        words = " Also: ".join(known[name].format(**self.details) for name in self.mistakes)
        return f"{words}\n{self.more}" if self.more else words


@functools.cache
def shared_diagnoses() -> dict[str, str]:
    return tomllib.loads(Path(__file__).with_name("diagnoses.toml").read_text(encoding="utf-8"))
