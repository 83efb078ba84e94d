"""One call of an answer, and how what comes back is compared with what should."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

Values = Float[np.ndarray, "..."]
EXACT, ROUGH = 1e-4, 1e-2  # tolerances, as a share of the largest expected value


@dataclasses.dataclass(frozen=True)
class Case:
    """One call of an answer: its arrays, then its plain arguments."""

    kind: str  # "ordinary", or the trap that it sets
    arrays: tuple[Values, ...]
    settings: tuple[int, ...] = ()
    tolerance: float = EXACT
    keywords: tuple[tuple[str, Any], ...] = ()

    @property
    def block(self) -> int:
        """By convention the last setting is the size of a tile."""
        return self.settings[-1] if self.settings else max(len(self.arrays[0]) // 4, 1)

    def bind(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arrays: fn(*arrays, *self.settings, **dict(self.keywords))

    def in_float64(self, model: Callable[..., Any]) -> list[Values]:
        """What a NumPy model gives. A model of a mistake may well overflow."""
        with np.errstate(all="ignore"):
            result = model(*(x.astype(float) for x in self.arrays), *self.settings)
        return [np.asarray(x, float) for x in (result if isinstance(result, tuple) else [result])]


def as_float64(results: Sequence[Any]) -> list[Values]:
    return [np.asarray(x).astype(float) for x in results]


def is_wrong(got: Values, expected: Values, tolerance: float) -> Any:
    """Entry by entry. A NaN matches only a NaN, and an infinity only itself."""
    allowed = tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return ~np.isclose(got, expected, rtol=0, atol=allowed, equal_nan=True)


def matches(got: Sequence[Values], expected: Sequence[Values], tolerance: float) -> bool:
    return all(
        a.shape == b.shape and not is_wrong(a, b, tolerance).any()
        for a, b in zip(got, expected, strict=True)
    )
