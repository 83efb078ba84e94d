"""Finds every file in `lessons/`, so that no list of the exercises has to be kept."""

import difflib
import functools
import importlib
import pkgutil

from flashlib.checks import lessons as folder
from flashlib.checks.lesson import Exercise, Lesson


@functools.cache
def lessons() -> list[Lesson]:
    """In the course's order."""
    files = pkgutil.iter_modules(folder.__path__, prefix=f"{folder.__name__}.")
    found = [importlib.import_module(file.name).lesson for file in files]
    return sorted(found, key=lambda lesson: lesson.number)


@functools.cache
def exercises() -> dict[str, Exercise]:
    """By name, in the course's order."""
    found: dict[str, Exercise] = {}
    for lesson in lessons():
        for exercise in lesson.exercises:
            if earlier := found.get(exercise.name):
                raise ValueError(
                    f"lessons {earlier.lesson} and {lesson.number} both define the exercise "
                    f"{exercise.name!r}; rename the newer one"
                )
            found[exercise.name] = exercise
    return found


def find_exercise(name: str) -> Exercise:
    if not isinstance(name, str):
        raise TypeError(
            f"name is a {type(name).__name__}; pass the exercise's name first, as a string"
        )
    if name not in exercises():
        nearest = difflib.get_close_matches(name, exercises(), n=3, cutoff=0)
        raise ValueError(f"there is no exercise {name!r}; the nearest are {', '.join(nearest)}")
    return exercises()[name]
