"""Paged attention in float64, and the mistakes that it can make."""

from typing import Any

import numpy as np

from flashlib.checks.answer import Function
from flashlib.checks.cases import Values
from flashlib.checks.rubric import Mistake
from flashlib.measure.reference import exact_attention


def paged(
    q: Values,
    k: Values,
    v: Values,
    table: Values,
    fills: Values,
    seen: Function = lambda places, fills, b, size: places < fills[b],
    row: Any = None,
) -> Values:
    out, size = [], k.shape[1]
    for b in range(len(q)):
        pages = np.arange(table.shape[1]) if row == "none" else table[b if row is None else row]
        is_seen = seen(np.arange(len(pages) * size), fills, b, size)
        keys, values = (
            np.concatenate(x.take(pages.astype(int), 0, mode="wrap"))[is_seen] for x in (k, v)
        )
        out.append(exact_attention(q[b], keys, values))
    return np.stack(out)


def _pages_begun(places: Values, fills: Values, b: int, size: int) -> Any:
    return places // size * size < fills[b]


MISTAKES: list[Mistake] = [
    *(("table_ignored", {"row": row}) for row in ("none", 0)),
    ("unfilled_seen", {"seen": lambda places, fills, b, size: places <= fills[b]}),
    ("unfilled_seen", {"seen": lambda places, *_: places >= 0}),
    ("unfilled_seen", {"seen": _pages_begun}),
    (
        "unfilled_seen",
        {"seen": lambda p, fills, b, size: _pages_begun(p, fills, b, size) & (p <= fills[b])},
    ),
    ("last_key_missed", {"seen": lambda places, fills, b, size: places < fills[b] - 1}),
    ("last_page_dropped", {"seen": lambda p, fills, b, size: p < fills[b] // size * size}),
    ("fill_of_another", {"seen": lambda places, fills, b, size: places < fills[0]}),
    (
        "mask_in_page_coordinates",
        {"seen": lambda p, fills, b, size: _pages_begun(p, fills, b, size) & (p % size < fills[b])},
    ),
]
