"""The exercises of lesson 09."""

import dataclasses
import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np

from flashlib.checks.accumulators import in_bf16, long_sum
from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import ROUGH, Case, Values
from flashlib.checks.formulas import Formula, check_formula
from flashlib.checks.forward_model import ONLINE, model_forward
from flashlib.checks.inputs import head, normal, plain
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.rubric import Mistake, Rubric
from flashlib.checks.rules import check_own_work
from flashlib.checks.values import check_values
from flashlib.checks.verdict import Diagnosis, given

lesson = Lesson(
    "09", imports=("from flashlib.naive import matmul",), whole_answers=("rounded_state",)
)

SLOPE = 2.0**-30
MOST_TRIES = 100


@lesson.exercise(
    "stalled_total",
    arguments=("fraction_bits", "addend"),
    hints=Hints(
        nudge="Try 2 fraction bits by hand. Write out the numbers that exist from 4 to 16.",
        approach=(
            "From 2**e on, neighbouring numbers are 2**(e - fraction_bits) apart. The total "
            "sticks where the addend is half of that, since a tie goes to the even neighbour."
        ),
        nearly_the_code="Solve 2**(e - fraction_bits) == 2 * addend for 2**e.",
    ),
    diagnoses={
        "stall_off_by_two": (
            "It is out by a factor of two. Adding still works while the step between numbers "
            "equals the addend, and stops when the step is twice it."
        ),
        "addend_forgotten": "The addend is not used. A larger one gets further, in proportion.",
        "one_addend_out": (
            "It is one addend out. The total does reach the power of two where the step becomes "
            "twice the addend, and stays there."
        ),
        "addend_misused": (
            "The addend is used the wrong way. A sum takes the same number of equal terms whatever "
            "their size, so multiply by it."
        ),
        "whole_addends_only": (
            "It fails for an addend below 1, such as 0.25, which is a power of two too."
        ),
    },
)
def check_stalled_total(fn: Function) -> None:
    def model(
        fraction_bits: int,
        addend: float,
        more_bits: int = 1,
        more_terms: int = 0,
        total: Function = lambda terms, addend: terms * addend,
    ) -> float:
        return total(2 ** (fraction_bits + more_bits) + more_terms, addend)

    mistakes: list[Mistake] = [
        *(("stall_off_by_two", {"more_bits": n}) for n in (0, 2)),
        *(("one_addend_out", {"more_terms": n}) for n in (-1, 1)),
        ("addend_forgotten", {"total": lambda terms, addend: terms}),
        ("addend_misused", {"total": lambda terms, addend: terms / addend}),
        ("addend_misused", {"total": lambda terms, addend: terms + addend}),
        ("addend_misused", {"total": lambda terms, addend: terms * 2**addend}),
    ]
    choices = (range(1, 11), [0.125, 0.25, 0.5, 1, 2, 4, 16, 128])
    fails_only = {"whole_addends_only": lambda bits, addend: addend < 1}
    examples = [(2, 1), (7, 128), (10, 4), (23, 1)]
    check_formula(fn, Formula(model, mistakes, examples, choices, fails_only=fails_only))


@lesson.exercise(
    "careful_attention",
    arguments=("q", "k", "v", "block_size"),
    hints=Hints(
        nudge="Write the dtype of each variable beside it, and compare with the lesson's rule.",
        approach=(
            "bf16 @ bf16 gives bf16, and casting afterwards is too late. And what dtype does the "
            "carry start in?"
        ),
        nearly_the_code=(
            "Use matmul(a, b), which returns the f32 sums. Start the three parts of the state in "
            "f32, and cast only the result."
        ),
    ),
    diagnoses={
        "scores_rounded": (
            "The scores are rounded to bf16. Small ones survive that, but a score of 64 is off "
            "by up to a quarter, and its weight by as much. Have the matmul return f32."
        ),
    },
)
def check_careful_attention(fn: Function) -> None:
    q, k, v = head("ordinary", 8, 128, 16)
    offset = np.eye(16, dtype="float32")[2] * 16  # in both, it adds about 64 to every score
    q[:, 2] = k[:, 2] = 0
    inputs = {
        "ordinary": (q / 4, k, v),
        "large": (q + offset, k + offset, v),
        "high": head("high", 8, 128, 16),
        "long sum": long_sum(8, 32, 32, 16).arrays,
    }
    cases = [
        Case(kind, tuple(x.astype(jnp.bfloat16) for x in arrays), (32,), 2 * ROUGH)
        for kind, arrays in inputs.items()
    ]
    traps = {"large": "scores_rounded", "long sum": "accumulator_bf16"}
    fresh = [dataclasses.replace(in_bf16(plain(12, 96, 8, 16)), tolerance=2 * ROUGH)]
    answer = Answer(fn)
    check_values(answer, Rubric(model_forward, cases, fresh, ONLINE, traps=traps))
    check_own_work(answer, cases[0])


