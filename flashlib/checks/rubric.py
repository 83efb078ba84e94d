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
    fresh_cases: Sequence[Case]  # small, and run only to prove a suspected mistake
    mistakes: Sequence[Mistake] = ()
    outputs: tuple[str, ...] = ("the output",)
    small_cases: Sequence[Case] = ()  # in order of size, for showing a failure
    # By the name of a clue: an easy input, then others that differ from it in that alone.
    contrasts: Mapping[str, Sequence[Case]] = dataclasses.field(default_factory=dict)
    probe: Probe | None = None


class Outcome(NamedTuple):
    case: Case
    got: list[Values]
    expected: list[Values]

    @property
    def is_right(self) -> bool:
        return matches(self.got, self.expected, self.case.tolerance)


def outcome_of(answer: Answer, model: Function, case: Case) -> Outcome:
    return Outcome(case, answer.values(case), answer.expected(model, case))


def comparable(answer: Answer, model: Function, case: Case) -> Outcome | None:
    """None if the answer raises an error, or gives other shapes."""
    try:
        outcome = outcome_of(answer, model, case)
    except Diagnosis:
        return None
    is_alike = [x.shape for x in outcome.got] == [x.shape for x in outcome.expected]
    return outcome if is_alike else None
