"""The exercises that everyone in a class is marked out of."""

import difflib
from collections.abc import Sequence

from flashlib.checks.catalogue import exercises
from flashlib.course.contents import lesson_range


def assigned_exercises(lessons: Sequence[str], names: Sequence[str]) -> list[str]:
    """In the course's order. If nothing is named, the whole course is assigned."""
    if not (lessons or names):
        return list(exercises())
    numbers = {number for text in lessons for number in _lesson_numbers(text)}
    for name in names:
        if name not in exercises():
            nearest = ", ".join(difflib.get_close_matches(name, exercises(), cutoff=0))
            raise ValueError(f"--exercises has {name!r}, which is none; the nearest are {nearest}")
    return [n for n, exercise in exercises().items() if n in names or exercise.lesson in numbers]


def _lesson_numbers(text: str) -> list[str]:
    known = sorted({exercise.lesson for exercise in exercises().values()})
    if numbers := lesson_range(text, known):
        return numbers
    raise ValueError(
        f"--lessons has {text!r}; pass lessons with exercises, from {known[0]} to {known[-1]}, "
        "as in 01 02 or 01-04"
    )
