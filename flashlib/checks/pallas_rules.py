"""What is asked of every Pallas answer, in the order that finds the plainest cause first."""

from collections.abc import Callable, Iterator
from typing import Any

import jax

from flashlib.checks import grid_faults
from flashlib.checks.accumulators import check_totals
from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import Case
from flashlib.checks.errors import explain
from flashlib.checks.on_chip import Target, check_on_chip
from flashlib.checks.rubric import Rubric
from flashlib.checks.rules import check_own_work
from flashlib.checks.values import check_form, check_values
from flashlib.checks.verdict import Diagnosis, given
from flashlib.measure.device.interpreting import strictly
from flashlib.measure.jaxprs.equations import equations, pallas_calls
from flashlib.measure.trace.kernel import Kernel

ARITHMETIC = {"dot_general", "exp", "exp2", "reduce_sum", "reduce_max", "cumsum"}
INTERPRETED = (("interpret", True),)
# An output that is written too soon looks like any of these.
TILES_LOST = {"tile_dropped", "end_tile_dropped", "no_weights", "unnamed"}
KEEPS_ITS_GRID = (
    "Beware, though: given a second grid, this JAX would keep the kernel's first pl.num_programs. "
    "Pass the kernel as functools.partial(kernel), as lesson 05 does"
)
_SIZES = jax.make_user_context()  # its value is part of the key of every trace


def check_kernel(
    fn: Function,
    rubric: Rubric,
    target: Target,
    inside: frozenset[str] = frozenset(),
    may_skip: bool = False,
    long_sum: Case | None = None,
) -> str:
    """Returns what was found on the chip.

    Args:
        inside: more operations that belong in the kernel.
        may_skip: whether blocks of the inputs may go unread.
        long_sum: the input that tries its running totals, if it has any.
    """
    as_written, fn = fn, traced_afresh(fn)
    answer, programs = Answer(fn), []
    for case in (case for case in rubric.cases if case.kind == "ordinary"):
        with given(case):
            programs.append((case, _check_structure(answer, rubric, case, ARITHMETIC | inside)))
    try:
        check_values(answer, rubric)
    except Diagnosis as found:
        for case, program in programs:
            if not answer.is_right(rubric.model, case):
                with given(case):
                    _look_for_the_cause(found, program, case, may_skip)
        raise
    case, program = programs[0]
    if any(call.params["grid_mapping"].num_index_operands for call in pallas_calls(program)):
        _check_table_lookups(fn, case)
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


def _check_structure(answer: Answer, rubric: Rubric, case: Case, inside: set[str]) -> Any:
    """The faults that are certain, whatever the values. Returns the jaxpr."""
    check_form(answer, rubric, case)
    check_own_work(answer, case)
    program = answer.jaxpr(case)
    if not (calls := pallas_calls(program)):
        raise Diagnosis("no_pallas")
    outside = equations(program, not_inside={"pallas_call"})
    if stray := inside & {e.primitive.name for e in outside if _is_on_floats(e)}:
        raise Diagnosis("work_outside_kernel", operation=min(stray))
    for call in calls:
        grid_faults.check_maps(call, inputs_too=False)
    for fault in _faults(grid_faults.unwritten, program, case):
        raise fault
    return program


def _is_on_floats(equation: Any) -> bool:
    """Working out a table of integers is fair."""
    return any(x.aval.dtype.kind in "fV" for x in equation.invars if hasattr(x.aval, "dtype"))


def _faults(
    find: Callable[[Kernel], Diagnosis | None], program: Any, case: Case
) -> Iterator[Diagnosis]:
    return filter(None, map(find, grid_faults.followed(program, case)))


def _look_for_the_cause(found: Diagnosis, program: Any, case: Case, may_skip: bool) -> None:
    """The values are wrong. Raises a fault of the grid's, if one explains them."""
    for call in [] if may_skip else pallas_calls(program):
        grid_faults.check_maps(call, inputs_too=True)
    for fault in _faults(grid_faults.not_reset, program, case):
        raise fault
    if TILES_LOST.intersection(found.mistakes):
        for fault in _faults(grid_faults.written_too_early, program, case):
            raise fault


def _check_table_lookups(fn: Function, case: Case) -> None:
    """An index map that reads a table can be followed only by running it, strictly."""
    with given(case):
        try:
            strictly(fn, *jax.device_put(case.arrays), *case.settings)
        except Exception as error:
            if "out-of-bounds" in str(error).lower():
                raise Diagnosis("table_out_of_range") from None
            raise explain(error) from error
