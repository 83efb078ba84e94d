"""The exercises of lesson 11."""

import functools
from typing import Any

import jax
import numpy as np

from flashlib.checks import observing
from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import Values
from flashlib.checks.forward_model import CAUSAL, SOFTMAX, model_forward
from flashlib.checks.inputs import head_cases
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.pallas_rules import Target, check_kernel, in_bf16
from flashlib.checks.rubric import Mistake, Rubric, check_formula, check_values
from flashlib.measure import Workload, price_version, shaped

lesson = Lesson(
    "11",
    imports=(
        "from flashlib.naive import matmul",
        "from flashlib.tuning import absorb_turned, empty_turned",
    ),
    whole_answers=("tuned_attention",),
)

RACE = Workload(2048, heads=32, is_causal=True)


@lesson.exercise(
    "mxu_cycles",
    arguments=("queries", "keys", "dim"),
    hints=Hints(
        nudge="Count multiply-adds, and not FLOPs. How many products does a tile need?",
        approach=(
            "Each of the two products has queries * keys * dim multiply-adds, with dim rounded "
            "up to a multiple of 128. Four MXUs do 128 * 128 each in a cycle."
        ),
        nearly_the_code="2 * queries * keys * (128 * math.ceil(dim / 128)) // ...",
    ),
    diagnoses={
        "products_miscounted": (
            "It is out by a factor of two. There are two products, Q Kᵀ and P V, and an MXU's "
            "128 × 128 a cycle are multiply-adds, not FLOPs."
        ),
        "one_mxu": "It counts one MXU. A v5e has four.",
        "head_not_padded": (
            "The head size is not rounded up. Part of an MXU costs as much as the whole."
        ),
    },
)
def check_mxu_cycles(fn: Function) -> None:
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


@lesson.exercise(
    "turned_attention",
    arguments=("q", "k", "v", "block_size"),
    hints=Hints(
        nudge="There are two bugs. In what units is m?",
        approach=(
            "m is a maximum of products, which have not been scaled. Look at each place where it "
            "is used."
        ),
        nearly_the_code=(
            "keep = jnp.exp2((m - new_max) * factor), and the logsumexp is m / math.sqrt(d) + "
            "jnp.log(total)."
        ),
    ),
    diagnoses={
        "keep_unscaled": (
            "The old state is rescaled by a difference of unscaled products. It needs the same "
            "factor inside exp2 as the weights do."
        ),
        "lse_units": (
            "The logsumexp is in the wrong units. It is the maximum *scaled* score, plus the "
            "natural log of the sum."
        ),
    },
)
def check_turned_attention(fn: Function) -> None:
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
    check_values(Answer(fn), Rubric(model, cases, mistakes, ("the output", "the logsumexp")))
    observing.check_own_work(observing.observe(fn, cases[0]))


def _every_head(fn: Function, *qkv: Any, interpret: bool) -> Any:
    return jax.vmap(functools.partial(fn, interpret=interpret))(*qkv)


@lesson.exercise(
    "fastest_attention",
    arguments=("q", "k", "v", "interpret"),
    hints=Hints(
        nudge=(
            "You know something that our kernel does not: a whole head fits in one step. What "
            "can Python then decide for the chip?"
        ),
        approach=(
            "Use no grid and no loop on the chip. List the visible tiles of the whole head in "
            "Python, mask only those on the diagonal, and score ahead across the ends of the "
            "rows."
        ),
        nearly_the_code=(
            "tiles = [(i, j) for i in range(0, n, 256) for j in range(0, i + 256, 128)]\n"
            "Keep four scored tiles waiting. Start a new state where j == 0, and write out where "
            "j + 128 == i + 256."
        ),
    ),
)
def check_fastest_attention(fn: Function) -> str:
    timed = head_cases(RACE.length, RACE.length, RACE.dim, kinds=(), interpret=True)
    cases = [in_bf16(case, case.kind) for case in head_cases(512, 512, 128, interpret=True) + timed]
    model = functools.partial(model_forward, block=128, causal=True)
    row = price_version("flashlib", RACE, fresh=False, use_device=False, using="compiler")
    ours = row.reading.time
    advice = "The target is flashlib.attention's time. measure.units_in_use shows what is idle."
    arrays = (shaped(RACE.heads, RACE.length, RACE.dim),) * 3
    target = Target(arrays, (), ours.value if ours else None, advice, wrap=_every_head)
    rubric = Rubric(model, cases, CAUSAL + SOFTMAX, if_nan="not_reset", tries_all_pairs=False)
    found = check_kernel(fn, rubric, target, may_skip=True)
    return (
        f"{found}; ours takes {ours}"
        if ours
        else f"{found}; ours is not priced, so there was no race"
    )
