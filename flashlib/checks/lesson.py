"""The form in which a lesson's file defines its exercises."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

from flashlib.checks.answer import Function
from flashlib.checks.words import Words

# It is given the answer. It raises a Diagnosis, or returns a remark to follow "passed", or None.
Check = Callable[[Function], str | None]


class Hints(NamedTuple):
    nudge: str
    approach: str
    nearly_the_code: str


@dataclasses.dataclass(frozen=True)
class Exercise:
    name: str
    lesson: str
    arguments: tuple[str, ...]
    look: str  # where no cause is proved, it follows "It may help to look at"
    hints: Hints
    check: Check
    diagnoses: Mapping[str, Words]  # its own, which come before those of diagnoses.toml


@dataclasses.dataclass(frozen=True)
class Lesson:
    number: str
    # What its notebook of exercises takes from the lessons' modules. `grade` runs these first,
    # so that a learner who deletes that cell loses nothing.
    imports: tuple[str, ...] = ()
    # The functions of its module that no answer to any exercise may call, since they do it all.
    whole_answers: tuple[str, ...] = ()
    exercises: list[Exercise] = dataclasses.field(default_factory=list)

    def exercise(
        self,
        name: str,
        *,
        arguments: tuple[str, ...],
        look: str,
        hints: Hints,
        diagnoses: Mapping[str, Words] | None = None,
    ) -> Callable[[Check], Check]:
        """Decorates the check of the lesson's next exercise."""

        def add(check: Check) -> Check:
            exercise = Exercise(name, self.number, arguments, look, hints, check, diagnoses or {})
            self.exercises.append(exercise)
            return check

        return add
