"""What the results show where no cause is proved. None of it is a verdict."""

import functools

import numpy as np

from flashlib.checks.answer import Answer
from flashlib.checks.cases import EXACT, ROUGH, matches
from flashlib.checks.rubric import Outcome, Rubric, comparable
from flashlib.checks.verdict import Diagnosis


def of_ordinary_inputs(answer: Answer, rubric: Rubric, failure: Outcome) -> Diagnosis | None:
    case, got, expected = failure
    if any((~np.isfinite(a) & np.isfinite(b)).any() for a, b in zip(got, expected, strict=True)):
        return Diagnosis("not_finite")
    for n, name in enumerate(rubric.outputs):
        if matches([got[n]], [expected[n]], case.tolerance):
            continue
        if not got[n].any():
            return Diagnosis("all_zero", name=name)
        factor = float(np.vdot(got[n], expected[n]) / np.vdot(expected[n], expected[n]))
        others = (comparable(answer, rubric.model, x) for x in (case, *rubric.fresh_cases))
        if all(x and matches([x.got[n]], [factor * x.expected[n]], EXACT) for x in others):
            return Diagnosis("off_by_a_factor", name=name, factor=factor)
    is_close = case.tolerance == EXACT and matches(got, expected, ROUGH)
    return Diagnosis("rounded") if is_close else None


def right_when_easier(answer: Answer, rubric: Rubric) -> Diagnosis | None:
    """The first contrast whose easy input it gets right, and one of whose twins wrong."""
    is_right = functools.partial(answer.is_right, rubric.model)
    for name, (easy, *twins) in rubric.contrasts.items():
        if is_right(easy) and not all(map(is_right, twins)):
            return Diagnosis(name)
    return None
