"""Runs an answer on inputs, and compares what comes back."""

import dataclasses
import numbers
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from flashlib.checks.errors import explain
from flashlib.checks.provenance import is_learners
from flashlib.checks.verdict import diagnosis

Values = Float[np.ndarray, "..."]
EXACT, ROUGH = 1e-4, 1e-2  # tolerances, as a share of the largest expected value
# Or XLA might keep digits that the answer rounds away, and another machine would not.
AS_WRITTEN: dict[str, Any] = {"compiler_options": {"xla_allow_excess_precision": False}}


@dataclasses.dataclass(frozen=True)
class Case:
    """One call of an answer: its arrays, then its plain arguments."""

    kind: str  # "ordinary", or the trap that it sets
    arrays: tuple[Values, ...]
    settings: tuple[int, ...] = ()
    tolerance: float = EXACT
    keywords: tuple[tuple[str, Any], ...] = ()

    @property
    def block(self) -> int:
        """By convention the last setting is the size of a tile."""
        return self.settings[-1] if self.settings else max(len(self.arrays[0]) // 4, 1)

    def bind(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arrays: fn(*arrays, *self.settings, **dict(self.keywords))

    def in_float64(self, model: Callable[..., Any]) -> list[Values]:
        """What a NumPy model gives. A model of a mistake may well overflow."""
        with np.errstate(all="ignore"):
            result = model(*(x.astype(float) for x in self.arrays), *self.settings)
        return [np.asarray(x, float) for x in (result if isinstance(result, tuple) else [result])]


class Answer:
    """The learner's function, compiled once for each shape where it can be."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn = fn
        self.compiled: dict[Any, Callable[..., Any]] = {}
        self.is_traceable = True

    def __call__(self, case: Case) -> list[Any]:
        try:
            result = self._run(case)
        except Exception as error:
            if _is_from_a_stub(error):
                raise
            raise explain(error) from error
        if result is None:
            raise diagnosis("returns_nothing")
        results = list(result) if isinstance(result, tuple | list) else [result]
        for x in results:
            if not isinstance(x, jax.Array | np.ndarray | numbers.Real):
                raise diagnosis(
                    "wrong_count", wanted="arrays or numbers", got=f"a {type(x).__name__}"
                )
        return results

    def _run(self, case: Case) -> Any:
        if case.arrays and self.is_traceable:
            key = (case.settings, case.keywords)
            try:
                compiled = self.compiled.setdefault(key, jax.jit(case.bind(self.fn), **AS_WRITTEN))
                return jax.block_until_ready(compiled(*case.arrays))
            except (
                Exception
            ):  # it may still run step by step, and if not the error is plainer there
                self.is_traceable = False
        return jax.block_until_ready(case.bind(self.fn)(*jax.device_put(case.arrays)))


def _is_from_a_stub(error: Exception) -> bool:
    """JAX raises NotImplementedError too, with a message, and hides its frames with a note."""
    if not isinstance(error, NotImplementedError):
        return False
    place = traceback.extract_tb(error.__traceback__)[-1].filename
    is_filtered = error.__cause__ is not None or hasattr(error, "__notes__")
    return not str(error) or (is_learners(place) and not is_filtered)


def as_float64(results: Sequence[Any]) -> list[Values]:
    return [np.asarray(x).astype(float) for x in results]


def is_wrong(got: Values, expected: Values, tolerance: float) -> Any:
    """Entry by entry. A NaN matches only a NaN, and an infinity only itself."""
    allowed = tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return ~np.isclose(got, expected, rtol=0, atol=allowed, equal_nan=True)


def matches(got: Sequence[Values], expected: Sequence[Values], tolerance: float) -> bool:
    return all(
        a.shape == b.shape and not is_wrong(a, b, tolerance).any()
        for a, b in zip(got, expected, strict=True)
    )
