"""The checks for lesson 07's exercises in plain JAX."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from flashlib.checks import observing
from flashlib.checks.backward_model import (
    BACKWARD,
    CAUSAL_BACKWARD,
    backward,
    with_forward_results,
)
from flashlib.checks.cases import Answer, Case, Values
from flashlib.checks.forward_exercises import many_tiles
from flashlib.checks.inputs import head_cases, normal
from flashlib.checks.rubric import Mistake, Problem, check_values


def softmax_backward(fn: Callable[..., Any]) -> None:
    def model(
        p: Values,
        dp: Values,
        sign: int = 1,
        with_p: bool = True,
        axis: int | None = 1,
        weighed: bool = True,
    ) -> Values:
        delta = (p * dp if weighed else dp).sum(axis=axis, keepdims=True)
        return (p if with_p else 1) * (dp - sign * delta)

    def case(*shape: int) -> Case:
        s, dp = normal(shape, shape)
        return Case("ordinary", (np.exp(s) / np.exp(s).sum(axis=1, keepdims=True), dp))

    mistakes: list[Mistake] = [
        ("no_delta", {"sign": 0}),
        ("delta_sign", {"sign": -1}),
        ("ds_without_p", {"with_p": False}),
        *(
            ("delta_wrong", keywords)
            for keywords in ({"axis": 0}, {"axis": None}, {"weighed": False})
        ),
    ]
    check_values(
        Answer(fn), Problem(model, [case(12, 20)], mistakes, ("dS",), [case(1, 2), case(2, 3)])
    )


def attention_backward(fn: Callable[..., Any]) -> None:
    _check_backward(fn, BACKWARD, causal=False)


def causal_backward(fn: Callable[..., Any]) -> None:
    _check_backward(fn, CAUSAL_BACKWARD, causal=True)


def _check_backward(fn: Callable[..., Any], mistakes: list[Mistake], causal: bool) -> None:
    def completed(cases: list[Case]) -> list[Case]:
        return [with_forward_results(case, causal) for case in cases]

    cases = head_cases(96, 128, 16, 32, kinds=("high and low",)) + head_cases(
        32, 16, 8, 16, kinds=()
    )
    small = [head_cases(n, keys, 2, 2)[0] for n, keys in ((2, 2), (4, 4))]
    model, names = functools.partial(backward, causal=causal), ("dq", "dk", "dv")
    check_values(
        Answer(fn),
        Problem(
            model, completed(cases), mistakes, names, completed(small), if_unstable="overflows"
        ),
    )
    observing.check_memory(fn, with_forward_results(many_tiles(), causal))
