"""The checks for lesson 12. None of them needs Flax."""

from collections.abc import Callable
from typing import Any

import numpy as np

from flashlib.checks import observing
from flashlib.checks.cases import EXACT, ROUGH, Answer, Case, Values
from flashlib.checks.forward_model import attend_where
from flashlib.checks.inputs import head, normal
from flashlib.checks.rubric import Mistake, Problem, check_formula, check_values
from flashlib.checks.verdict import diagnosis

Function = Callable[..., Any]


def attention_share(fn: Function) -> None:
    def model(length: int, width: int, pairs: int = 2, dense: int = 24, whole: int = 1) -> float:
        return pairs * length / (whole * pairs * length + dense * width)

    mistakes: list[Mistake] = [
        ("share_doubled", {"pairs": 4}),
        *(("dense_miscounted", {"dense": n}) for n in (8, 16, 22)),
        ("not_of_the_whole", {"whole": 0}),
    ]
    check_formula(fn, model, mistakes, (12, 1), (1024, 768), (32768, 512))


def packed_layer(fn: Function) -> None:
    def model(
        x: Values,
        w_qkv: Values,
        ids: Values,
        heads: int,
        leaks: bool = False,
        causal: bool = True,
        by_head: bool = False,
    ) -> Values:
        shape = (len(x), heads, 3, -1) if by_head else (len(x), 3, heads, -1)
        qkv = (x @ w_qkv).reshape(shape).transpose((1, 2, 0, 3) if by_head else (2, 1, 0, 3))
        seen = ((ids[:, None] == ids) | leaks) & (np.tri(len(x), dtype=bool) | (not causal))
        return np.concatenate([attend_where(q, k, v, seen) for q, k, v in qkv], axis=1)

    def case(length: int, width: int, heads: int) -> Case:
        x, w_qkv = normal((length, width), (width, 3 * width))
        ids = np.searchsorted([length // 7, length // 2], np.arange(length), "right")
        return Case("ordinary", (x, w_qkv / 4, ids.astype(np.int32)), (heads,))

    mistakes: list[Mistake] = [
        ("documents_leak", {"leaks": True}),
        ("no_mask", {"causal": False}),
        ("heads_mixed", {"by_head": True}),
    ]
    long = case(600, 16, 2)
    check_values(Answer(fn), Problem(model, [case(20, 12, 3), long], mistakes))
    if squares := [shape for shape in observing.observe(fn, long).shapes if shape.count(600) > 1]:
        raise diagnosis("square_built", shape=min(squares))


def attention_received(fn: Function) -> None:
    def weights(q: Values, k: Values, lse: Values, scaled: bool = True) -> Values:
        return np.exp(q @ k.T * (q.shape[1] ** -0.5 if scaled else 1) - lse)

    def model(
        q: Values,
        k: Values,
        lse: Values,
        _block: int,
        ahead: int = 0,
        axis: int = 0,
        scaled: bool = True,
        lse_shape: tuple[int, int] = (-1, 1),
    ) -> Values:
        return np.tril(weights(q, k, lse.reshape(lse_shape), scaled), ahead).sum(axis)

    def case(kind: str, length: int, dim: int, block: int) -> Case:
        q, k, _ = head(kind, length, length, dim)
        if kind == "hidden":  # the last key scores 1,024 with every query that cannot see it
            q[:, 0], q[-1, 0], k[:, 0], k[-1, 0] = 64, 0, 0, 64
        s = np.where(np.tri(length), q.astype(float) @ k.T * dim**-0.5, -np.inf)
        lse = np.logaddexp.reduce(s, axis=1).astype("float32")
        return Case(kind, (q, k, lse), (block,), EXACT if kind == "ordinary" else ROUGH)

    mistakes: list[Mistake] = [
        ("no_mask", {"ahead": 10**6}),
        ("summed_over_keys", {"axis": 1}),
        ("no_scale", {"scaled": False}),
        ("lse_axis", {"lse_shape": (1, -1)}),
        *(("mask_off_by_one", {"ahead": n}) for n in (1, -1)),
    ]
    cases = [case(kind, 96, 16, 32) for kind in ("ordinary", "high and low", "hidden")]
    cases.append(case("ordinary", 32, 4, 8))
    traps = {"hidden": "weights_times_mask"}
    problem = Problem(model, cases, mistakes, if_unstable="overflows", traps=traps)
    check_values(Answer(fn), problem)
    observing.check_memory(fn, case("ordinary", 512, 2, 32))
