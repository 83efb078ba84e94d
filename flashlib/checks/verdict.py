"""How a check says no."""

import contextlib
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from flashlib.checks.cases import Case
from flashlib.checks.provenance import is_learners
from flashlib.checks.words import SHARED, Clue, Words


class CheckFailed(AssertionError):
    """The answer is not right. `mistakes` names each cause that was proved, or is ("unnamed",)."""

    def __init__(
        self, message: str, mistakes: tuple[str, ...] = (), clues: tuple[str, ...] = ()
    ) -> None:
        super().__init__(message)
        self.mistakes, self.clues = mistakes, clues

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
    """What a check raises: the names of causes and clues, and details to fill their words in with.

    It leaves the checker as a CheckFailed. `more` is text to follow those words.
    """

    def __init__(self, *names: str, more: str = "", **details: object) -> None:
        super().__init__(*names)
        self.notes, self.more = dict.fromkeys(names, details), more
        self.failing_input: Case | str | None = None
        self.findings: list[str] = []  # what is wrong with the results for that input
        self.maps: list[TileMap] = []

    def add(self, *others: "Diagnosis | None") -> "Diagnosis":
        for other in filter(None, others):
            self.notes |= other.notes
            self.maps += other.maps
        return self

    def as_failure(
        self, name: str, own: Mapping[str, Words], arguments: Sequence[str], look: str, hint: int
    ) -> CheckFailed:
        """`own` and `look` are the exercise's. The first line has any causes, or else a clue."""
        causes, clues = {}, {}
        for note, details in self.notes.items():
            if isinstance(words := own.get(note) or SHARED[note], Clue):
                clues[note] = Clue(*(text.format(**details) for text in words))
            else:
                causes[note] = words.format(**details)
        lines = [" Also: ".join(causes.values()), *(x.seen for x in clues.values()), self.more]
        if isinstance(shown := self.failing_input, Case):
            shown = shown.in_words(shown.names or arguments)
        lines += [f"The input: {shown}.", *self.findings] if shown else []
        if self.maps:
            lines.append("The tiles, for an input that has several (✗ wrong, · right or nearly):")
            lines += [tiles.in_words() for tiles in self.maps]
        if not causes:
            places = "; or at ".join(dict.fromkeys(x.look or look for x in clues.values()))
            lines.append(f"No cause is proved. It may help to look at {places}.")
            lines.append(f'For a hint, run flashlib.hint("{name}", {hint}).')
        message = "\n".join(filter(None, lines))
        return CheckFailed(f"{name}: {message}", tuple(causes) or ("unnamed",), tuple(clues))


@contextlib.contextmanager
def given(failing_input: Case | str) -> Iterator[None]:
    """A Diagnosis that is raised inside shows this input, unless it has one already."""
    try:
        yield
    except Diagnosis as found:
        found.failing_input = found.failing_input or failing_input
        raise