@lesson.exercise(
    "scaled_gradient",
    arguments=("loss", "x", "scale"),
    hints=Hints(
        nudge=(
            "The scale must go in before the backward pass, and come out after the gradient has "
            "left fp16."
        ),
        approach=(
            "Differentiate scale * loss(x16) with respect to x16. While the result has an inf or "
            "a NaN, halve the scale and do it again."
        ),
        nearly_the_code=(
            "gradient = jax.grad(lambda x16: scale * loss(x16))(x.astype(jnp.float16))\n"
            "If jnp.isfinite(gradient).all(), return gradient.astype(jnp.float32) / scale, "
            "scale."
        ),
    ),
    diagnoses={
        "not_unscaled": (
            "The gradient is still multiplied by the scale. Divide by the scale that you ended "
            "with."
        ),
        "no_retry": (
            "The gradient overflows, and is returned like that. Test the gradient itself, and "
            "halve the scale until every entry is finite."
        ),
        "gradient_vanished": (
            "The gradient rounds to zero in fp16. Scale the loss before the backward pass, and "
            "cast to f32 before you divide."
        ),
        "nan_accepted": (
            "A gradient of NaNs is accepted. An overflow often turns into NaN, as infinity times 0 "
            "does, so test with jnp.isfinite."
        ),
        "stale_scale": (
            "The scale that it divides by, or returns, is not the one that worked. Use the scale "
            "of the last try for both, and do not halve it after that."
        ),
        "loss_not_given_fp16": "The loss is called with {dtype}. Cast x to float16 first.",
        "never_stops": (
            "It goes on trying, and never stops. Halve the scale after each try that overflows, "
            "and return after the first that does not."
        ),
    },
)
def check_scaled_gradient(fn: Function) -> None:
    def with_the_loss(x: Any, scale: float) -> Any:
        tries = itertools.count()

        def loss(x: Any) -> Any:
            if x.dtype != jnp.float16:
                raise Diagnosis("loss_not_given_fp16", dtype=x.dtype)
            if next(tries) > MOST_TRIES:
                raise Diagnosis("never_stops")
            return SLOPE * (x * x).astype(jnp.float32).sum()

        return fn(loss, x, scale)

    def model(
        x: Values,
        first: float,
        scales: bool = True,
        retries: int = MOST_TRIES,
        divisor: str = "last",
        returned: str = "last",
        in_fp16: bool = False,
    ) -> tuple[Values, float]:
        def gradient(scale: float) -> Values:
            return 2 * (np.float16(SLOPE * (scale if scales else 1)) * x.astype(np.float16))

        tried = [first / 2**n for n in range(retries + 1)]
        last = next((scale for scale in tried if np.isfinite(gradient(scale)).all()), tried[-1])
        scale = {"last": last, "first": first, "halved": last / 2, "none": 1}
        unscaled = gradient(last).astype(float) / scale[divisor]
        return (unscaled.astype(np.float16) if in_fp16 else unscaled), scale[returned]

    def case(exponent: int, x: Values, kind: str = "ordinary") -> Case:
        return Case(kind, (x,), (2.0**exponent,), ROUGH, names=("x", "scale"))

    mistakes: list[Mistake] = [
        ("not_unscaled", {"divisor": "none"}),
        *(("no_retry", {"retries": n}) for n in (0, 1)),
        ("gradient_vanished", {"in_fp16": True}),
        ("gradient_vanished", {"scales": False}),
        *(
            ("stale_scale", {use: x})
            for use in ("divisor", "returned")
            for x in ("first", "halved")
        ),
    ]
    x, fresh = normal((16,), (12,))
    cases = [*(case(exponent, x) for exponent in (30, 45, 47, 48)), case(48, 0 * x[:2], "zeros")]
    outputs, traps = ("the gradient", "the scale"), {"zeros": "nan_accepted"}
    answer = Answer(with_the_loss)
    fresh_cases = [case(35, fresh)]
    check_values(
        answer, Rubric(model, cases, fresh_cases, mistakes, outputs, probe=_overflow, traps=traps)
    )
    if (dtype := answer(cases[0])[0].dtype) != np.float32:
        with given(cases[0]):
            raise Diagnosis("wrong_dtype", name="the gradient", got=dtype, wanted="float32")


def _overflow(answer: Answer, _model: Function, case: Case) -> Diagnosis | None:
    return None if np.isfinite(answer.values(case)[0]).all() else Diagnosis("no_retry")
