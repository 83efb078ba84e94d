"""The checks for lesson 09."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from flashlib.checks import observing
from flashlib.checks.cases import ROUGH, Answer, Case, Values
from flashlib.checks.forward_model import ONLINE, attend
from flashlib.checks.inputs import head, normal
from flashlib.checks.rubric import Mistake, Problem, check_formula, check_values

Function = Callable[..., Any]
SLOPE = 2.0**-30


def stalled_total(fn: Function) -> None:
    def model(fraction_bits: int, addend: int, more_bits: int = 1, power: int = 1) -> int:
        return 2 ** (fraction_bits + more_bits) * addend**power

    mistakes: list[Mistake] = [
        *(("stall_off_by_two", {"more_bits": n}) for n in (0, 2)),
        ("addend_forgotten", {"power": 0}),
    ]
    check_formula(fn, model, mistakes, (2, 1), (7, 128), (10, 4), (23, 1))


def careful_attention(fn: Function) -> None:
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
    check_values(Answer(fn), Problem(attend, cases, ONLINE, traps=traps, tries_all_pairs=False))
    observing.check_own_work(observing.observe(fn, cases[0]))


def scaled_gradient(fn: Function) -> None:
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
    check_values(answer, Problem(model, cases, mistakes, ("the gradient", "the scale")))
