"""Checks that an answer does the work itself, and in as little memory as the exercise asks."""

import dataclasses
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import jax
import numpy as np

from flashlib.checks import catalogue, provenance
from flashlib.checks.answer import Function
from flashlib.checks.cases import Case
from flashlib.checks.verdict import Diagnosis
from flashlib.measure.jaxprs.equations import equations, inner_jaxprs

JAXS_OWN = frozenset({"dot_product_attention", "_dot_product_attention_core"})
PLAIN_ATTENTION = JAXS_OWN | {"naive_attention"}


@dataclasses.dataclass
class Observation:
    """What an answer was seen to do on one input."""

    calls: set[tuple[str, str]] | list[tuple[str, str]]
    shapes: set[tuple[int, ...]]
    most_held: int


def observe(fn: Function, case: Case) -> Observation:
    try:
        jaxpr = jax.make_jaxpr(case.bind(fn))(*case.arrays).jaxpr
    except Exception:  # it ran on the cases, so it is NumPy or Python that cannot be traced
        return _watch(fn, case)
    shapes = {getattr(v.aval, "shape", ()) for e in equations(jaxpr) for v in e.outvars}
    return Observation(list(provenance.callers(jaxpr)), shapes, _most_held(jaxpr))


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


def _watch(fn: Function, case: Case) -> Observation:
    """Run it, and look at the arrays in its variables and in the arguments of what it calls."""
    calls: set[tuple[str, str]] = set()
    observation = Observation(calls, set(), 0)

    def look(frame: FrameType, event: str, _: Any) -> Any:
        is_own = provenance.is_learners(frame.f_code.co_filename)
        if event == "call":
            calls.add((frame.f_code.co_filename, frame.f_code.co_name))
        if is_own or (frame.f_back and provenance.is_learners(frame.f_back.f_code.co_filename)):
            arrays = {id(x): x for x in _arrays_in(list(frame.f_locals.values()))}.values()
            observation.shapes |= {x.shape for x in arrays}
            observation.most_held = max(observation.most_held, sum(x.size for x in arrays))
        return look if is_own else None

    arrays, before = jax.device_put(case.arrays), sys.gettrace()
    sys.settrace(look)
    try:
        case.bind(fn)(*arrays)
    finally:
        sys.settrace(before)
    return observation


def _arrays_in(value: Any, depth: int = 4) -> Iterator[Any]:
    if isinstance(value, np.ndarray | jax.Array):
        yield value
    elif depth and isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _arrays_in(item, depth - 1)


def check_own_work(observation: Observation, allowed: frozenset[str] = frozenset()) -> None:
    whole_answers = JAXS_OWN.union(*(lesson.whole_answers for lesson in catalogue.lessons()))
    if called := provenance.ready_made(observation.calls, whole_answers - allowed):
        raise Diagnosis("delegates", called=called)


def check_memory(fn: Function, case: Case, tiles_keys: bool = False) -> None:
    """`case` has many tiles and a tiny head, so that only scores can add up to the whole matrix."""
    observation = observe(fn, case)
    queries, keys = len(case.arrays[0]), len(case.arrays[1])
    if observation.most_held >= queries * keys:
        check_own_work(observation)
        raise Diagnosis("whole_matrix", held=observation.most_held, whole=queries * keys)
    check_own_work(observation, allowed=PLAIN_ATTENTION)  # on one piece, that is fair
    strips = [s for s in observation.shapes if keys in s and np.prod(s) >= keys * case.block]
    if tiles_keys and strips:
        raise Diagnosis("keys_not_tiled", shape=min(strips, key=len))
