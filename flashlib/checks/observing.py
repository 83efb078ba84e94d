"""Checks that an answer does the work itself, and in as little memory as the exercise asks."""

import dataclasses
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import jax
import numpy as np

from flashlib.checks import provenance
from flashlib.checks.cases import Case
from flashlib.checks.verdict import diagnosis


@dataclasses.dataclass
class Conduct:
    """What an answer was seen to do on one input."""

    calls: set[tuple[str, str]] | list[tuple[str, str]]
    shapes: set[tuple[int, ...]]
    most_held: int


def observe(fn: Callable[..., Any], case: Case) -> Conduct:
    try:
        jaxpr = jax.make_jaxpr(case.bind(fn))(*case.arrays).jaxpr
    except Exception:  # it ran in the trials, so it is NumPy or Python that cannot be traced
        return _watch(fn, case)
    shapes = {getattr(v.aval, "shape", ()) for e in provenance.equations(jaxpr) for v in e.outvars}
    return Conduct(list(provenance.callers(jaxpr)), shapes, provenance.most_held(jaxpr))


def _watch(fn: Callable[..., Any], case: Case) -> Conduct:
    """Run it, and look at the arrays in its variables and in the arguments of what it calls."""
    calls: set[tuple[str, str]] = set()
    conduct = Conduct(calls, set(), 0)

    def look(frame: FrameType, event: str, _: Any) -> Any:
        is_own = provenance.is_learners(frame.f_code.co_filename)
        if event == "call":
            calls.add((frame.f_code.co_filename, frame.f_code.co_name))
        if is_own or (frame.f_back and provenance.is_learners(frame.f_back.f_code.co_filename)):
            arrays = {id(x): x for x in _arrays_in(list(frame.f_locals.values()))}.values()
            conduct.shapes |= {x.shape for x in arrays}
            conduct.most_held = max(conduct.most_held, sum(x.size for x in arrays))
        return look if is_own else None

    arrays, before = jax.device_put(case.arrays), sys.gettrace()
    sys.settrace(look)
    try:
        case.bind(fn)(*arrays)
    finally:
        sys.settrace(before)
    return conduct


def _arrays_in(value: Any, depth: int = 4) -> Iterator[Any]:
    if isinstance(value, np.ndarray | jax.Array):
        yield value
    elif depth and isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _arrays_in(item, depth - 1)


def check_own_work(conduct: Conduct, allowed: frozenset[str] = frozenset()) -> None:
    if called := provenance.ready_made(conduct.calls, provenance.WHOLE_ANSWERS - allowed):
        raise diagnosis("delegates", called=called)


def check_memory(fn: Callable[..., Any], case: Case, tiles_keys: bool = False) -> None:
    """`case` has many tiles and a tiny head, so that only scores can add up to the whole matrix."""
    conduct = observe(fn, case)
    queries, keys = len(case.arrays[0]), len(case.arrays[1])
    if conduct.most_held >= queries * keys:
        check_own_work(conduct)
        raise diagnosis("whole_matrix", held=conduct.most_held, whole=queries * keys)
    check_own_work(conduct, allowed=provenance.PLAIN_ATTENTION)  # on one piece, that is fair
    strips = [s for s in conduct.shapes if keys in s and np.prod(s) >= keys * case.block]
    if tiles_keys and strips:
        raise diagnosis("keys_not_tiled", shape=min(strips, key=len))
