"""The checks for lesson 14."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from flashlib.checks import observing
from flashlib.checks.cases import EXACT, ROUGH, Answer, Case, Values
from flashlib.checks.forward_model import attend_where
from flashlib.checks.inputs import head, normal
from flashlib.checks.pallas_rules import INTERPRETED, Target, check_kernel
from flashlib.checks.rubric import Mistake, Problem, check_formula, check_values
from flashlib.measure import shaped

Function = Callable[..., Any]


def step_bytes(fn: Function) -> None:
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


def cached_step(fn: Function) -> None:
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
        out = attend_where(q, k_cache[: n + more], v_cache[: n + more], True)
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
    problem = Problem(model, cases, mistakes, outputs, traps={"stale": "stale_values"})
    check_values(Answer(with_unfilled_slots_zeroed), problem)
    observing.check_own_work(observing.observe(fn, cases[0]))


def paged_attention(fn: Function) -> str:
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
            out.append(attend_where(q[b], keys, values, True))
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
    problem = Problem(model, cases, mistakes, if_nan="not_reset", traps=traps)
    pool = shaped(1024, 2048, 128)
    pages = np.random.default_rng(0).permutation(1024).reshape(64, 16).astype(np.int32)
    arrays = (shaped(64, 8, 128), pool, pool, pages, np.full(64, 8000, np.int32))
    advice = "Fetch no page past a sequence's fill, and do not gather the pages first."
    return check_kernel(fn, problem, Target(arrays, (), 8e-4, advice), may_skip=True)
