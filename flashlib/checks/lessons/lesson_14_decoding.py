"""The exercises of lesson 14."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from flashlib.checks import observing
from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import EXACT, ROUGH, Case, Values
from flashlib.checks.inputs import head, normal
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.pallas_rules import INTERPRETED, Target, check_kernel
from flashlib.checks.rubric import Mistake, Rubric, check_formula, check_values
from flashlib.measure import shaped
from flashlib.reference import exact_attention

lesson = Lesson(
    "14",
    imports=(
        "from flashlib.masks import zeroed_from",
        "from flashlib.naive import scores",
        "from flashlib.online_softmax import empty, finish, merge, summarise",
        "from flashlib.pallas_forward import load, store",
    ),
    whole_answers=("decode_forward",),
)

OF_A_CACHE = {
    "unfilled_seen": "Keys beyond the filled part get some weight. Mask them.",
    "stale_values": (
        "A NaN in the unfilled part reaches the output. A weight of 0 times NaN is NaN, so "
        "replace those values with zeros too."
    ),
}


@lesson.exercise(
    "step_bytes",
    arguments=("parameters", "batch", "fill", "layers", "key_heads", "dim"),
    hints=Hints(
        nudge="Which bytes do the sequences of a batch share, and which does each have to itself?",
        approach="The weights are read once. Every sequence has a K and a V in every layer.",
        nearly_the_code="2 * parameters + 2 * 2 * batch * ...",
    ),
    diagnoses={
        "weights_not_shared": (
            "The weights are counted for every sequence. One read of them serves the whole batch."
        ),
        "values_forgotten": "Only one array of the cache is counted. It holds K and V.",
    },
)
def check_step_bytes(fn: Function) -> None:
    def model(
        parameters: int,
        batch: int,
        fill: int,
        layers: int,
        key_heads: int,
        dim: int,
        size: int = 2,
        arrays: int = 2,
        shared: bool = True,
    ) -> int:
        cache = arrays * batch * fill * layers * key_heads * dim
        return size * (parameters * (1 if shared else batch) + cache)

    mistakes: list[Mistake] = [
        ("weights_not_shared", {"shared": False}),
        ("values_forgotten", {"arrays": 1}),
        *(("bytes_per_number", {"size": size}) for size in (1, 4)),
    ]
    check_formula(fn, model, mistakes, (100, 3, 5, 7, 11, 13), (3 * 10**9, 8, 8192, 28, 8, 128))


@lesson.exercise(
    "cached_step",
    arguments=("q", "k", "v", "k_cache", "v_cache", "fill"),
    hints=Hints(
        nudge=(
            "There are two bugs. How many tokens does the cache hold after the write? And what "
            "is 0 times NaN?"
        ),
        approach="The new token must see itself. A weight of zero does not cancel a stale value.",
        nearly_the_code=(
            "is_filled = jnp.arange(len(k_cache)) <= fill, and multiply by "
            "jnp.where(is_filled[:, None], v_cache, 0)."
        ),
    ),
    diagnoses=OF_A_CACHE
    | {
        "own_token_unseen": (
            "The new token does not see itself. After the write, the cache holds fill + 1 tokens."
        ),
        "wrong_slot": (
            "The new token is written to the wrong place. With `fill` tokens there already, the "
            "first free one is `fill`."
        ),
    },
)
def check_cached_step(fn: Function) -> None:
    def model(
        q: Values,
        k: Values,
        v: Values,
        k_cache: Values,
        v_cache: Values,
        fill: Values,
        more: int = 1,
        late: int = 0,
    ) -> tuple[Values, Values, Values]:
        k_cache, v_cache, n = k_cache.copy(), v_cache.copy(), int(fill)
        k_cache[n + late], v_cache[n + late] = k, v
        out = exact_attention(q, k_cache[: n + more], v_cache[: n + more])
        k_cache[n + 1 :] = v_cache[n + 1 :] = 0
        return out, k_cache, v_cache

    def with_unfilled_slots_zeroed(*arrays: Any) -> Any:
        """An answer may leave anything in them."""
        results, (*_, cache, fill) = fn(*arrays), arrays
        if not isinstance(results, tuple | list):
            return results
        is_filled = jnp.arange(len(cache))[:, None] <= fill
        return [jnp.where(is_filled, x, 0) if np.shape(x) == cache.shape else x for x in results]

    def case(kind: str, fill: int, dim: int = 16) -> Case:
        q, k_cache, v_cache = head(kind, 4, 24, dim)
        if kind == "stale":
            k_cache[fill:] = v_cache[fill:] = np.nan
        arrays = (q, *normal((dim,), (dim,), seed=1), k_cache, v_cache, np.array(fill))
        return Case(kind, arrays, (), ROUGH if kind == "high" else EXACT)

    mistakes: list[Mistake] = [
        ("own_token_unseen", {"more": 0}),
        *(("unfilled_seen", {"more": n}) for n in (2, 10**6)),
        *(("wrong_slot", {"late": n}) for n in (1, -1)),
    ]
    cases = [case("ordinary", 9), case("ordinary", 2, 4), case("stale", 9), case("high", 9)]
    outputs = ("the output", "k_cache", "v_cache")
    rubric = Rubric(model, cases, mistakes, outputs, traps={"stale": "stale_values"})
    check_values(Answer(with_unfilled_slots_zeroed), rubric)
    observing.check_own_work(observing.observe(fn, cases[0]))


@lesson.exercise(
    "paged_attention",
    arguments=("q", "k_pages", "v_pages", "table", "fills", "interpret"),
    hints=Hints(
        nudge="The lesson's kernel hardly changes. Which index map does?",
        approach=(
            "Prefetch the table as well as the fills. Step j of sequence b wants page table[b, "
            "j], until the sequence's last page; from there, hold the index still."
        ),
        nearly_the_code=(
            "def page(b, j, table, fills):\n"
            "    return table[b, jnp.minimum(j, (fills[b] - 1) // size)], 0, 0"
        ),
    ),
    diagnoses=OF_A_CACHE,
)
def check_paged_attention(fn: Function) -> str:
    def model(
        q: Values,
        k: Values,
        v: Values,
        table: Values,
        fills: Values,
        more: Any = 0,
        row: Any = None,
    ) -> Values:
        out = []
        for b, fill in enumerate(fills.astype(int)):
            pages = np.arange(table.shape[1]) if row == "none" else table[b if row is None else row]
            count = fill + (-fill % k.shape[1] if more == "page" else more)
            keys, values = (
                np.concatenate(x.take(pages.astype(int), 0, mode="wrap"))[:count] for x in (k, v)
            )
            out.append(exact_attention(q[b], keys, values))
        return np.stack(out)

    table = np.array([[4, 1, 6], [2, -1, 99], [5, 0, 99], [8, 7, -1]])
    fills = np.array([300, 3, 256, 129])

    def case(kind: str) -> Case:
        q, k, v = (
            x.reshape(-1, n, 128).astype(jnp.bfloat16 if kind == "bf16" else "float32")
            for x, n in zip(head(kind, 32, 1152, 128), (8, 128, 128), strict=True)
        )
        if kind == "stale":
            for x in (k, v):
                x[3] = x[6, 44:] = x[2, 3:] = x[7, 1:] = np.nan
        arrays = (q, k, v, table.astype(np.int32), fills.astype(np.int32))
        return Case(kind, arrays, (), ROUGH, INTERPRETED)

    mistakes: list[Mistake] = [
        *(("table_ignored", {"row": row}) for row in ("none", 0)),
        *(("unfilled_seen", {"more": n}) for n in (1, "page", 10**6)),
    ]
    cases = [case(kind) for kind in ("ordinary", "high and low", "stale", "bf16")]
    traps = {"stale": "stale_values", "bf16": "rounded"}
    rubric = Rubric(model, cases, mistakes, if_nan="not_reset", traps=traps)
    pool = shaped(1024, 2048, 128)
    pages = np.random.default_rng(0).permutation(1024).reshape(64, 16).astype(np.int32)
    arrays = (shaped(64, 8, 128), pool, pool, pages, np.full(64, 8000, np.int32))
    advice = "Fetch no page past a sequence's fill, and do not gather the pages first."
    return check_kernel(fn, rubric, Target(arrays, (), 8e-4, advice), may_skip=True)
