"""The exercises of lesson 01."""

import math
from typing import Any

import numpy as np

from flashlib.checks import observing
from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import Case, Values
from flashlib.checks.forward_model import CAUSAL, SOFTMAX, WINDOW, model_forward, windowed
from flashlib.checks.inputs import head_cases
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.rubric import WRONG_SCORE_SIZES, Mistake, Rubric, check_formula, check_values
from flashlib.checks.tiled_answers import attention_rubric
from flashlib.measure.chips import GiB

lesson = Lesson(
    "01", imports=("from flashlib.naive import matmul, scores",), whole_answers=("naive_attention",)
)


@lesson.exercise(
    "longest_sequence",
    arguments=("memory", "batch", "heads"),
    hints=Hints(
        nudge="How many bytes are the scores of one head of one sequence?",
        approach=(
            "All the scores take 4 · batch · heads · N² bytes. Set that equal to the memory, and "
            "solve for N."
        ),
        nearly_the_code="math.isqrt(memory // ...) is a square root, rounded down.",
    ),
    diagnoses={
        "not_squared": "The length is not squared. There is a score for every pair of tokens.",
        "not_rounded_down": "The result is not rounded down to a whole number.",
    },
)
def check_longest_sequence(fn: Function) -> None:
    def model(
        memory: int,
        batch: int,
        heads: int,
        size: int = 4,
        counted: str = "both",
        root: float = 0.5,
        rounding: Function = math.floor,
    ) -> float:
        copies = {"both": batch * heads, "batch": batch, "heads": heads, "neither": 1}[counted]
        return rounding((memory / (size * copies)) ** root)

    mistakes: list[Mistake] = [
        *WRONG_SCORE_SIZES,
        *(("not_rounded_down", {"rounding": how}) for how in (float, round, math.ceil)),
        *(("heads_forgotten", {"counted": which}) for which in ("batch", "heads", "neither")),
        ("not_squared", {"root": 1}),
    ]
    check_formula(
        fn, model, mistakes, (400, 1, 1), (399, 1, 1), (16 * GiB, 1, 8), (31 * GiB, 3, 12)
    )


@lesson.exercise(
    "naive_attention",
    arguments=("q", "k", "v"),
    hints=Hints(
        nudge=(
            "There are three steps: the scores, the weights and the output. Write down the shape "
            "of each."
        ),
        approach=(
            "Scale q @ k.T by 1/√d. For the softmax, subtract each row's maximum, take exp, and "
            "divide by each row's sum."
        ),
        nearly_the_code=(
            "s = q @ k.T / math.sqrt(q.shape[1])\n"
            "weights = jnp.exp(s - s.max(axis=..., keepdims=True))\n"
            "Then divide by the rows' sums, and multiply by v."
        ),
    ),
)
def check_naive_attention(fn: Function) -> None:
    rubric = attention_rubric(model_forward, SOFTMAX, [(), (), ()])
    check_values(Answer(fn), rubric)
    observing.check_own_work(observing.observe(fn, rubric.cases[0]))


@lesson.exercise(
    "attention_layer",
    arguments=("qkv",),
    hints=Hints(
        nudge=(
            "There are two bugs, and one hides the other. Print the output for a tiny input: are "
            "its rows different?"
        ),
        approach="Read the einsum letter by letter. Then ask which numbers of qkv end up in q.",
        nearly_the_code=(
            "The weights' key axis and the values' need one letter, and jnp.split(qkv, 3, "
            "axis=...) cuts the right way."
        ),
    ),
    diagnoses={
        "split_on_tokens": (
            "The fused array is split on the wrong axis, along the tokens. Q, K and V lie side "
            "by side, along the last axis."
        ),
    },
)
def check_attention_layer(fn: Function) -> None:
    def model(qkv: Values, split: str = "features", **keywords: Any) -> Values:
        q, k, v = np.split(qkv, 3, axis=1) if split == "features" else qkv.reshape(3, len(qkv), -1)
        return model_forward(q, k, v, **keywords)

    def fused(cases: list[Case]) -> list[Case]:
        return [Case(c.kind, (np.concatenate(c.arrays, axis=1),), (), c.tolerance) for c in cases]

    mistakes: list[Mistake] = [("split_on_tokens", {"split": "tokens"}), *SOFTMAX]
    cases = fused(head_cases(48, 48, 16) + head_cases(10, 10, 8, kinds=()))
    check_values(
        Answer(fn), Rubric(model, cases, mistakes, small_cases=fused(head_cases(2, 2, 2)[:1]))
    )


@lesson.exercise(
    "window_attention",
    arguments=("q", "k", "v", "window"),
    hints=Hints(
        nudge="Draw the mask for 5 tokens and a window of 2. How many keys does each row have?",
        approach=(
            "Make a matrix of query position minus key position. A key is visible when that "
            "distance is in a range."
        ),
        nearly_the_code=(
            "distance = jnp.arange(len(q))[:, None] - jnp.arange(len(k))\n"
            "s = jnp.where((0 <= distance) & (distance < ...), scores(q, k), -jnp.inf)"
        ),
    ),
)
def check_window_attention(fn: Function) -> None:
    cases = head_cases(96, 128, 16, 24) + head_cases(20, 20, 8, 3, kinds=())
    small = head_cases(4, 4, 2, 2)[:1]
    check_values(Answer(fn), Rubric(windowed, cases, WINDOW + CAUSAL + SOFTMAX, small_cases=small))
    observing.check_own_work(observing.observe(fn, cases[0]))
