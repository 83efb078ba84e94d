"""The exercises of lesson 07."""

import dataclasses
import functools
from typing import Any

import numpy as np

from flashlib.checks import observing
from flashlib.checks.answer import Answer, Function
from flashlib.checks.backward_model import (
    BACKWARD,
    CAUSAL_BACKWARD,
    WEIGHTS,
    model_backward,
    with_forward_results,
)
from flashlib.checks.cases import Case, Values
from flashlib.checks.inputs import head_cases, many_tiles, normal
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.pallas_rules import Target, check_kernel
from flashlib.checks.rubric import Mistake, Rubric, check_values
from flashlib.measure import shaped

lesson = Lesson(
    "07",
    imports=("from flashlib.naive import matmul, scores",),
    whole_answers=("attention_backward", "pallas_backward"),
)


@lesson.exercise(
    "softmax_backward",
    arguments=("p", "dp"),
    hints=Hints(
        nudge="Each row of your result must sum to zero. Why?",
        approach=(
            "D is each row's average of dp, weighted by p. A score's gradient is its weight "
            "times how far its dp is above that."
        ),
        nearly_the_code="p * (dp - (p * dp).sum(axis=..., keepdims=True))",
    ),
)
def check_softmax_backward(fn: Function) -> None:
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
        Answer(fn), Rubric(model, [case(12, 20)], mistakes, ("dS",), [case(1, 2), case(2, 3)])
    )


def _check_backward(fn: Function, mistakes: list[Mistake], causal: bool) -> None:
    def completed(cases: list[Case]) -> list[Case]:
        return [with_forward_results(case, causal) for case in cases]

    cases = head_cases(96, 128, 16, 32, kinds=("high and low",)) + head_cases(
        32, 16, 8, 16, kinds=()
    )
    small = [head_cases(n, keys, 2, 2)[0] for n, keys in ((2, 2), (4, 4))]
    model, names = functools.partial(model_backward, causal=causal), ("dq", "dk", "dv")
    check_values(
        Answer(fn),
        Rubric(model, completed(cases), mistakes, names, completed(small), if_unstable="overflows"),
    )
    observing.check_memory(fn, with_forward_results(many_tiles(), causal))


@lesson.exercise(
    "attention_backward",
    arguments=("q", "k", "v", "out", "lse", "d_out", "block_size"),
    hints=Hints(
        nudge=(
            "Start with one tile: rebuild P from lse, then find dP, dS and the three shares. "
            "Only then add the loops."
        ),
        approach=(
            "Scan over the key tiles, carrying all of dQ. Each step treats one key tile against "
            "every query tile, with vmap, and gives that tile's finished dK and dV."
        ),
        nearly_the_code=(
            "delta = (d_out * out).sum(axis=1, keepdims=True)\n"
            "p = jnp.exp(q @ k_tile.T * scale - lse[:, None])\n"
            "ds = p * (d_out @ v_tile.T - delta) * scale\n"
            "dq += ds @ k_tile, and the tile's dk and dv are ds.T @ q and p.T @ d_out."
        ),
    ),
)
def check_attention_backward(fn: Function) -> None:
    _check_backward(fn, BACKWARD, causal=False)


@lesson.exercise(
    "causal_backward",
    arguments=("q", "k", "v", "out", "lse", "d_out", "block_size"),
    hints=Hints(
        nudge="There are two bugs, and both vanish when there is only one tile.",
        approach=(
            "One argument is never used. And dK and dV get a share from every query tile: where "
            "do the earlier shares go?"
        ),
        nearly_the_code="p = jnp.exp(s - lse[rows, None]), and .add in place of .set.",
    ),
)
def check_causal_backward(fn: Function) -> None:
    _check_backward(fn, CAUSAL_BACKWARD, causal=True)


@lesson.exercise(
    "pallas_dv",
    arguments=("q", "k", "lse", "d_out", "block_size", "interpret"),
    hints=Hints(
        nudge=(
            "dV = Pᵀ dO. Which tiles does one block of dV sum over, and so which grid axis goes "
            "last?"
        ),
        approach=(
            "Compute the scores transposed, keys down and queries across. Then lse, passed as a "
            "row, broadcasts as it is, and nothing needs turning."
        ),
        nearly_the_code=(
            "p_t = jnp.exp(scores(k_ref[...], q_ref[...]) - lse_ref[...])\n"
            "total_ref[...] += matmul(p_t, d_out_ref[...])\n"
            "The grid is (key tiles, query tiles), and lse[None] has blocks of (1, block_size)."
        ),
    ),
)
def check_pallas_dv(fn: Function) -> str:
    def model(
        q: Values, k: Values, lse: Values, d_out: Values, block: int, **keywords: Any
    ) -> Values:
        return model_backward(q, k, k, q, lse, d_out, block, **keywords)[2]

    def without_v(case: Case) -> Case:
        q, k, _, _, lse, d_out = with_forward_results(case).arrays
        return dataclasses.replace(case, arrays=(q, k, lse, d_out))

    shapes = head_cases(256, 384, 128, 128, kinds=("high and low",), interpret=True)
    cases = [
        without_v(case)
        for case in shapes + head_cases(256, 128, 256, 128, kinds=(), interpret=True)
    ]
    rubric = Rubric(model, cases, WEIGHTS, ("dv",), if_nan="not_reset", if_unstable="overflows")
    q, k = shaped(32768, 128), shaped(16384, 128)
    return check_kernel(fn, rubric, Target((q, k, shaped(32768, dtype="float32"), q), (512,)))
