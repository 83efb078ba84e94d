"""What an exercise tells the machinery about its right answer, and about the wrong ones."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import Case, Values, matches
from flashlib.checks.verdict import Diagnosis

Mistake = tuple[str, dict[str, Any]]  # its name, and the keywords that make the model commit it
# It is given the answer, the right model and a case that fails, and may run the answer again.
Probe = Callable[[Answer, Function, Case], Diagnosis | None]


@dataclasses.dataclass(frozen=True)
class Rubric:
    model: Function  # right, unless it is given a mistake's keywords
    cases: Sequence[Case]
    fresh_cases: Sequence[Case]  # of other sizes, and run only to confirm a suspected mistake
    mistakes: Sequence[Mistake] = ()
    outputs: tuple[str, ...] = ("the output",)
    small_cases: Sequence[Case] = ()  # in order of size, for showing a failure
    # By the name of a mistake: an input that it survives, then others that differ in that alone.
    contrasts: Mapping[str, Sequence[Case]] = dataclasses.field(default_factory=dict)
    one_tile: Case | None = None  # if nothing else tells, is it at least right for this?
    probe: Probe | None = None
    has_empty_rows: bool = False  # some tile is wholly hidden from some of its queries
    if_unstable: str | None = None  # the mistake behind any overflow on large inputs alone
    traps: Mapping[str, str] = dataclasses.field(default_factory=dict)  # by a case's kind


class Outcome(NamedTuple):
    case: Case
    got: list[Values]
    expected: list[Values]

    @property
    def is_right(self) -> bool:
        return matches(self.got, self.expected, self.case.tolerance)


def outcome_of(answer: Answer, model: Function, case: Case) -> Outcome:
    return Outcome(case, answer.values(case), answer.expected(model, case))
