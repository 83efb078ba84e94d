"""What is asked of every Pallas answer, in the order that finds the plainest cause first."""

import math
from typing import Any

import jax

from flashlib.checks import copy_faults, grid_faults
from flashlib.checks.accumulators import check_totals
from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import Case
from flashlib.checks.on_chip import Target, check_on_chip
from flashlib.checks.rubric import Rubric
from flashlib.checks.rules import check_own_work
from flashlib.checks.values import check_case, check_form, check_values
from flashlib.checks.verdict import Diagnosis, given
from flashlib.measure.jaxprs.equations import equations, pallas_calls

ARITHMETIC = {"dot_general", "exp", "exp2", "reduce_sum", "reduce_max", "cumsum"}
MOST_STEPS = 5000  # no input of a check has half as many blocks of 8 × 128
INTERPRETED = (("interpret", True),)
KEEPS_ITS_GRID = (
    "Beware, though: given a second grid, this JAX would keep the kernel's first pl.num_programs. "
    "Pass the kernel as functools.partial(kernel)"
)
_SIZES = jax.make_user_context()  # its value is part of the key of every trace


def check_kernel(
    fn: Function,
    rubric: Rubric,
    target: Target,
    inside: frozenset[str] = frozenset(),
    long_sum: Case | None = None,
    by_hand: bool = False,
) -> str:
    """Returns what was found on the chip.

    Args:
        inside: more operations that belong in the kernel.
        long_sum: the input that tries its running totals, if it has any.
        by_hand: whether it must start its own copies, and wait for them.
    """
    as_written, fn = fn, traced_afresh(fn)
    answer = Answer(fn)
    if by_hand:
        copy_faults.check_copies(answer, rubric)
    for case in (case for case in rubric.cases if case.kind == "ordinary"):
        with given(case):
            _check_structure(answer, rubric, case, ARITHMETIC | inside)
        check_case(answer, rubric, case)
    check_values(answer, rubric)
    if long_sum:
        check_totals(answer, rubric, long_sum)
    remark = check_on_chip(fn, target)
    return f"{remark}. {KEEPS_ITS_GRID}" if _keeps_its_grid(as_written, rubric) else remark


def traced_afresh(fn: Function) -> Function:
    """JAX 0.11 gives a kernel the `pl.num_programs` of the first grid that it was traced with.

    That is no fault of an answer's (jax-ml/jax#40847), so each size of input gets its own traces.
    """

    def call(*arguments: Any, **options: Any) -> Any:
        with _SIZES(str([getattr(x, "shape", x) for x in arguments])):
            return fn(*arguments, **options)

    return call


def _keeps_its_grid(fn: Function, rubric: Rubric) -> bool:
    """Whether a second grid, which the learner may well try, would meet that fault."""
    first, second = rubric.cases[0], rubric.fresh_cases[-1]
    with _SIZES(object()):
        Answer(fn).jaxpr(first)
        after_another = str(Answer(fn).jaxpr(second))
    with _SIZES(object()):
        return after_another != str(Answer(fn).jaxpr(second))


def _check_structure(answer: Answer, rubric: Rubric, case: Case, inside: set[str]) -> None:
    """The faults that are certain, whatever the values."""
    _check_steps(answer, case)
    check_form(answer, rubric, case)
    check_own_work(answer, case)
    program = answer.jaxpr(case)
    if not pallas_calls(program):
        raise Diagnosis("no_pallas")
    outside = equations(program, not_inside={"pallas_call"})
    if stray := inside & {e.primitive.name for e in outside if _is_on_floats(e)}:
        raise Diagnosis("work_outside_kernel", operation=min(stray))
    grid_faults.check_grids(program, case)


def _check_steps(answer: Answer, case: Case) -> None:
    """Before it runs, since the interpreter would take minutes over a grid of elements."""
    try:
        calls = pallas_calls(answer.jaxpr(case))
    except Diagnosis:  # running it gives a plainer error
        return
    for grid in (call.params["grid_mapping"].grid for call in calls):
        if math.prod(n for n in grid if isinstance(n, int)) > MOST_STEPS:
            raise Diagnosis("grid_too_long", grid=grid)


def _is_on_floats(equation: Any) -> bool:
    """Working out a table of integers is fair."""
    return any(x.aval.dtype.kind in "fV" for x in equation.invars if hasattr(x.aval, "dtype"))
