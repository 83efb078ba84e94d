"""The checks for lesson 11."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from flashlib.checks import observing
from flashlib.checks.cases import Answer, Values
from flashlib.checks.forward_model import CAUSAL, SOFTMAX, attend
from flashlib.checks.inputs import head_cases
from flashlib.checks.pallas_rules import Target, check_kernel, in_bf16
from flashlib.checks.rubric import Mistake, Problem, check_formula, check_values
from flashlib.measure import Workload, price_version, shaped

Function = Callable[..., Any]
RACE = Workload(2048, heads=32, is_causal=True)


def mxu_cycles(fn: Function) -> None:
    def model(
        queries: int, keys: int, dim: int, products: int = 2, mxus: int = 4, unit: int = 128
    ) -> float:
        return products * queries * keys * -(-dim // unit) * unit / (mxus * 128**2)

    mistakes: list[Mistake] = [
        *(("products_miscounted", {"products": n}) for n in (1, 4)),
        ("one_mxu", {"mxus": 1}),
        ("head_not_padded", {"unit": 1}),
    ]
    sizes = [(256, 128, 128), (1024, 1024, 128), (512, 256, 64), (1024, 512, 129)]
    check_formula(fn, model, mistakes, *sizes)


def turned_attention(fn: Function) -> None:
    def model(
        q: Values, k: Values, v: Values, block: int, keep: str = "scaled", lse: str = "natural"
    ) -> tuple[Values, Values]:
        scale = q.shape[1] ** -0.5
        m, total, out = np.full((len(q), 1), -np.inf), np.zeros(1), np.zeros(1)
        for j in range(0, len(k), block):
            products = q @ k[j : j + block].T
            new_max = np.maximum(m, products.max(axis=1, keepdims=True))
            shrink = np.exp((m - new_max) * (scale if keep == "scaled" else np.log(2)))
            p, m = np.exp((products - new_max) * scale), new_max
            total = shrink * total + p.sum(axis=1, keepdims=True)
            out = shrink * out + p @ v[j : j + block]
        natural = m * scale + np.log(total)
        logs = {"natural": natural, "base 2": natural / np.log(2), "raw": m + np.log(total)}
        return out / total, logs[lse][:, 0]

    mistakes: list[Mistake] = [
        ("keep_unscaled", {"keep": "raw"}),
        *(("lse_units", {"lse": units}) for units in ("raw", "base 2")),
    ]
    cases = head_cases(48, 160, 16, 32) + head_cases(32, 64, 36, 16, kinds=())
    check_values(Answer(fn), Problem(model, cases, mistakes, ("the output", "the logsumexp")))
    observing.check_own_work(observing.observe(fn, cases[0]))


def _every_head(fn: Function, *qkv: Any, interpret: bool) -> Any:
    return jax.vmap(functools.partial(fn, interpret=interpret))(*qkv)


def fastest_attention(fn: Function) -> str:
    timed = head_cases(RACE.length, RACE.length, RACE.dim, kinds=(), interpret=True)
    cases = [in_bf16(case, case.kind) for case in head_cases(512, 512, 128, interpret=True) + timed]
    model = functools.partial(attend, block=128, causal=True)
    row = price_version("flashlib", RACE, fresh=False, use_device=False, using="compiler")
    ours = row.reading.time
    advice = "The target is flashlib.attention's time. measure.units_in_use shows what is idle."
    arrays = (shaped(RACE.heads, RACE.length, RACE.dim),) * 3
    target = Target(arrays, (), ours.value if ours else None, advice, wrap=_every_head)
    problem = Problem(model, cases, CAUSAL + SOFTMAX, if_nan="not_reset", tries_all_pairs=False)
    found = check_kernel(fn, problem, target, may_skip=True)
    return (
        f"{found}; ours takes {ours}"
        if ours
        else f"{found}; ours is not priced, so there was no race"
    )
