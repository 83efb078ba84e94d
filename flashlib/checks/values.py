"""Holds an answer's results to a float64 model. Where they differ: the proofs, then the clues."""

import itertools

import numpy as np

from flashlib.checks import evidence, matching, program_faults, symptoms
from flashlib.checks.answer import Answer
from flashlib.checks.cases import Case, as_float64, matches
from flashlib.checks.rubric import Outcome, Rubric, comparable, outcome_of
from flashlib.checks.verdict import Diagnosis, given
from flashlib.checks.words import SHARED, Clue


def check_values(answer: Answer, rubric: Rubric) -> None:
    """The ordinary cases go first, so that a trap is blamed only for what it alone brings out."""
    for case in sorted(rubric.cases, key=lambda case: case.kind != "ordinary"):
        check_case(answer, rubric, case)


def check_case(answer: Answer, rubric: Rubric, case: Case) -> None:
    check_form(answer, rubric, case)
    if not (outcome := outcome_of(answer, rubric.model, case)).is_right:
        raise _diagnose(answer, rubric, outcome)


def check_form(answer: Answer, rubric: Rubric, case: Case) -> None:
    """The results come, and have the right shapes and dtypes."""
    try:
        with given(case):
            _check_form(answer, rubric, case)
    except Diagnosis as found:
        if _has_only_clues(found):
            found.add(symptoms.right_when_easier(answer, rubric))
        raise


def _check_form(answer: Answer, rubric: Rubric, case: Case) -> None:
    got, names, expected = answer(case), rubric.outputs, answer.expected(rubric.model, case)
    if len(got) != len(names):
        count = f"{len(got)} values" if len(got) != 1 else "one value"
        raise Diagnosis("wrong_count", wanted=" and ".join(names), got=count)
    orders = [matches(x, expected, case.tolerance) for x in itertools.permutations(as_float64(got))]
    if any(orders) and not orders[0]:
        raise Diagnosis("wrong_order", wanted=", then ".join(names))
    for name, x, right in zip(names, got, expected, strict=True):
        if np.shape(x) != right.shape:
            is_right = matches(as_float64([np.ravel(x)]), [right.ravel()], case.tolerance)
            raise Diagnosis(
                "right_but_for_shape" if is_right else "wrong_shape",
                name=name,
                got=np.shape(x),
                wanted=right.shape,
            )
        if case.arrays[0].itemsize == 2 and x.dtype != case.arrays[0].dtype:
            raise Diagnosis("wrong_dtype", name=name, got=x.dtype, wanted=case.arrays[0].dtype)


def _diagnose(answer: Answer, rubric: Rubric, failure: Outcome) -> Diagnosis:
    is_trap = failure.case.kind != "ordinary"
    tried = [x for x in rubric.cases if x is not failure.case and (is_trap or x in answer.results)]
    others = [x for case in tried if (x := comparable(answer, rubric.model, case))]
    failed = [failure, *(x for x in others if is_trap and not x.is_right)]
    traced = list(program_faults.causes(answer, rubric.model, failed))
    # Two mistakes together can mimic the one that the trace shows.
    found = matching.matching_mistakes(answer, rubric, failure, others, not traced) or Diagnosis()
    if "no_mask" in found.notes and program_faults.compares_no_positions(answer, failure.case):
        found.notes["mask_missing"] = found.notes.pop("no_mask")
    if traced:
        return evidence.shown(found.add(*traced), failure, rubric.outputs)
    if found.notes:
        return evidence.shown(found, evidence.smallest(answer, rubric, failure), rubric.outputs)
    return _clues(answer, rubric, failure)


def _clues(answer: Answer, rubric: Rubric, failure: Outcome) -> Diagnosis:
    if failure.case.kind != "ordinary":
        return evidence.shown(Diagnosis(failure.case.kind), failure, rubric.outputs)
    clue = symptoms.of_ordinary_inputs(answer, rubric, failure)
    if rubric.probe and (not clue or "all_zero" in clue.notes):
        probed = rubric.probe(answer, rubric.model, failure.case)
        clue = clue.add(probed) if clue else probed
    found = (clue or Diagnosis("wrong_values")).add(symptoms.right_when_easier(answer, rubric))
    found.maps = found.maps or evidence.maps(failure, rubric.outputs)
    # A clue speaks of this very input, so no smaller one may be shown with it.
    shown = failure if clue else evidence.smallest(answer, rubric, failure)
    return evidence.shown(found, shown, rubric.outputs)


def _has_only_clues(found: Diagnosis) -> bool:
    return all(isinstance(SHARED.get(name), Clue) for name in found.notes)
