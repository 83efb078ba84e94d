"""Holds an answer's values to a float64 model, and finds the mistaken model that it matches."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from flashlib.checks import evidence
from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import ROUGH, Case, Values, as_float64, is_wrong, matches
from flashlib.checks.verdict import Diagnosis

Mistake = tuple[str, dict[str, Any]]  # its name, and the keywords that make the model commit it
WRONG_SCORE_SIZES: list[Mistake] = [("bytes_per_number", {"size": size}) for size in (1, 2, 8)]
COMMON = 4  # so many mistakes, at the head of a list, are also tried in pairs with every other


@dataclasses.dataclass(frozen=True)
class Rubric:
    model: Function  # right, unless it is given a mistake's keywords
    cases: Sequence[Case]
    mistakes: Sequence[Mistake] = ()
    outputs: tuple[str, ...] = ("the output",)
    small_cases: Sequence[Case] = ()  # in order of size, for showing a mistake that has no name
    if_nan: str | None = None  # the mistake behind NaNs on ordinary inputs
    if_unstable: str | None = None  # the mistake behind any failure on large inputs alone
    traps: Mapping[str, str] = dataclasses.field(default_factory=dict)  # by a case's kind
    is_attention: bool = False
    tries_all_pairs: bool = True  # too slow on a kernel's large tiles


def check_formula(
    fn: Function,
    model: Function,
    mistakes: list[Mistake],
    *arguments: tuple[int, ...],
) -> None:
    """For an answer that is one number, worked out from others."""
    cases = [Case("ordinary", (), settings, tolerance=1e-12) for settings in arguments]
    check_values(Answer(fn), Rubric(model, cases, mistakes, ("a number",)))


def check_values(answer: Answer, rubric: Rubric) -> None:
    results = []
    for case in rubric.cases:
        got, expected = answer(case), case.in_float64(rubric.model)
        _check_form(got, expected, case, rubric.outputs)
        results.append((case, as_float64(got), expected))
    failed = [case for case, got, expected in results if not matches(got, expected, case.tolerance)]
    if failed:
        raise _diagnose(answer, rubric, results, failed)


def _check_form(got: list[Any], expected: list[Values], case: Case, names: tuple[str, ...]) -> None:
    if len(got) != len(names):
        raise Diagnosis(
            "wrong_count",
            wanted=" and ".join(names),
            got=f"{len(got)} of them" if len(names) > 1 else f"{len(got)} values",
        )
    shapes, wanted = [np.shape(x) for x in got], [x.shape for x in expected]
    if shapes != wanted and len(names) == 3 and sorted(shapes) == sorted(wanted):
        raise Diagnosis("wrong_order")
    for name, x, shape, right in zip(names, got, shapes, wanted, strict=True):
        if len(shape) == 2 and shape[1:] == right[1:] and 0 < right[0] - shape[0] <= case.block:
            raise Diagnosis("rows_missing", name=name, got=shape[0], wanted=right[0])
        if shape != right:
            inputs = ", ".join(str(x.shape) for x in case.arrays) or "()"
            raise Diagnosis("wrong_shape", name=name, got=shape, wanted=right, inputs=inputs)
        if case.arrays and case.arrays[0].itemsize == 2 and x.dtype != case.arrays[0].dtype:
            raise Diagnosis("wrong_dtype", name=name, got=x.dtype, wanted=case.arrays[0].dtype)


Outcomes = list[tuple[Case, list[Values], list[Values]]]


def _diagnose(answer: Answer, rubric: Rubric, results: Outcomes, failed: list[Case]) -> Diagnosis:
    kinds = {case.kind for case in failed}
    ordinary = [result for result in results if result[0].kind == "ordinary"]
    if "ordinary" not in kinds:
        named = [mistake for kind, mistake in rubric.traps.items() if kind in kinds]
        return Diagnosis(*named or [_trap_sprung(kinds, rubric)])
    for names, keywords in _suspects(rubric.mistakes, rubric.tries_all_pairs):
        model = functools.partial(rubric.model, **keywords)
        if all(_commits(model, case, got) for case, got, _ in ordinary):
            return Diagnosis(*names)
    case, got, expected = next(r for r in ordinary if any(r[0] is case for case in failed))
    if rubric.if_nan and any(np.isnan(x).any() for x in got):
        return Diagnosis(rubric.if_nan)
    if rubric.is_attention and (which := evidence.dropped_tile(answer, rubric.model, case)):
        return Diagnosis("tile_dropped", which=which)
    if case.arrays and _looks_rounded(got, expected, case):
        totals = [got[0] for case, got, _ in results if case.kind == "long sum"]
        is_bf16 = "long sum" in kinds and (totals[0].astype(jnp.bfloat16) == totals[0]).all()
        return Diagnosis("accumulator_bf16" if is_bf16 else "rounded")
    shown = evidence.show(
        answer, rubric.model, [*rubric.small_cases, case], rubric.outputs, rubric.is_attention
    )
    return Diagnosis("unnamed", more=shown)


def _looks_rounded(got: list[Values], expected: list[Values], case: Case) -> bool:
    """Rounding is slight, and touches most rows. A slight error in a few is something else."""
    wrong = [is_wrong(a, b, case.tolerance) for a, b in zip(got, expected, strict=True)]
    is_widespread = any(x.reshape(len(x), -1).any(axis=1).mean() > 0.5 for x in wrong if x.ndim)
    return is_widespread and matches(got, expected, 3 * ROUGH)


def _commits(model: Function, case: Case, got: list[Values]) -> bool:
    try:
        return matches(got, case.in_float64(model), 10 * case.tolerance)
    except ValueError:  # the mistake is impossible with these shapes
        return False


def _suspects(
    mistakes: Sequence[Mistake], all_pairs: bool
) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
    yield from (((name,), keywords) for name, keywords in mistakes)
    for (n, first), (_, second) in itertools.combinations(
        enumerate(mistakes if all_pairs else mistakes[:COMMON]), 2
    ):
        if n < COMMON and not first[1].keys() & second[1].keys():
            yield tuple(dict.fromkeys((first[0], second[0]))), first[1] | second[1]


def _trap_sprung(kinds: set[str], rubric: Rubric) -> str:
    """Ordinary inputs come out right, so the mistake is told by which of the others do not."""
    if kinds == {"long sum"}:
        return "accumulator_bf16"
    if kinds == {"empty"}:
        return "empty_state"
    if rubric.if_unstable:
        return rubric.if_unstable
    if "high" in kinds:
        return "no_max"
    if "low" in kinds:
        return "max_from_zero"
    return "one_max_for_all" if "high and low" in kinds else "not_running_max"
