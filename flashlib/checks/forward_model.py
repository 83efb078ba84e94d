"""Tiled attention as a learner might get it wrong, with a keyword for each mistake.

With no mistake, it gives the reference's values.
"""

import dataclasses
import math
from typing import Any

import numpy as np
from jaxtyping import Bool

from flashlib.checks.answer import Function
from flashlib.checks.cases import Values
from flashlib.checks.rubric import Mistake
from flashlib.measure.reference import exact_attention

LN2 = np.log(2)


def scale_of(name: str, q: Values, k: Values) -> float:
    d, right = q.shape[1], q.shape[1] ** -0.5
    wrong = {"none": 1, "1/d": 1 / d, "√d": d**0.5, "ln 2": right * LN2, "log₂e": right / LN2}
    return (wrong | {"1/√queries": len(q) ** -0.5, "1/√keys": len(k) ** -0.5}).get(name, right)


@dataclasses.dataclass(frozen=True)
class Variant:
    """The defaults are right for unmasked attention."""

    scale: str = "right"
    causal: bool = False
    at_the_end: bool = False  # the queries are the last tokens
    offset: Function = lambda gap, block: gap  # then, where they start
    diagonal: int = 0
    has_window: bool = True
    wider: int = 0
    flipped: bool = False
    local: str = ""  # "q", "k" or both: positions that count from the start of their tile
    numbered: str = ""  # likewise: positions that count from the number of their tile
    hidden_score: float = -np.inf
    mask_weights: bool = False
    skips: bool = False  # the tiles that the right mask hides, whatever its own mask says
    visits: Function | None = None  # of (i, j, query tiles, window / block): how many times
    keep_sum: float | None = None  # a factor in place of the right one
    keep_out: float | None = None
    keeps_tile: bool = False
    inverted: bool = False
    own_max: bool = False
    max_as_row: bool = False
    max_axis: int = 1
    sum_axis: int = 1
    first_max: float = -np.inf
    carried_over: bool = False
    divide: str = "once"
    whole_row: str = ""  # something else in place of the softmax
    per_tile: str = ""
    q_at: str = "own"  # where each is sliced: see `_taken`
    k_at: str = "own"
    v_at: str = "own"


def visible(
    r: Variant, rows: Values, columns: Values, block: int, window: int | None, offset: int
) -> Bool[np.ndarray, "q k"]:
    def positions(side: str, x: Values) -> Values:
        if side in r.numbered:
            return x // block + x % block
        return x % block if side in r.local else x

    query, key = (
        positions("q", rows)[:, None] + r.offset(offset, block) * r.at_the_end,
        positions("k", columns)[None],
    )
    seen = (key >= query if r.flipped else key <= query + r.diagonal) | (not r.causal)
    return seen & (key > query - window - r.wider) if window and r.has_window else seen


