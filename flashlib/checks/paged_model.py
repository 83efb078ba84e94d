"""Paged attention in float64, the mistakes that it can make, and a look at the pages it reads."""

from typing import Any

import numpy as np

from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import Case, Values
from flashlib.checks.rubric import Mistake, outcome_of
from flashlib.checks.verdict import Diagnosis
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


def probe_paged(answer: Answer, model: Function, case: Case) -> Diagnosis | None:
    """With equal scores, and values that mark their page, the output is each page's share."""
    q, _, v, _, fills = case.arrays
    marks = np.broadcast_to(np.eye(len(v), v.shape[2], dtype=v.dtype)[:, None], v.shape)
    _, (got,), (expected,) = outcome_of(
        answer, model, case.with_array(0, 0 * q).with_array(2, marks)
    )
    for b, (yours, right) in enumerate(zip(got[:, 0], expected[:, 0], strict=True)):
        if np.isfinite(yours).all() and not np.allclose(yours, right, atol=1e-4):
            shares = (
                {int(page): f"{x[page]:.1%}" for page in np.flatnonzero(x)} for x in (yours, right)
            )
            is_same_pages = np.array_equal(yours > 0, right > 0)
            mistake = "page_masked_wrongly" if is_same_pages else "wrong_pages"
            return Diagnosis(mistake, b=b, fill=fills[b], got=next(shares), wanted=next(shares))
    return None
