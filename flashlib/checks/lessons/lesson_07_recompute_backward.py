"""The exercises of lesson 07."""

import dataclasses
import functools
from typing import Any

import numpy as np

from flashlib.checks.accumulators import in_bf16, remark_on_totals, uniform_backward
from flashlib.checks.answer import Answer, Function
from flashlib.checks.backward_model import (
    BACKWARD,
    CAUSAL_BACKWARD,
    WEIGHTS,
    model_backward,
    with_forward_results,
)
from flashlib.checks.cases import ROUGH, Case, Values
from flashlib.checks.forward_model import MASKED
from flashlib.checks.inputs import head_cases, many_tiles, normal, plain
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.on_chip import Target
from flashlib.checks.pallas_rules import INTERPRETED, check_kernel
from flashlib.checks.rubric import Mistake, Rubric
from flashlib.checks.rules import check_memory, check_own_work
from flashlib.checks.values import check_values
from flashlib.measure import shaped
from flashlib.measure.reference import exact_softmax

lesson = Lesson(
    "07",
    imports=("from flashlib.naive import matmul, scores",),
    whole_answers=("attention_backward", "pallas_backward"),
)

GRADIENTS = ("dq", "dk", "dv")


@lesson.exercise(
    "softmax_backward",
    arguments=("p", "dp"),
    look="what is summed, along which axis, and where the brackets go",
    hints=Hints(
        nudge="Each row of your result must sum to zero. Why?",
        approach=(
            "D is each row's average of dp, weighted by p. A score's gradient is its weight "
            "times how far its dp is above that."
        ),
        nearly_the_code="p * (dp - (p * dp).sum(axis=..., keepdims=True))",
    ),
    diagnoses={
        "diagonal_only": (
            "It uses p(1 - p), which is only how a score moves its own weight. A score moves every "
            "other weight of its row too: dS = P ⊙ (dP - D)."
        ),
        "p_not_on_delta": (
            "D is subtracted without its factor of P. The bracket goes round the difference: dS = "
            "P ⊙ (dP - D)."
        ),
        "scaled": (
            "It is divided by a square root. The scale 1/√d belongs to the step from dS to dQ and "
            "dK, and not to the softmax."
        ),
        "softmax_again": (
            "It takes a softmax of p, as if p held the scores. They are the weights already."
        ),
    },
)
def check_softmax_backward(fn: Function) -> None:
    def model(
        p: Values,
        dp: Values,
        delta: Function = lambda p, dp: (p * dp).sum(axis=1, keepdims=True),
        result: Function = lambda p, dp, delta: p * (dp - delta),
        weights: Function = lambda p: p,
    ) -> Values:
        return result(weights(p), dp, delta(weights(p), dp))

    def case(*shape: int) -> Case:
        s, dp = normal(shape, shape)
        return Case("ordinary", (np.exp(s) / np.exp(s).sum(axis=1, keepdims=True), dp))

    mistakes: list[Mistake] = [
        ("no_delta", {"delta": lambda p, dp: 0}),
        ("softmax_again", {"weights": exact_softmax}),
        ("diagonal_only", {"delta": lambda p, dp: p * dp}),
        ("delta_wrong", {"delta": lambda p, dp: (p * dp).sum(axis=0)}),
        ("delta_wrong", {"delta": lambda p, dp: (p * dp).sum()}),
        ("delta_wrong", {"delta": lambda p, dp: (p * dp).mean(axis=1, keepdims=True)}),
        ("delta_wrong", {"delta": lambda p, dp: dp.sum(axis=1, keepdims=True)}),
        ("delta_wrong", {"delta": lambda p, dp: dp.mean(axis=1, keepdims=True)}),
        ("delta_sign", {"result": lambda p, dp, delta: p * (dp + delta)}),
        ("ds_without_p", {"result": lambda p, dp, delta: dp - delta}),
        ("p_not_on_delta", {"result": lambda p, dp, delta: p * dp - delta}),
        ("scaled", {"result": lambda p, dp, delta: p * (dp - delta) / p.shape[1] ** 0.5}),
    ]
    small = [case(1, 2), case(2, 3)]
    check_values(Answer(fn), Rubric(model, [case(12, 20)], [case(9, 5)], mistakes, ("dS",), small))


