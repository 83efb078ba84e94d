"""Tiled attention as a learner might get it wrong, with a keyword for each mistake.

With no mistake, it gives the reference's values.
"""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Bool

from flashlib.checks.cases import Values
from flashlib.checks.rubric import Mistake
from flashlib.measure.reference import exact_attention

SCALES = {
    "right": lambda d, n: d**-0.5,
    "none": lambda d, n: 1,
    "1/d": lambda d, n: 1 / d,
    "√d": lambda d, n: d**0.5,
    "1/√N": lambda d, n: n**-0.5,
    "fixed": lambda d, n: 16**-0.5 if d < 128 else 128**-0.5,  # right for the first case alone
    "ln 2": lambda d, n: d**-0.5 * np.log(2),
    "log₂e": lambda d, n: d**-0.5 / np.log(2),
}


@dataclasses.dataclass(frozen=True)
class Variant:
    """The defaults are right for unmasked attention."""

    scale: str = "right"
    causal: bool = False
    at_the_end: bool = False  # the queries are the last tokens
    diagonal: int = 0
    has_window: bool = True
    wider: int = 0
    flipped: bool = False
    local: str = ""  # "q", "k" or both: positions that count from the start of their tile
    numbered: str = ""  # likewise: positions that count from the number of their tile
    hidden_score: float = -np.inf
    mask_weights: bool = False
    skips: bool = False  # the tiles that the right mask hides, whatever its own mask says
    keep_sum: float | None = None  # a factor in place of the right one
    keep_out: float | None = None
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
    start: str = "right"


def visible(
    r: Variant, rows: Values, columns: Values, block: int, window: int | None, offset: int
) -> Bool[np.ndarray, "q k"]:
    def positions(side: str, x: Values) -> Values:
        if side in r.numbered:
            return x // block + x % block
        return x % block if side in r.local else x

    query, key = (
        positions("q", rows)[:, None] + offset * r.at_the_end,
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
        taken = {"same": rows - start, "tile number": rows - start + start // block}.get(
            r.start, rows
        )
        s = q[taken] @ k.T * SCALES[r.scale](q.shape[1], len(q))
        seen = visible(r, rows, np.arange(len(k)), block, window, len(k) - len(q))
        s = s if r.mask_weights else np.where(seen, s, r.hidden_score)
        if r.skips:
            right = Variant(causal=True, at_the_end=r.at_the_end)
            needed = visible(right, rows, np.arange(len(k)), block, window, len(k) - len(q))
            s[:, ~needed.reshape(len(rows), -1, block).any(axis=(0, 2)).repeat(block)] = -np.inf
        if r.whole_row or r.mask_weights:
            out.append(_weights(r, s, seen) @ v)
        elif r.per_tile:
            parts = [
                _softmax(s[:, j : j + block]) @ v[j : j + block]
                for j in range(0, len(k), block)
                if np.isfinite(s[:, j : j + block]).any()
            ]
            out.append(getattr(np, r.per_tile)(parts, axis=0))
        else:
            state = _sweep(r, s, v, block, state if r.carried_over else None)
            out.append(state[2] / state[1] if r.divide == "once" else state[2])
    return np.concatenate(out)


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
    if r.whole_row == "unpaired":
        return np.ones_like(s)
    return {"scores": s, "exp": np.exp(s)}.get(r.whole_row, _softmax(s) * seen)


def _sweep(
    r: Variant, s: Values, v: Values, block: int, state: Any
) -> tuple[Values, Values, Values]:
    column = np.zeros((len(s), 1))
    m, total, out = state or (column + r.first_max, column, column)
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
        out = out * (keep if r.keep_out is None else r.keep_out) + p @ v[j : j + block]
        out = out / total if r.divide.startswith("each") else out
        m = new_max
    return m, total, out / total if r.divide == "each and last" else out


SOFTMAX: list[Mistake] = [
    ("no_scale", {"scale": "none"}),
    *(("wrong_scale", {"scale": name}) for name in ("1/d", "√d", "1/√N", "fixed")),
    *(("base_two", {"scale": name}) for name in ("ln 2", "log₂e")),
    *(("softmax_axis", {"whole_row": name}) for name in ("columns", "all")),
    ("no_softmax", {"whole_row": "scores"}),
    ("no_division", {"whole_row": "exp"}),
    ("no_division", {"divide": "never"}),
    ("values_summed", {"whole_row": "unpaired"}),
]
CHUNKS: list[Mistake] = [
    ("same_queries", {"start": "same"}),
    ("start_in_tiles", {"start": "tile number"}),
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
    ("row_for_column", {"max_as_row": True}),
    *(("divided_each_step", {"divide": when}) for when in ("each", "each and last")),
    *(("softmax_per_tile", {"per_tile": how}) for how in ("sum", "mean")),
    ("not_reset", {"carried_over": True}),
    *CHUNKS,
]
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
