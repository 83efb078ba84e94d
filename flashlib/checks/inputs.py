"""Inputs for the checks, each made to show up one kind of mistake."""

from typing import Any

import numpy as np

from flashlib.checks.cases import EXACT, ROUGH, Case, Values

LOGIT = 1000
TRAPS = ("high", "low", "high and low", "wide")


def normal(*shapes: tuple[int, ...], seed: int = 0) -> tuple[Values, ...]:
    """In sixteenths, which bf16 holds exactly and f32 multiplies exactly."""
    rng = np.random.default_rng(seed)
    return tuple(
        np.round(16 * rng.standard_normal(shape)).astype("float32") / 16 for shape in shapes
    )


def head(kind: str, queries: int, keys: int, dim: int) -> tuple[Values, ...]:
    """Q, K and V. The first two columns of Q and K shape the scores, and the rest are noise."""
    q, k, v = normal((queries, dim), (keys, dim), (keys, dim))
    signs = (-1.0) ** np.arange(queries)
    # Most rows meet their maximum in a late tile, and every fourth in an early one.
    q[:, 1] = np.where(np.arange(queries) % 4 == 3, -1, 1) * round(dim**0.5)
    k[:, 1] = np.round(np.linspace(-24, 24, keys)) / 16
    size = round((LOGIT * dim**0.5) ** 0.5)
    if kind in TRAPS:
        q[:, 0], k[:, 0] = size * {"high": 1, "low": -1}.get(kind, signs), size
    if kind == "wide":  # scores that leap by thousands within a tile, and from tile to tile
        levels = np.random.default_rng(1).integers(-1, 2, keys)
        levels[: keys // 4], levels[-keys // 4 :] = 0, -1
        k[:, 0] *= levels
    if kind == "long sum":  # equal weights, so nothing is rounded unless a total is
        q[:], v[:] = 0, 1 / 16 + v / 256
        v[: keys // 8] = 64
        v[:] = np.round(v * 1024) / 1024
    return q, k, v


def head_cases(
    queries: int,
    keys: int,
    dim: int,
    *settings: int,
    kinds: tuple[str, ...] = TRAPS,
    **keywords: Any,
) -> list[Case]:
    """An ordinary case, then the traps, all of one shape so that one compile serves them."""
    options = tuple(keywords.items())
    return [
        Case(
            kind,
            head(kind, queries, keys, dim),
            settings,
            ROUGH if kind in TRAPS else EXACT,
            options,
        )
        for kind in ("ordinary", *kinds)
    ]


def plain(queries: int, keys: int, dim: int, *settings: int, **keywords: Any) -> Case:
    return head_cases(queries, keys, dim, *settings, kinds=(), **keywords)[0]


def many_tiles(scale: int, *settings: int) -> Case:
    return plain(scale * 4 * 32, scale * 5 * 32, 2, *settings, 32)
