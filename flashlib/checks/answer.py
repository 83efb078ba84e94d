"""Runs a learner's function on a case, and puts anything that it raises into plain words."""

import numbers
import traceback
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from flashlib.checks.cases import Case, Values, as_float64, matches
from flashlib.checks.errors import explain, explained
from flashlib.checks.provenance import is_learners
from flashlib.checks.verdict import Diagnosis, given

Function = Callable[..., Any]
# On an input of fewer numbers than this, optimising the code takes longer than it saves.
WORTH_OPTIMISING = 1_000_000


class Answer:
    """The learner's function, run once for each case, and compiled once for each shape."""

    def __init__(self, fn: Function) -> None:
        self.fn = fn
        self.bound: dict[Any, Function] = {}
        self.results: dict[Case, list[Any]] = {}
        self.references: dict[tuple[Function, Case], list[Values]] = {}
        self.is_traceable = True

    def __call__(self, case: Case) -> list[Any]:
        if case not in self.results:
            with given(case):
                self.results[case] = self._results(case)
        return self.results[case]

    def values(self, case: Case) -> list[Values]:
        return as_float64(self(case))

    def expected(self, model: Function, case: Case) -> list[Values]:
        if (model, case) not in self.references:
            self.references[model, case] = case.in_float64(model)
        return self.references[model, case]

    def jaxpr(self, case: Case) -> Any:
        with given(case), explained():
            return jax.make_jaxpr(self._bind(case))(*case.arrays)

    def is_right(self, model: Function, case: Case) -> bool:
        try:
            return matches(self.values(case), self.expected(model, case), case.tolerance)
        except Diagnosis:
            return False

    def _results(self, case: Case) -> list[Any]:
        try:
            result = self._run(case)
        except Exception as error:
            if isinstance(error, Diagnosis) or _is_from_a_stub(error):
                raise
            raise explain(error) from error
        if result is None:
            raise Diagnosis("returns_nothing")
        is_several = isinstance(result, tuple | list)
        results = list(result) if is_several else [result]
        if is_several and len(results) == 1:  # as from a Pallas call whose out_shape is a list
            got = f"a {type(result).__name__} of one item"
            raise Diagnosis("wrong_count", wanted="the result itself", got=got)
        for x in results:
            if not isinstance(x, jax.Array | np.ndarray | numbers.Real):
                got = f"a {type(x).__name__}" + (" among its results" if is_several else "")
                raise Diagnosis("wrong_count", wanted="arrays or numbers", got=got)
        return results

    def _bind(self, case: Case) -> Function:
        """JAX reuses a trace only for the very same function."""
        return self.bound.setdefault((case.settings, case.keywords), case.bind(self.fn))

    def _run(self, case: Case) -> Any:
        if case.arrays and self.is_traceable:
            options = {
                # Or XLA might keep digits that the answer rounds away, on some machines only.
                "xla_allow_excess_precision": False,
                "xla_backend_optimization_level": 0 if case.size < WORTH_OPTIMISING else 2,
            }
            try:
                compiled = jax.jit(self._bind(case), compiler_options=options)
                return jax.block_until_ready(compiled(*case.arrays))
            except Exception:
                # It may still run step by step, and if not the error is plainer there.
                self.is_traceable = False
        return jax.block_until_ready(case.bind(self.fn)(*jax.device_put(case.arrays)))


def _is_from_a_stub(error: Exception) -> bool:
    """JAX raises NotImplementedError too, with a message, and hides its frames with a note."""
    if not isinstance(error, NotImplementedError):
        return False
    place = traceback.extract_tb(error.__traceback__)[-1].filename
    is_filtered = error.__cause__ is not None or hasattr(error, "__notes__")
    return not str(error) or (is_learners(place) and not is_filtered)
