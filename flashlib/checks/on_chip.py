"""Holds a Pallas answer to a v5e: it must lower, fit in VMEM and, if it is asked to, be fast.

The compiler decides where there is one. Elsewhere the trace does, with room for its error.
"""

import dataclasses
import functools
from typing import Any

import jax

from flashlib import measure
from flashlib.checks.answer import Function
from flashlib.checks.cases import Case
from flashlib.checks.errors import explained
from flashlib.checks.verdict import Diagnosis, given
from flashlib.measure.chips import MiB
from flashlib.measure.estimating import request_for
from flashlib.measure.jaxprs.equations import equations, pallas_calls
from flashlib.measure.jaxprs.lowering import as_if_on
from flashlib.measure.reading import Reading
from flashlib.measure.trace.tracing import trace_of

CHIP = measure.CHIPS["v5e"]
# Nine in ten of the trace's times are within about this of the compiler's (docs/estimates.md).
TIME_DOUBT = 0.25
MAY_NOT_FIT = "Whether that fits in VMEM is too close to call"
MAY_BE_SLOW = "That misses the target, but by less than the estimate's error"


@dataclasses.dataclass(frozen=True)
class Target:
    """The call that must fit a v5e, and perhaps the time that it must beat."""

    shapes: tuple[Any, ...]  # stand-ins, and real arrays for any tables
    settings: tuple[float, ...] = ()
    seconds: float | None = None
    advice: str = ""
    wrap: Function | None = None  # is called with the answer, then its arguments
    may_raise_allowance: bool = True
    time_doubt: float = TIME_DOUBT


def check_on_chip(fn: Function, target: Target, by_trace: bool = False) -> str:
    """Returns what was found, to follow "passed"."""

    def program(*arrays: Any) -> Any:
        if target.wrap:
            return target.wrap(fn, *arrays, *target.settings, interpret=False)
        return fn(*arrays, *target.settings, interpret=False)

    with given(Case("ordinary", target.shapes, target.settings)):
        _check_lowering(program, target)
        if measure.has_compiler() and not by_trace:
            reading = measure.estimate(program, *target.shapes, using="compiler")
            if reading.is_priced:
                return _by_the_compiler(reading, target)
        return _by_the_trace(program, target)


def _check_lowering(program: Function, target: Target) -> None:
    """This needs no libtpu, and raises here, where the learner's own line can be shown."""
    with explained(otherwise="not_lowered"), as_if_on("v5e"):
        traced = jax.jit(program).trace(*target.shapes)
        text = traced.lower(lowering_platforms=("tpu",)).as_text()
    if "tpu_custom_call" not in text:
        raise Diagnosis("always_interpreted")
    for call in pallas_calls(traced.jaxpr):
        allowance = getattr(call.params["compiler_params"], "vmem_limit_bytes", None) or 0
        if allowance > CHIP.kernel_vmem_bytes and not target.may_raise_allowance:
            raise Diagnosis("allowance_raised", allowance=measure.format_bytes(allowance))
        if any(map(_asks_too_much_of_bf16, equations(call.params["jaxpr"]))):
            raise Diagnosis("highest_on_bf16")


def _asks_too_much_of_bf16(equation: Any) -> bool:
    """This lowers, and only the compiler itself would refuse it."""
    return (
        equation.primitive.name == "dot_general"
        and jax.lax.Precision.HIGHEST in (equation.params["precision"] or ())
        and all(x.aval.dtype.itemsize == 2 for x in equation.invars)
    )


def _by_the_compiler(reading: Reading, target: Target) -> str:
    if reading.failure:
        raise _unfit(reading.failure)
    _check_time(reading, target, doubt=0)
    return "it compiles for a v5e" + (f", and takes {reading.time}" if reading.time else "")


def _by_the_trace(program: Function, target: Target) -> str:
    price = functools.partial(measure.estimate, program, *target.shapes, using="trace")
    reading, doubts = price(), []
    if reading.failure and reading.failure.kind == "VMEM" and _may_yet_fit(program, target):
        reading = price(vmem_mib=CHIP.vmem_bytes // MiB)
        doubts.append(MAY_NOT_FIT)
    if reading.failure and reading.failure.kind != "unavailable":
        raise _unfit(reading.failure)
    _check_time(reading, target, target.time_doubt)
    lowers = "it lowers for a v5e, and there is no compiler here"
    if not (reading.time and reading.vmem):
        return f"{lowers}; its trace could not be priced"
    if target.seconds and reading.time.value > target.seconds:
        doubts.append(MAY_BE_SLOW)
    needs = f"it needs {reading.vmem.amount} of VMEM and takes {reading.time}"
    return ". ".join([f"{lowers}; {needs}", *doubts])


def _may_yet_fit(program: Function, target: Target) -> bool:
    traced = trace_of(request_for(program, target.shapes, CHIP.name, None))
    return all(vmem.fits or vmem.is_too_close_to_call for vmem in traced.vmem)


def _unfit(failure: measure.Failure) -> Diagnosis:
    if failure.kind == "VMEM":
        return Diagnosis("out_of_vmem", summary=failure.summary.removeprefix("out of VMEM: "))
    return Diagnosis("out_of_hbm" if failure.kind == "HBM" else "refused", more=failure.message)


def _check_time(reading: Reading, target: Target, doubt: float) -> None:
    if not target.seconds:
        return
    if not reading.time:
        raise Diagnosis("no_estimate", note=reading.note)
    if reading.time.value > (1 + doubt) * target.seconds:
        goal, more = measure.format_seconds(target.seconds), ""
        if reading.traffic and reading.traffic.value / CHIP.hbm_rate > target.seconds:
            more = f"It moves {reading.traffic}, and that alone takes longer than the target."
        raise Diagnosis("too_slow", more=more, time=reading.time, target=goal, advice=target.advice)
