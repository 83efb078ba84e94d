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
LIFTS = (15.5, 20.625)  # times 1/√24, bf16 rounds one of these far up and the other far down


@lesson.exercise(
    "stalled_total",
    arguments=("fraction_bits", "addend"),
    look="how far apart the numbers are where the addend is lost, and ties",
    hints=Hints(
        nudge="Try 2 fraction bits by hand. Write out the numbers that exist from 4 to 16.",
        approach=(
            "From 2**e on, neighbouring numbers are 2**(e - fraction_bits) apart. The total "
            "sticks where the addend is half of that, since a tie goes to the even neighbour."
        ),
        nearly_the_code="Solve 2**(e - fraction_bits) == 2 * addend for 2**e.",
    ),
    diagnoses={
        "addend_forgotten": "The addend is not used. A larger one gets further, in proportion.",
        "one_addend_out": (
            "It is one addend out. The total does reach the power of two where the step becomes "
            "twice the addend, and stays there."
        ),
    },
)
def check_stalled_total(fn: Function) -> None:
    def model(
        fraction_bits: int,
        addend: float,
        more_terms: int = 0,
        total: Function = lambda terms, addend: terms * addend,
    ) -> float:
        return total(2 ** (fraction_bits + 1) + more_terms, addend)

    mistakes: list[Mistake] = [
        *(("one_addend_out", {"more_terms": n}) for n in (-1, 1)),
        ("addend_forgotten", {"total": lambda terms, addend: terms}),
    ]
    choices = (range(1, 11), [0.125, 0.25, 0.5, 1, 2, 4, 16, 128])
    kinds = {"the addend is 1 or more": lambda bits, addend: addend >= 1}
    examples = [(2, 1), (7, 128), (10, 4), (23, 1)]
    check_formula(fn, Formula(model, mistakes, examples, choices, kinds=kinds))


@lesson.exercise(
    "careful_attention",
    arguments=("q", "k", "v", "block_size"),
    look="each line that differs from the starter's",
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
)
def check_careful_attention(fn: Function) -> None:
    q, k, v = head("ordinary", 8, 128, 24)
    # Each score gains about 64: by way of one column for the even keys, and another for the odd.
    lifted_q, lifted_k = q.copy(), k.copy()
    lifted_q[:, 2:4], lifted_k[::2, 2:4], lifted_k[1::2, 2:4] = LIFTS, (LIFTS[1], 0), (0, LIFTS[0])
    v[:, 0] = (-1) ** np.arange(len(v))
    inputs = {
        "ordinary": (q / 4, k, v),
        "large": (lifted_q, lifted_k, v),
        "high": head("high", 8, 128, 24),
        "long sum": long_sum(8, 32, 32, 24).arrays,
    }
    cases = [
        Case(kind, tuple(x.astype(jnp.bfloat16) for x in arrays), (32,), 2 * ROUGH)
        for kind, arrays in inputs.items()
    ]
    fresh = [dataclasses.replace(in_bf16(plain(12, 96, 8, 16)), tolerance=2 * ROUGH)]
    answer = Answer(fn)
    check_values(answer, Rubric(model_forward, cases, fresh, ONLINE))
    check_own_work(answer, cases[0])


@lesson.exercise(
    "scaled_gradient",
    arguments=("loss", "x", "scale"),
    look="where the scale goes in, and the dtype in which it is divided out",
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
            "It returns a gradient that overflows. Halve the scale, as often as it takes, until "
            "every entry of the gradient is finite."
        ),
        "stale_scale": (
            "The scale that it divides by, or returns, is not the one that worked. Use the scale "
            "of the last try for both, and do not halve it after that."
        ),
        "loss_not_given_fp16": "The loss is called with {dtype}. Cast x to float16 first.",
        "never_stops": (
            "It is still trying after 100 gradients. Halve the scale after each try that "
            "overflows, and return after the first that does not."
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
        retries: int = MOST_TRIES,
        divisor: str = "last",
        returned: str = "last",
    ) -> tuple[Values, float]:
        def gradient(scale: float) -> Values:
            return 2 * (np.float16(SLOPE * scale) * x.astype(np.float16))

        tried = [first / 2**n for n in range(retries + 1)]
        last = next((scale for scale in tried if np.isfinite(gradient(scale)).all()), tried[-1])
        scale = {"last": last, "first": first, "halved": last / 2, "none": 1}
        return gradient(last).astype(float) / scale[divisor], scale[returned]

    def case(exponent: int, x: Values, kind: str = "ordinary") -> Case:
        return Case(kind, (x,), (2.0**exponent,), ROUGH, names=("x", "scale"))

    mistakes: list[Mistake] = [
        ("not_unscaled", {"divisor": "none"}),
        *(("no_retry", {"retries": n}) for n in (0, 1)),
        *(
            ("stale_scale", {use: x})
            for use in ("divisor", "returned")
            for x in ("first", "halved")
        ),
    ]
    x, fresh = normal((16,), (12,))
    cases = [*(case(exponent, x) for exponent in (30, 45, 47, 48)), case(48, 0 * x[:2], "zeros")]
    answer, fresh_cases = Answer(with_the_loss), [case(n, fresh) for n in (35, 48)]
    check_values(answer, Rubric(model, cases, fresh_cases, mistakes, ("the gradient", "the scale")))
    if (dtype := answer(cases[0])[0].dtype) != np.float32:
        with given(cases[0]):
            raise Diagnosis("wrong_dtype", name="the gradient", got=dtype, wanted="float32")
