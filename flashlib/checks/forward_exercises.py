"""The checks for lessons 01 to 04: attention's forward pass in plain JAX."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from flashlib.checks import observing
from flashlib.checks.cases import ROUGH, Answer, Case, Values
from flashlib.checks.forward_model import (
    CAUSAL,
    CHUNKS,
    ONLINE,
    SOFTMAX,
    WINDOW,
    attend,
    skipping,
)
from flashlib.checks.inputs import LOGIT, TRAPS, head_cases, normal
from flashlib.checks.rubric import Mistake, Problem, check_values
from flashlib.checks.verdict import diagnosis

Function = Callable[..., Any]


def attention_problem(
    model: Function, mistakes: list[Mistake], settings: list[tuple[int, ...]]
) -> Problem:
    """`settings` are for three shapes: the main one, one with fewer keys, and a tiny one."""
    main, other, tiny = settings
    kinds = (*TRAPS, "long sum")
    cases = head_cases(96, 128, 16, *main, kinds=kinds) + head_cases(48, 32, 8, *other, kinds=())
    small = [head_cases(n, keys, 2, *tiny)[0] for n, keys in ((2, 2), (2, 4), (4, 4))]
    return Problem(model, cases, mistakes, small_cases=small, is_attention=True)


def many_tiles(*settings: int) -> Case:
    return head_cases(8 * 32, 11 * 32, 2, *settings, 32)[0]


def naive_attention(fn: Function) -> None:
    problem = attention_problem(attend, SOFTMAX, [(), (), ()])
    check_values(Answer(fn), problem)
    observing.check_own_work(observing.observe(fn, problem.cases[0]))


def attention_layer(fn: Function) -> None:
    def model(qkv: Values, split: str = "features", **keywords: Any) -> Values:
        q, k, v = np.split(qkv, 3, axis=1) if split == "features" else qkv.reshape(3, len(qkv), -1)
        return attend(q, k, v, **keywords)

    def fused(cases: list[Case]) -> list[Case]:
        return [Case(c.kind, (np.concatenate(c.arrays, axis=1),), (), c.tolerance) for c in cases]

    mistakes: list[Mistake] = [("split_on_tokens", {"split": "tokens"}), *SOFTMAX]
    cases = fused(head_cases(48, 48, 16) + head_cases(10, 10, 8, kinds=()))
    check_values(
        Answer(fn), Problem(model, cases, mistakes, small_cases=fused(head_cases(2, 2, 2)[:1]))
    )


def windowed(
    q: Values, k: Values, v: Values, window: int, block: int | None = None, **keywords: Any
) -> Values:
    return attend(q, k, v, block, window, **{"causal": True} | keywords)


def window_attention(fn: Function) -> None:
    cases = head_cases(96, 128, 16, 24) + head_cases(20, 20, 8, 3, kinds=())
    small = head_cases(4, 4, 2, 2)[:1]
    check_values(Answer(fn), Problem(windowed, cases, WINDOW + CAUSAL + SOFTMAX, small_cases=small))
    observing.check_own_work(observing.observe(fn, cases[0]))


def chunked_attention(fn: Function) -> None:
    mistakes = [
        *SOFTMAX,
        *CHUNKS,
        *(("softmax_per_tile", {"per_tile": how}) for how in ("sum", "mean")),
    ]
    check_values(Answer(fn), attention_problem(attend, mistakes, [(32,), (16,), (2,)]))
    observing.check_memory(fn, many_tiles())


def causal_chunks(fn: Function) -> None:
    _check_causal_chunks(fn, [(32,), (16,), (2,)])


def ragged_attention(fn: Function) -> None:
    _check_causal_chunks(fn, [(28,), (16,), (2,)], *head_cases(5, 8, 8, 16, kinds=()))


def _check_causal_chunks(fn: Function, sizes: list[tuple[int, ...]], *more: Case) -> None:
    model = functools.partial(attend, causal=True)
    mistakes: list[Mistake] = [*CAUSAL, *SOFTMAX, *CHUNKS, ("slice_clamped", {"start": "clamped"})]
    answer = Answer(fn)
    check_values(answer, attention_problem(model, mistakes, sizes))
    check_values(answer, Problem(model, more, mistakes))
    observing.check_memory(fn, many_tiles())


def add_tile(fn: Function) -> None:
    def model(
        m: Values, total: Values, s: Values, sign: int = 1, own: bool = False, forgets: bool = False
    ) -> tuple[Values, Values]:
        new_max = np.maximum(-np.inf if forgets else m, s.max(axis=1, keepdims=True))
        keep = np.exp(sign * np.where(np.isinf(m), 0, m - new_max))
        shift = s.max(axis=1, keepdims=True) if own else new_max
        return new_max, keep * total + np.exp(s - shift).sum(axis=1, keepdims=True)

    m, total, s = normal((16, 1), (16, 1), (16, 4))
    m, total = m + 1, 1 + np.abs(total)
    cases = [
        Case("ordinary", (m, total, s)),
        Case("high", (m + LOGIT, total, s + LOGIT)),
        Case("low", (m - LOGIT, total, s - LOGIT)),
        Case("wide", (m * LOGIT, total, s * LOGIT)),
        Case("empty", (m - np.inf, 0 * total, s)),
    ]
    mistakes: list[Mistake] = [
        ("sum_not_rescaled", {"sign": 0}),
        ("rescale_inverted", {"sign": -1}),
        ("tile_not_rescaled", {"own": True}),
        ("not_running_max", {"forgets": True}),
    ]
    small = [Case("ordinary", (m[:2], total[:2], s[:2]))]
    check_values(Answer(fn), Problem(model, cases, mistakes, ("the maximum", "the sum"), small))


def merge_finished(fn: Function) -> None:
    def model(
        out_a: Values,
        lse_a: Values,
        out_b: Values,
        lse_b: Values,
        share: float | None = None,
        join: Function = np.logaddexp,
    ) -> tuple[Values, Values]:
        lse = join(lse_a, lse_b)
        a, b = (np.exp(x - np.where(np.isinf(lse), 0, lse))[:, None] for x in (lse_a, lse_b))
        return (a * out_a + b * out_b if share is None else share * (out_a + out_b)), lse

    out_a, lse_a, out_b, lse_b = normal((12, 5), (12,), (12, 5), (12,))
    has_a, has_b = np.arange(12) % 2 == 0, np.arange(12) % 4 < 2
    some_empty = [
        (out * has[:, None], np.where(has, lse, -np.inf))
        for out, lse, has in ((out_a, lse_a, has_a), (out_b, lse_b, has_b))
    ]
    cases = [
        Case("ordinary", (out_a, lse_a, out_b, lse_b)),
        Case("high", (out_a, lse_a + LOGIT, out_b, lse_b + LOGIT), tolerance=ROUGH),
        Case("low", (out_a, lse_a - LOGIT, out_b, lse_b - LOGIT), tolerance=ROUGH),
        Case("wide", (out_a, lse_a * LOGIT, out_b, lse_b * LOGIT), tolerance=ROUGH),
        Case("empty", (*some_empty[0], *some_empty[1])),
    ]
    mistakes: list[Mistake] = [
        *(("plain_average", {"share": share}) for share in (1, 0.5)),
        *(("lse_not_combined", {"join": join}) for join in (np.add, np.maximum)),
    ]
    small = [Case("ordinary", tuple(x[:2] for x in cases[0].arrays))]
    check_values(
        Answer(fn), Problem(model, cases, mistakes, ("the output", "the logsumexp"), small)
    )


def streaming_attention(fn: Function) -> None:
    tiled_attention(fn)


def tiled_attention(fn: Function) -> None:
    check_values(Answer(fn), attention_problem(attend, ONLINE, [(32,), (16,), (2,)]))
    observing.check_memory(fn, many_tiles(), tiles_keys=True)


def windowed_tiles(fn: Function) -> None:
    # With a window of a tile and 2 keys, a far corner of a third tile is just visible.
    cases = (
        head_cases(96, 128, 16, 34, 32)
        + head_cases(48, 48, 8, 1, 16, kinds=())
        + head_cases(4, 4, 8, 2, 1, kinds=())
    )
    small = head_cases(4, 4, 2, 2, 2)[:1]
    problem = Problem(
        windowed,
        cases,
        ONLINE + skipping(WINDOW + CAUSAL),
        small_cases=small,
        if_nan="empty_state",
        is_attention=True,
    )
    check_values(Answer(fn), problem)
    case = many_tiles(40)
    observing.check_memory(fn, case, tiles_keys=True)
    # Even with no weight, a tile of NaNs spoils whatever it is multiplied into.
    q, k, v = case.arrays
    spoilt = v.copy()
    spoilt[: case.block] = spoilt[-case.block :] = np.nan
    (out,) = Answer(fn)(dataclasses.replace(case, arrays=(q, k, spoilt)))
    if np.isnan(out[-case.block :]).any():
        raise diagnosis("hidden_tiles_visited")
