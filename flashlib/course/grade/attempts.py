"""Which of the verdicts on an answer, at different points of a notebook, is its mark."""

import dataclasses
from typing import NamedTuple


class Mark(NamedTuple):
    verdict: str  # "passed", "not attempted", or "failed: " and the diagnosis
    mistakes: tuple[str, ...] = ()
    undefined: str = ""  # a name that the answer uses, and that had no value

    @property
    def is_pass(self) -> bool:
        return self.verdict == "passed"

    @property
    def is_attempt(self) -> bool:
        return self.verdict != NOT_ATTEMPTED.verdict

    @property
    def is_premature(self) -> bool:
        """Whether a cell further down may hold what the answer lacked."""
        return bool(self.undefined) or not self.is_attempt


PASSED, NOT_ATTEMPTED = Mark("passed"), Mark("not attempted")


@dataclasses.dataclass
class Attempts:
    """A learner runs cells in any order, so what stands below a check may have been checked too."""

    at_the_check: Mark = NOT_ATTEMPTED
    checked: object = None
    below_the_check: Mark = NOT_ATTEMPTED

    def add_check(self, fn: object, mark: Mark, has_the_exercises_name: bool) -> None:
        """Only the check of a new version takes back a pass."""
        is_new_version = has_the_exercises_name and fn is not self.checked
        if mark.is_attempt and (is_new_version or not self.mark.is_pass):
            self.at_the_check, self.checked = mark, fn
            self.below_the_check = NOT_ATTEMPTED

    def add_unchecked_version(self, mark: Mark) -> None:
        if mark.is_attempt:
            self.below_the_check = mark

    def add_retry(self, mark: Mark) -> None:
        """With a helper changed, which may be a mend or may be meant for something else."""
        if mark.is_pass or (mark.is_attempt and self.mark.is_premature):
            self.below_the_check = mark

    @property
    def mark(self) -> Mark:
        at, below = self.at_the_check, self.below_the_check
        return below if below.is_pass or (at.is_premature and below.is_attempt) else at
