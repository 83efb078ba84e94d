"""The verdict on one exercise, and all that was found in one notebook."""

from collections.abc import Sequence
from typing import NamedTuple


class Mark(NamedTuple):
    verdict: str  # "passed", "not attempted", or "failed: " and the diagnosis
    mistakes: Sequence[str] = ()

    @property
    def is_pass(self) -> bool:
        return self.verdict == PASSED.verdict

    @property
    def is_attempt(self) -> bool:
        return self.verdict != NOT_ATTEMPTED.verdict


PASSED, NOT_ATTEMPTED = Mark("passed"), Mark("not attempted")


class MarkSheet(NamedTuple):
    marks: dict[str, Mark]  # one for each assigned exercise
    remarks: Sequence[str] = ()  # on what was not run
    errors: Sequence[str] = ()  # that no failed check explains
