"""How a check says no."""

import contextlib
import functools
import tomllib
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from flashlib.checks.cases import Case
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


class TileMap(NamedTuple):
    """Which tiles of an array are wrong."""

    title: str
    wrong: Bool[np.ndarray, "rows columns"]
    tile: tuple[int, int]  # its height and width
    axes: tuple[str, str] = ("row", "column")

    def in_words(self) -> str:
        rows = (" ".join("✗" if wrong else "·" for wrong in row) for row in self.wrong)
        down, across = self.axes
        heading = f"  {self.title}, {down} tiles down and {across} tiles across"
        return "\n".join([heading, *(f"    {row}" for row in rows)])


class Diagnosis(Exception):
    """What a check raises: the names of the mistakes, and details to fill their words in with.

    It leaves the checker as a CheckFailed. `more` is text to follow those words.
    """

    def __init__(
        self, *mistakes: str, more: str = "", position: int = 0, **details: object
    ) -> None:
        super().__init__(*mistakes)
        self.position = position  # of the argument that the words speak of, if they do
        self.mistakes, self.more, self.details = mistakes, more, details
        self.failing_input: Case | str | None = None
        self.findings: list[str] = []  # what is wrong with the results for that input
        self.maps: list[TileMap] = []

    def in_words(self, own: Mapping[str, str], arguments: Sequence[str]) -> str:
        """`own` has the words for those mistakes that belong to the exercise alone."""
        known = {**shared_diagnoses(), **own}
        names = getattr(self.failing_input, "names", ()) or arguments
        details = self.details | {"argument": names[self.position]}
        lines = [" Also: ".join(known[name].format(**details) for name in self.mistakes)]
        lines += [self.more] if self.more else []
        if shown := self.failing_input:
            words = shown if isinstance(shown, str) else shown.in_words(names)
            lines += [f"The input: {words}.", *self.findings]
        if self.maps:
            lines.append("The tiles, for an input that has several (✗ wrong, · right):")
        return "\n".join([*lines, *(tiles.in_words() for tiles in self.maps)])


@contextlib.contextmanager
def given(failing_input: Case | str) -> Iterator[None]:
    """A Diagnosis that is raised inside shows this input, unless it has one already."""
    try:
        yield
    except Diagnosis as found:
        found.failing_input = found.failing_input or failing_input
        raise


@functools.cache
def shared_diagnoses() -> dict[str, str]:
    return tomllib.loads(Path(__file__).with_name("diagnoses.toml").read_text(encoding="utf-8"))
