"""For a mistake that has no name: the smallest input that shows it, and where the errors lie."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import Case, Values, as_float64, is_wrong, matches
from flashlib.checks.verdict import Diagnosis

MOST_PRINTED = 64  # numbers in an array


def show(
    answer: Answer,
    model: Function,
    cases: Sequence[Case],
    names: Sequence[str],
    is_attention: bool,
) -> str:
    """`cases` grow in size, and the last is known to fail."""
    case, got, expected = next(filter(None, (_failure(answer, model, case) for case in cases)))
    if not case.arrays:
        return f"For {case.settings} it gives {got[0]:.10g}, where {expected[0]:.10g} is right."
    shapes = ", ".join(str(x.shape) for x in case.arrays)
    settings = f", then {case.settings}" if case.settings else ""
    lines = [f"The smallest input that I found to fail has shapes {shapes}{settings}."]
    if all(x.size <= MOST_PRINTED for x in case.arrays):
        lines += [_printed(f"argument {n}", x) for n, x in enumerate(case.arrays, start=1)]
    for name, yours, right in zip(names, got, expected, strict=True):
        if (wrong := is_wrong(yours, right, case.tolerance)).any():
            where = tuple(map(int, np.argwhere(wrong)[0]))
            subject = f"At {where}, {name}" if where else name.capitalize()
            lines.append(f"{subject} is {yours[where]:.4g}, and should be {right[where]:.4g}.")
    lines.append("Where the errors lie among the tiles of a larger input (✗ wrong, · right):")
    return "\n".join([*lines, *_maps(answer, model, cases[-1], names, is_attention)])


def _failure(
    answer: Answer, model: Function, case: Case
) -> tuple[Case, list[Values], list[Values]] | None:
    try:
        got, expected = as_float64(answer(case)), case.in_float64(model)
    except Diagnosis:  # too small for this answer, which is no fault
        return None
    is_comparable = [x.shape for x in got] == [x.shape for x in expected]
    return (
        (case, got, expected)
        if is_comparable and not matches(got, expected, case.tolerance)
        else None
    )


def _printed(name: str, x: Values) -> str:
    label = f"  {name} = "
    return label + np.array2string(
        np.asarray(x, float), precision=3, suppress_small=True, prefix=label
    )


def _maps(
    answer: Answer, model: Function, case: Case, names: Sequence[str], is_attention: bool
) -> list[str]:
    if is_attention:
        wrong = is_wrong(*_weight_by_tile(answer, model, case), case.tolerance)
        if wrong.any():
            return _grid("the weights, query tiles down and key tiles across", wrong, case.block, 1)
    pairs = zip(names, as_float64(answer(case)), case.in_float64(model), strict=True)
    return [
        line
        for name, got, expected in pairs
        for line in _grid(name, is_wrong(got, expected, case.tolerance), case.block, case.block)
    ]


def _grid(title: str, wrong: Bool[np.ndarray, "..."], height: int, width: int) -> list[str]:
    wrong = wrong.reshape(len(wrong) if wrong.ndim else 1, -1)  # a single number is one row
    rows = [
        " ".join(
            "✗" if wrong[i : i + height, j : j + width].any() else "·"
            for j in range(0, wrong.shape[1], width)
        )
        for i in range(0, len(wrong), height)
    ]
    return [f"  {title}", *(f"    {row}" for row in rows)]


def _weight_by_tile(answer: Answer, model: Function, case: Case) -> tuple[Values, Values]:
    """The answer's and the model's. Values that mark their tile make it the output."""
    q, k, v = case.arrays
    tiles = np.arange(len(k)) // case.block
    marks = (tiles[:, None] == np.arange(v.shape[1])).astype(v.dtype)
    probe = dataclasses.replace(case, arrays=(q, k, marks))
    (got,), (expected,) = as_float64(answer(probe)), probe.in_float64(model)
    return got[:, : tiles[-1] + 1], expected[:, : tiles[-1] + 1]


def dropped_tile(answer: Answer, model: Function, case: Case) -> str | None:
    """Words for the first tile that should carry weight and has none at all."""
    got, expected = _weight_by_tile(answer, model, case)
    for start in range(0, len(got), case.block):
        yours, right = got[start : start + case.block], expected[start : start + case.block]
        queries = f"queries {start} to {start + len(yours) - 1}"
        if not yours.any() and got.any():
            return f"{queries} get no output"
        for tile in np.flatnonzero(right.any(axis=0) & ~yours.any(axis=0)) if yours.any() else []:
            first = tile * case.block
            return f"{queries} give no weight to keys {first} to {first + case.block - 1}"
    return None