def model_forward(
    q: Values,
    k: Values,
    v: Values,
    block: int | None = None,
    window: int | None = None,
    **keywords: Any,
) -> Values:
    r, block = Variant(**keywords), block or len(q) + len(k)
    if r == Variant(causal=r.causal, at_the_end=r.at_the_end):  # it is to make no mistake
        seen = visible(r, np.arange(len(q)), np.arange(len(k)), block, window, len(k) - len(q))
        return exact_attention(q, k, v, seen)
    out, state = [], None
    for start in range(0, len(q), block):
        rows = np.arange(start, min(start + block, len(q)))
        sliced = zip(
            (q, k, v), (rows, *[np.arange(len(k))] * 2), (r.q_at, r.k_at, r.v_at), strict=True
        )
        queries, keys, values = (x[_taken(how, own, start, block)] for x, own, how in sliced)
        s = queries @ keys.T * scale_of(r.scale, q, k)
        seen = visible(r, rows, np.arange(len(k)), block, window, len(k) - len(q))
        s = s if r.mask_weights else np.where(seen, s, r.hidden_score)
        if r.skips:
            right = Variant(causal=True, at_the_end=r.at_the_end)
            needed = visible(right, rows, np.arange(len(k)), block, window, len(k) - len(q))
            s[:, ~needed.reshape(len(rows), -1, block).any(axis=(0, 2)).repeat(block)] = -np.inf
        if r.visits:
            tiles = np.arange(len(k)) // block
            s += np.log(
                1.0 * r.visits(start // block, tiles, len(q) // block, (window or 0) / block)
            )
        if r.whole_row or r.mask_weights:
            out.append(_weights(r, s, seen) @ values)
        elif r.per_tile:
            parts = [
                _softmax(s[:, j : j + block]) @ values[j : j + block]
                for j in range(0, len(k), block)
                if np.isfinite(s[:, j : j + block]).any()
            ]
            out.append(np.stack(parts).sum(axis=0) / (len(parts) if r.per_tile == "mean" else 1))
        else:
            state = _sweep(r, s, values, block, state if r.carried_over else None)
            out.append(state[2] / state[1] if r.divide == "once" else state[2])
    return np.concatenate(out)


def _taken(how: str, own: Values, q_start: int, block: int) -> Values:
    """The rows that are taken in the place of those at `own`."""
    starts = {"own": own - own % block, "first": 0, "tile number": own // block, "query": q_start}
    return starts[how] + own % block


def windowed(
    q: Values,
    k: Values,
    v: Values,
    window: int,
    block: int | None = None,
    before_start: str = "",
    **keywords: Any,
) -> Values:
    """`before_start` says what the early queries are given for the positions below 0."""
    if not before_start:
        return model_forward(q, k, v, block, window, **{"causal": True} | keywords)
    if keywords:
        raise ValueError("this mistake is modelled only by itself")
    positions = np.arange(1 - window, len(k))
    period = block if before_start == "first tile" and block else len(k)
    taken = np.where(positions < 0, positions % period, positions)
    is_kept = (positions >= 0)[:, None] | (before_start != "zeros")
    distance = np.arange(len(q))[:, None] - positions
    seen = (distance >= 0) & (distance < window)
    return exact_attention(q, k[taken] * is_kept, v[taken] * is_kept, seen)


def _softmax(s: Values, axis: int | None = -1) -> Values:
    weights = np.exp(s - s.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def _weights(r: Variant, s: Values, seen: Bool[np.ndarray, "q k"]) -> Values:
    if r.whole_row in ("columns", "all"):
        return _softmax(s, 0 if r.whole_row == "columns" else None)
    return np.exp(s) if r.whole_row == "exp" else _softmax(s) * seen


def _sweep(
    r: Variant, s: Values, v: Values, block: int, state: Any
) -> tuple[Values, Values, Values]:
    column = np.zeros((len(s), 1))
    m, total, out = state or (column + r.first_max, column, column * v[0])
    for j in range(0, len(v), block):
        tile = s[:, j : j + block]
        if np.isinf(tile).all():
            continue
        tile_max = tile.max(axis=r.max_axis)[:, None]
        new_max = np.maximum(m, tile_max)
        shift = np.where(np.isinf(new_max), 0, new_max)
        keep = np.exp(np.where(np.isinf(m), 0, shift - m) if r.inverted else m - shift)
        p = np.exp(tile - (np.where(np.isinf(tile_max), 0, tile_max) if r.own_max else shift))
        p = np.exp(tile - shift.T) if r.max_as_row else p
        total = (
            total * (keep if r.keep_sum is None else r.keep_sum) + p.sum(axis=r.sum_axis)[:, None]
        )
        share = p @ v[j : j + block] * (keep if r.keeps_tile else 1)
        out = out * (keep if r.keep_out is None else r.keep_out) + share
        out = out / total if r.divide.startswith("each") else out
        m = new_max
    return m, total, out / total if r.divide == "each and last" else out


SOFTMAX: list[Mistake] = [
    ("no_scale", {"scale": "none"}),
    *(("wrong_scale", {"scale": name}) for name in ("1/d", "√d", "1/√queries", "1/√keys")),
    *(("base_two", {"scale": name}) for name in ("ln 2", "log₂e")),
    *(("softmax_axis", {"whole_row": name}) for name in ("columns", "all")),
    ("no_division", {"whole_row": "exp"}),
    ("no_division", {"divide": "never"}),
]
CHUNKS: list[Mistake] = [
    ("same_queries", {"q_at": "first"}),
    ("start_in_tiles", {"q_at": "tile number"}),
]
ONLINE: list[Mistake] = [
    ("sum_not_rescaled", {"keep_sum": 1}),
    ("out_not_rescaled", {"keep_out": 1}),
    *SOFTMAX[:1],
    ("no_division", {"divide": "never"}),
    *SOFTMAX[1:],
    ("max_from_zero", {"first_max": 0}),
    *(("softmax_axis", {"sum_axis": 0, "max_axis": axis}) for axis in (0, 1)),
    ("last_tile_only", {"keep_sum": 0, "keep_out": 0}),
    ("sum_overwritten", {"keep_sum": 0}),
    ("out_overwritten", {"keep_out": 0}),
    ("rescale_inverted", {"inverted": True}),
    ("tile_not_rescaled", {"own_max": True}),
    ("tile_rescaled_too", {"keeps_tile": True}),
    ("max_as_row", {"max_as_row": True}),
    *(("divided_each_step", {"divide": when}) for when in ("each", "each and last")),
    *(("softmax_per_tile", {"per_tile": how}) for how in ("sum", "mean")),
    ("state_carried_over", {"carried_over": True}),
    *CHUNKS,
    *(("start_in_tiles", {f"{x}_at": "tile number" for x in arrays}) for arrays in ("kv", "qkv")),
    ("keys_end_with_queries", {"visits": lambda i, j, rows, _: j < rows}),
    ("values_follow_queries", {"v_at": "query"}),
]
MASKED: list[Mistake] = [("mask_not_wanted", {"causal": True})]
CAUSAL: list[Mistake] = [
    *(("mask_off_by_one", {"diagonal": n}) for n in (1, -1)),
    *(("mask_in_tile_coordinates", {"local": axes}) for axes in ("q", "k", "qk")),
    *(("mask_start_in_tiles", {"numbered": axes}) for axes in ("q", "k", "qk")),
    ("no_mask", {"causal": False}),
    ("mask_flipped", {"flipped": True}),
    ("mask_with_zero", {"hidden_score": 0}),
    ("mask_too_weak", {"hidden_score": -500}),
    ("mask_after_softmax", {"mask_weights": True}),
]
WINDOW: list[Mistake] = [
    *(("window_off_by_one", {"wider": n}) for n in (1, -1)),
    ("no_window", {"has_window": False}),
]
SHORT_REACH: list[Mistake] = [
    ("oldest_tile_missed", {"visits": lambda i, j, _, reach: j >= i - math.floor(reach)}),
]
CLAMPED: list[Mistake] = [
    (
        "first_tile_again",
        {"visits": lambda i, j, _, reach: 1 + (j == 0) * max(math.ceil(reach) - i, 0)},
    ),
]
BEFORE_START: list[Mistake] = [
    ("tile_below_zero", {"before_start": what}) for what in ("last tiles", "first tile", "zeros")
]


def skipping(mistakes: list[Mistake]) -> list[Mistake]:
    """Each mistake in a mask, as it shows with and without the skipping of hidden tiles."""
    return [
        (name, keywords | {"skips": skips})
        for name, keywords in mistakes
        for skips in (True, False)
    ]
