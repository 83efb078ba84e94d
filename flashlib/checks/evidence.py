"""What the learner is shown of a failure: a small input, a wrong number, and the wrong tiles."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool

from flashlib.checks.answer import Answer
from flashlib.checks.cases import ROUGH, is_wrong
from flashlib.checks.rubric import Outcome, Rubric, comparable
from flashlib.checks.verdict import Diagnosis, TileMap

MOST_RUNS = 3  # of numbers in a list


def smallest(answer: Answer, rubric: Rubric, failure: Outcome) -> Outcome:
    for case in rubric.small_cases if failure.case.kind == "ordinary" else ():
        if (outcome := comparable(answer, rubric.model, case)) and not outcome.is_right:
            return outcome
    return failure


def shown(found: Diagnosis, failure: Outcome, names: Sequence[str]) -> Diagnosis:
    """The diagnosis with this input, its first wrong numbers, and the rows that are right."""
    found.failing_input, tolerance = failure.case, failure.case.tolerance
    nearly = f", to within {tolerance:.0%} of the largest value," if tolerance >= ROUGH else ""
    for name, got, expected in zip(names, failure.got, failure.expected, strict=True):
        if not (wrong := is_wrong(got, expected, tolerance)).any():
            found.findings.append(f"All of {name} is right{nearly.rstrip(',')}.")
            continue
        where = tuple(map(int, np.argwhere(wrong)[0]))
        subject = f"At {list(where)}, {name}" if where else name.capitalize()
        words = f"{subject} is {got[where]:.5g}, and should be {expected[where]:.5g}."
        if where:
            rows = zip(got, expected, strict=True)  # where the tolerance is loose, each by itself
            wrong = np.array([is_wrong(*row, tolerance) for row in rows]) if nearly else wrong
            right = np.flatnonzero(~wrong.reshape(len(wrong), -1).any(axis=1))
            part = ("entry", "entries") if got.ndim == 1 else ("row", "rows")
            some = f" It is right{nearly} in {listed(right, *part)}."
            words += "" if got.ndim > 2 else some if len(right) else f" No {part[0]} is right."
        found.findings.append(words)
    return found


def maps(failure: Outcome, names: Sequence[str]) -> list[TileMap]:
    case, results = failure.case, zip(names, failure.got, failure.expected, strict=True)
    return [
        tile_map(name, is_wrong(got, expected, case.tolerance), case.block)
        for name, got, expected in results
        if got.ndim > 1
    ]


def tile_map(title: str, wrong: Bool[np.ndarray, "..."], block: int, **axes: Any) -> TileMap:
    wrong = wrong.reshape(len(wrong), -1)
    # An array that is smaller than a few tiles is cut finer, so that there is something to see.
    height, width = (min(block, math.ceil(n / 2)) for n in wrong.shape)
    rows = np.logical_or.reduceat(wrong, range(0, wrong.shape[0], height), axis=0)
    tiles = np.logical_or.reduceat(rows, range(0, wrong.shape[1], width), axis=1)
    return TileMap(title, tiles, (height, width), **axes)


def listed(numbers: Iterable[int], one: str = "key", many: str = "keys") -> str:
    """Such as "keys 0 to 31 and 64"."""
    values = np.array(list(numbers))
    if len(values) < 2:
        return f"{one} {values[0]}" if len(values) else f"no {one}"
    runs = np.split(values, np.flatnonzero(np.diff(values) != 1) + 1)
    words = [f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs]
    *first, last = words if len(words) <= MOST_RUNS + 1 else [*words[:MOST_RUNS], "more"]
    return f"{many} {', '.join(first)} and {last}" if first else f"{many} {last}"
