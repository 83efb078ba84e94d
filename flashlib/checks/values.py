"""Holds an answer's results to a float64 model, and looks for the cause where they differ."""

from collections.abc import Sequence

import numpy as np

from flashlib.checks import evidence, matching, symptoms
from flashlib.checks.answer import Answer
from flashlib.checks.cases import Case
from flashlib.checks.rubric import Outcome, Rubric, outcome_of
from flashlib.checks.verdict import Diagnosis, given

# These say what went wrong and not why, so an easier input may say more.
VAGUE = {
    *("raises", "shapes_differ", "product_shapes", "reshape_size", "empty_slice", "slice_too_long"),
    *("wrong_shape", "rows_missing"),
}


def check_values(answer: Answer, rubric: Rubric) -> None:
    for case in rubric.cases:
        check_form(answer, rubric, case)
    outcomes = [outcome_of(answer, rubric.model, case) for case in rubric.cases]
    if failed := [outcome for outcome in outcomes if not outcome.is_right]:
        raise _diagnose(answer, rubric, outcomes, failed)


def check_form(answer: Answer, rubric: Rubric, case: Case) -> None:
    """The results come, and have the right shapes and dtypes."""
    try:
        with given(case):
            _check_form(answer, rubric, case)
    except Diagnosis as found:
        if found.mistakes[0] in VAGUE:
            found.mistakes = (*symptoms.right_when_easier(answer, rubric), *found.mistakes)
        raise


def _check_form(answer: Answer, rubric: Rubric, case: Case) -> None:
    got, names = answer(case), rubric.outputs
    if len(got) != len(names):
        count = f"{len(got)} of them" if len(names) > 1 else f"{len(got)} values"
        raise Diagnosis("wrong_count", wanted=" and ".join(names), got=count)
    shapes = [np.shape(x) for x in got]
    wanted = [x.shape for x in answer.expected(rubric.model, case)]
    if shapes != wanted and sorted(shapes) == sorted(wanted):
        raise Diagnosis("wrong_order")
    for name, x, shape, right in zip(names, got, shapes, wanted, strict=True):
        if shape != right:
            mistake = _fault_of_shape(shape, right, case.block)
            raise Diagnosis(mistake, name=name, got=shape, wanted=right)
        if case.arrays[0].itemsize == 2 and x.dtype != case.arrays[0].dtype:
            raise Diagnosis("wrong_dtype", name=name, got=x.dtype, wanted=case.arrays[0].dtype)


def _fault_of_shape(shape: tuple[int, ...], right: tuple[int, ...], block: int) -> str:
    if len(shape) == len(right) > 0 and shape[1:] == right[1:]:
        if shape[0] == 0:
            return "no_rows"
        if abs(shape[0] - right[0]) <= block:
            return "rows_missing" if shape[0] < right[0] else "rows_extra"
    if shape == right[::-1]:
        return "shape_turned"
    if shape == (*right[:1], *right[:1]) and right[1:] in ((), (1,)):
        return "column_met_row"
    if [n for n in shape if n != 1] == [n for n in right if n != 1]:
        return "axis_of_one"
    return "tiles_not_joined" if np.prod(shape) == np.prod(right) else "wrong_shape"


def _diagnose(
    answer: Answer, rubric: Rubric, outcomes: Sequence[Outcome], failed: Sequence[Outcome]
) -> Diagnosis:
    """From the most telling evidence to the least."""
    ordinary = [outcome for outcome in outcomes if outcome.case.kind == "ordinary"]
    first = next((outcome for outcome in failed if outcome.case.kind == "ordinary"), failed[0])
    found = matching.matching_mistakes(answer, rubric, first, ordinary)
    if first.case.kind == "ordinary":
        found = found or symptoms.of_ordinary_inputs(answer, rubric, first, outcomes)
    else:
        found = found or symptoms.of_traps(rubric, failed)
    found = found or Diagnosis("unnamed")
    if found.mistakes in (("unnamed",), ("one_tile_only",)):
        found.maps = evidence.maps(first, rubric.outputs)
    return evidence.shown(found, evidence.smallest(answer, rubric, first), rubric.outputs)