def _check_backward(answer: Answer, mistakes: list[Mistake], causal: bool) -> None:
    def case(*sizes: int) -> Case:
        return with_forward_results(plain(*sizes), causal)

    cases = head_cases(96, 128, 24, 32, kinds=("high and low",))
    rubric = Rubric(
        functools.partial(model_backward, causal=causal),
        [*(with_forward_results(x, causal) for x in cases), case(32, 16, 8, 16)],
        [case(24, 32, 12, 8)],
        mistakes,
        GRADIENTS,
        [case(2, 2, 2, 2), case(4, 4, 2, 2)],
        contrasts={
            "equal_lengths_only": [case(48, keys, 8, 16) for keys in (48, 64, 32)],
            "one_tile_only": [case(16, 16, 8, 16), case(32, 32, 8, 16)],
        },
    )
    check_values(answer, rubric)
    check_memory(answer, lambda scale: with_forward_results(many_tiles(scale), causal))


@lesson.exercise(
    "attention_backward",
    arguments=("q", "k", "v", "out", "lse", "d_out", "block_size"),
    look="P first, then each step from it, and which rows of each array a tile takes",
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
def check_attention_backward(fn: Function) -> str | None:
    answer = Answer(fn)
    _check_backward(answer, BACKWARD + MASKED, causal=False)
    case = with_forward_results(plain(32, 16, 8, 16))
    check_own_work(answer, case, forbidden={"scores", "matmul", "tile_gradients"})
    q, k, lse, d_out = uniform_backward(32, 2, 2, 2)
    totals = Case("long sum", (q, k, k, q, lse, d_out), (2,), 2 * ROUGH)
    return remark_on_totals(answer, Rubric(model_backward, [], [], (), GRADIENTS), totals)


@lesson.exercise(
    "causal_backward",
    arguments=("q", "k", "v", "out", "lse", "d_out", "block_size"),
    look="P first, then each step from it, and which rows of each array a tile takes",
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
    _check_backward(Answer(fn), CAUSAL_BACKWARD, causal=True)


@lesson.exercise(
    "pallas_dv",
    arguments=("q", "k", "lse", "d_out", "block_size", "interpret"),
    look="which block of each input a step gets, and which way round its tile of P is",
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
        if not keywords:  # from the logsumexp, so that a key's row depends on that key alone
            return np.exp(k @ q.T * q.shape[1] ** -0.5 - lse) @ d_out
        return model_backward(q, k, k, q, lse, d_out, block, **keywords)[2]

    def without_v(case: Case) -> Case:
        q, k, _, _, lse, d_out = with_forward_results(case).arrays
        return dataclasses.replace(case, arrays=(q, k, lse, d_out))

    shapes = head_cases(256, 384, 128, 128, kinds=("high and low",), interpret=True)
    cases = [without_v(x) for x in (*shapes, plain(256, 128, 256, 128, interpret=True))]
    rubric = Rubric(
        model,
        [*cases, dataclasses.replace(in_bf16(cases[0]), kind="bf16", tolerance=3 * ROUGH)],
        [without_v(plain(24, 16, 12, 8, interpret=True))],
        WEIGHTS + MASKED,
        ("dv",),
    )
    totals = Case("long sum", uniform_backward(4096, 128, 128, 128), (128,), 2 * ROUGH, INTERPRETED)
    q, k = shaped(32768, 128), shaped(16384, 128)
    target = Target((q, k, shaped(32768, dtype="float32"), q), (512,))
    return check_kernel(fn, rubric, target, long_sum=totals)
