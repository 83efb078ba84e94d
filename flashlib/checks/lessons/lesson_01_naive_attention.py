"""The exercises of lesson 01."""

import math
from typing import Any

import numpy as np

from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import Case, Values
from flashlib.checks.formulas import WRONG_SCORE_SIZES, Formula, check_formula
from flashlib.checks.forward_model import (
    BEFORE_START,
    CAUSAL,
    SOFTMAX,
    WINDOW,
    model_forward,
    windowed,
)
from flashlib.checks.inputs import head_cases, plain
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.rubric import Mistake, Rubric
from flashlib.checks.rules import check_own_work
from flashlib.checks.tiled_answers import attention_rubric
from flashlib.checks.values import check_values
from flashlib.checks.weights import probe_weights
from flashlib.measure.chips import GiB, MiB

lesson = Lesson(
    "01", imports=("from flashlib.naive import matmul, scores",), whole_answers=("naive_attention",)
)


@lesson.exercise(
    "longest_sequence",
    arguments=("memory", "batch", "heads"),
    look="the bytes of all the scores, the brackets of the division, and the rounding",
    hints=Hints(
        nudge="How many bytes are the scores of one head of one sequence?",
        approach=(
            "All the scores take 4 · batch · heads · N² bytes. Set that equal to the memory, and "
            "solve for N."
        ),
        nearly_the_code="math.isqrt(memory // ...) is a square root, rounded down.",
    ),
    diagnoses={
        "not_squared": (
            "The length is not squared. There is a score for every pair of tokens, so N is a "
            "square root."
        ),
        "not_rounded_down": "The result is not rounded down to a whole number.",
        "power_of_two": (
            "It tries only powers of two. The longest sequence may be any whole number."
        ),
    },
)
def check_longest_sequence(fn: Function) -> None:
    def model(
        memory: int,
        batch: int,
        heads: int,
        size: int = 4,
        counted: Function = lambda batch, heads: batch * heads,
        root: float = 0.5,
        rounding: Function = math.floor,
        spare: int = 0,
    ) -> float:
        return rounding(((memory - spare) / (size * counted(batch, heads))) ** root)

    mistakes: list[Mistake] = [
        *WRONG_SCORE_SIZES,
        *(("not_rounded_down", {"rounding": how}) for how in (float, round, math.ceil)),
        ("not_rounded_down", {"rounding": lambda n: math.floor(n) + 1}),
        ("heads_forgotten", {"counted": lambda batch, heads: batch}),
        ("heads_forgotten", {"counted": lambda batch, heads: heads}),
        ("heads_forgotten", {"counted": lambda batch, heads: 1}),
        ("not_squared", {"root": 1}),
        ("off_by_one_step", {"spare": 1}),
        ("power_of_two", {"rounding": lambda n: 2 ** math.floor(math.log2(n))}),
    ]
    examples = [(400, 1, 1), (399, 1, 1), (2400, 2, 3), (16 * GiB, 1, 8), (31 * GiB, 3, 12)]
    choices = ([10**5, 3 * 10**6, 5 * MiB, 128 * MiB], range(1, 6), range(1, 13))
    check_formula(fn, Formula(model, mistakes, examples, choices))


@lesson.exercise(
    "naive_attention",
    arguments=("q", "k", "v"),
    look="each of its three steps in turn: the scores, the weights, the output",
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
    rubric = attention_rubric(model_forward, SOFTMAX, is_tiled=False)
    answer = Answer(fn)
    check_values(answer, rubric)
    check_own_work(answer, rubric.cases[0], forbidden={"scores"})


@lesson.exercise(
    "attention_layer",
    arguments=("qkv",),
    look="which numbers end up in q, k and v, and each letter of the einsum",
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
            "The fused array is split on the wrong axis, along the tokens. Q, K and V lie side by "
            "side, along the last axis."
        ),
        "values_summed": (
            "Every row is the sum of V, so weights and values are never paired. In an einsum, "
            "their key axis needs the same letter."
        ),
        "split_interleaved": (
            "Q, K and V are taken from every third column. They are three runs of d columns, one "
            "after another."
        ),
        "values_by_query": (
            "The output is V itself, so the weights play no part. In an einsum, V's token axis "
            "needs the letter of the weights' key axis."
        ),
    },
)
def check_attention_layer(fn: Function) -> None:
    def model(qkv: Values, split: str = "runs", pairs: str = "nm,md", **keywords: Any) -> Values:
        q, k, v = {
            "runs": np.split(qkv, 3, axis=1),
            "tokens": list(qkv.reshape(3, len(qkv), -1)),
            "every third": [qkv[:, n::3] for n in range(3)],
        }[split]
        return np.einsum(f"{pairs}->nd", model_forward(q, k, np.eye(len(k)), **keywords), v)

    def fused(cases: list[Case]) -> list[Case]:
        return [Case(c.kind, (np.concatenate(c.arrays, axis=1),), (), c.tolerance) for c in cases]

    mistakes: list[Mistake] = [
        ("split_on_tokens", {"split": "tokens"}),
        ("split_interleaved", {"split": "every third"}),
        ("values_summed", {"pairs": "nm,vd"}),
        ("values_by_query", {"pairs": "nm,nd"}),
        *SOFTMAX,
    ]
    cases = fused([*head_cases(48, 48, 24), plain(10, 10, 8)])
    fresh, small = fused([plain(14, 14, 6)]), fused([plain(2, 2, 2)])
    check_values(Answer(fn), Rubric(model, cases, fresh, mistakes, small_cases=small))


@lesson.exercise(
    "window_attention",
    arguments=("q", "k", "v", "window"),
    look="the mask, printed for 5 tokens and a window of 2",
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
    diagnoses={
        "window_ahead": (
            "The window reaches forward as well as back. A query sees no key after its own."
        ),
    },
)
def check_window_attention(fn: Function) -> None:
    def model(
        q: Values, k: Values, v: Values, window: int, both_ways: bool = False, **keywords: Any
    ) -> Values:
        if both_ways:
            keywords["diagonal"] = window - 1
        return windowed(q, k, v, window, **keywords)

    mistakes: list[Mistake] = [
        *WINDOW,
        ("window_ahead", {"both_ways": True}),
        *CAUSAL,
        *SOFTMAX,
        *BEFORE_START,
    ]
    rubric = Rubric(
        model,
        [*head_cases(96, 128, 24, 20), plain(20, 20, 8, 3)],
        [plain(30, 36, 12, 7)],
        mistakes,
        small_cases=[plain(4, 4, 2, 2)],
        contrasts={"equal_lengths_only": [plain(20, keys, 8, 3) for keys in (20, 24)]},
        probe=probe_weights,
    )
    answer = Answer(fn)
    check_values(answer, rubric)
    check_own_work(answer, rubric.cases[0])
