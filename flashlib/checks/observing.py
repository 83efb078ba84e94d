"""Watches an answer at work: what it calls, and the arrays that it makes."""

import dataclasses
import math
import sys
from collections.abc import Collection, Iterator
from types import FrameType
from typing import Any

import jax
import numpy as np

from flashlib.checks import counting, provenance
from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import Case
from flashlib.checks.errors import explained
from flashlib.checks.verdict import Diagnosis, given
from flashlib.measure.jaxprs.equations import equations, inner_jaxprs


@dataclasses.dataclass
class Observation:
    """What an answer was seen to do on one input."""

    calls: Collection[tuple[str, str]]
    shapes: set[tuple[int, ...]]
    most_held: int

    @property
    def largest(self) -> tuple[int, ...]:
        return max(self.shapes, key=math.prod, default=())


def observe(answer: Answer, case: Case) -> Observation:
    try:
        program = answer.jaxpr(case)
    except Diagnosis:  # it ran on the cases, so it is NumPy or Python that cannot be traced
        return watch(answer.fn, case)[0]
    shapes = {getattr(v.aval, "shape", ()) for e in equations(program) for v in e.outvars}
    return Observation(list(provenance.callers(program)), shapes, _most_held(program.jaxpr))


def work_of(answer: Answer, case: Case) -> int:
    """In proportion to the scores that it computes. Compare it only with the same answer's."""
    try:
        return counting.numbers_scored(answer.jaxpr(case), case.arrays)
    except Diagnosis:
        made = watch(answer.fn, case)[1]
    return sum(x.size for x in made if x.dtype.kind == "f" and x.size >= case.block**2)


def _most_held(jaxpr: Any) -> int:
    """The most numbers alive at once beside the inputs, if each array goes after its last use."""
    last_use = {id(v): n for n, equation in enumerate(jaxpr.eqns) for v in equation.invars}
    last_use |= {id(v): len(jaxpr.eqns) for v in jaxpr.outvars}
    alive = {id(v): _size(v) for v in jaxpr.constvars}
    most = sum(alive.values())
    for n, equation in enumerate(jaxpr.eqns):
        inside = max(map(_most_held, inner_jaxprs(equation)), default=0)
        made = {id(v): _size(v) for v in equation.outvars}
        most = max(most, sum(alive.values()) + max(inside, sum(made.values())))
        alive = {v: size for v, size in (alive | made).items() if last_use.get(v, n) > n}
    return most


def _size(variable: Any) -> int:
    return getattr(variable.aval, "size", 0)


def watch(fn: Function, case: Case) -> tuple[Observation, list[Any]]:
    """Run it, and look at the arrays in its variables and in the arguments of what it calls."""
    calls: set[tuple[str, str]] = set()
    observation, seen = Observation(calls, set(), 0), {}

    def look(frame: FrameType, event: str, _: Any) -> Any:
        is_own = provenance.is_learners(frame.f_code.co_filename)
        if event == "call":
            calls.add((frame.f_code.co_filename, frame.f_code.co_name))
        if is_own or (frame.f_back and provenance.is_learners(frame.f_back.f_code.co_filename)):
            arrays = {id(x): x for x in _arrays_in(list(frame.f_locals.values()))}
            seen.update(arrays)
            observation.shapes |= {x.shape for x in arrays.values()}
            held = sum(x.size for x in arrays.values())
            observation.most_held = max(observation.most_held, held)
        return look if is_own else None

    arrays, before = jax.device_put(case.arrays), sys.gettrace()
    with given(case), explained():
        sys.settrace(look)
        try:
            case.bind(fn)(*arrays)
        finally:
            sys.settrace(before)
    return observation, list(seen.values())


def _arrays_in(value: Any, depth: int = 4) -> Iterator[Any]:
    if isinstance(value, np.ndarray | jax.Array):
        yield value
    elif depth and isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _arrays_in(item, depth - 1)
