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
    seen: Function = lambda place, fill, size: place < fill,
    row: Any = None,
) -> Values:
    out, size = [], k.shape[1]
    for b in range(len(q)):
        pages = np.arange(table.shape[1]) if row == "none" else table[b if row is None else row]
        is_seen = seen(np.arange(len(pages) * size), fills[b], size)
        keys, values = (
            np.concatenate(x.take(pages.astype(int), 0, mode="wrap"))[is_seen] for x in (k, v)
        )
        out.append(exact_attention(q[b], keys, values))
    return np.stack(out)


def _pages_begun(place: Values, fill: int, size: int) -> Any:
    return place // size * size < fill


MISTAKES: list[Mistake] = [
    *(("table_ignored", {"row": row}) for row in ("none", 0)),
    ("unfilled_seen", {"seen": lambda place, fill, size: place <= fill}),
    ("unfilled_seen", {"seen": lambda place, *_: place >= 0}),
    ("unfilled_seen", {"seen": _pages_begun}),
    (
        "unfilled_seen",
        {"seen": lambda place, fill, size: _pages_begun(place, fill, size) & (place <= fill)},
    ),
    ("last_key_missed", {"seen": lambda place, fill, size: place < fill - 1}),
    (
        "mask_in_page_coordinates",
        {"seen": lambda place, fill, size: _pages_begun(place, fill, size) & (place % size < fill)},
    ),
]
