"""The exercises of lesson 09."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from flashlib.checks import observing
from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import ROUGH, Case, Values
from flashlib.checks.forward_model import ONLINE, model_forward
from flashlib.checks.inputs import head, normal
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.rubric import Mistake, Rubric, check_formula, check_values

lesson = Lesson(
    "09", imports=("from flashlib.naive import matmul",), whole_answers=("rounded_state",)
)

SLOPE = 2.0**-30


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
    },
)
def check_stalled_total(fn: Function) -> None:
    def model(fraction_bits: int, addend: int, more_bits: int = 1, power: int = 1) -> int:
        return 2 ** (fraction_bits + more_bits) * addend**power

    mistakes: list[Mistake] = [
        *(("stall_off_by_two", {"more_bits": n}) for n in (0, 2)),
        ("addend_forgotten", {"power": 0}),
    ]
    check_formula(fn, model, mistakes, (2, 1), (7, 128), (10, 4), (23, 1))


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
        "long sum": head("long sum", 8, 32768, 16),
    }
    cases = [
        Case(kind, tuple(x.astype(jnp.bfloat16) for x in arrays), (32,), 2 * ROUGH)
        for kind, arrays in inputs.items()
    ]
    traps = {"large": "scores_rounded", "long sum": "accumulator_bf16"}
    check_values(
        Answer(fn), Rubric(model_forward, cases, ONLINE, traps=traps, tries_all_pairs=False)
    )
    observing.check_own_work(observing.observe(fn, cases[0]))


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
            "The gradient overflows, and is returned like that. Halve the scale until every "
            "entry is finite."
        ),
        "gradient_vanished": (
            "The gradient rounds to zero in fp16. Scale the loss before the backward pass, and "
            "cast to f32 before you divide."
        ),
    },
)
def check_scaled_gradient(fn: Function) -> None:
    def loss(x: Any) -> Any:
        if x.dtype != jnp.float16:
            raise TypeError(f"the loss takes float16, and was given {x.dtype}")
        return SLOPE * (x * x).astype(jnp.float32).sum()

    def model(
        x: Values, exponent: int, scales: bool = True, retries: bool = True, undo: str = "f32"
    ) -> tuple[Values, float]:
        def gradient(scale: float) -> Values:
            return 2 * (np.float16(SLOPE * (scale if scales else 1)) * x.astype(np.float16))

        scale = 2.0**exponent
        while retries and not np.isfinite(gradient(scale)).all():
            scale /= 2
        unscaled = gradient(scale).astype(float) / (1 if undo == "never" else scale)
        return (unscaled.astype(np.float16) if undo == "fp16" else unscaled), scale

    mistakes: list[Mistake] = [
        ("not_unscaled", {"undo": "never"}),
        ("no_retry", {"retries": False}),
        ("gradient_vanished", {"undo": "fp16"}),
        ("gradient_vanished", {"scales": False}),
    ]
    cases = [Case("ordinary", normal((16,)), (exponent,), ROUGH) for exponent in (30, 47, 48)]
    answer = Answer(lambda x, exponent: fn(loss, x, 2.0**exponent))
    check_values(answer, Rubric(model, cases, mistakes, ("the gradient", "the scale")))
