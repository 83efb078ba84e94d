"""One call of an answer, and how what comes back is compared with what should."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from flashlib.checks.words import TRAPS

Values = Float[np.ndarray, "..."]
EXACT, ROUGH = 1e-4, 1e-2  # tolerances, as a share of the largest expected value
MOST_PRINTED = 14  # numbers in an array


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    """One call of an answer: its arrays, then its plain arguments."""

    kind: str  # "ordinary", or the trap that it sets
    arrays: tuple[Values, ...]
    settings: tuple[Any, ...] = ()
    tolerance: float = EXACT
    keywords: tuple[tuple[str, Any], ...] = ()
    names: tuple[str, ...] = ()  # of the arrays and settings, if they are not the exercise's own
    tile: int = 0  # the size of a tile, if that is not the last setting

    @property
    def block(self) -> int:
        usual = self.settings[-1] if self.settings else max(len(self.arrays[0]) // 4, 1)
        return self.tile or usual

    @property
    def size(self) -> int:
        return sum(x.size for x in self.arrays)

    def with_array(self, position: int, array: Values) -> "Case":
        arrays = (*self.arrays[:position], array, *self.arrays[position + 1 :])
        return dataclasses.replace(self, arrays=arrays)

    def in_words(self, names: Sequence[str]) -> str:
        """Small arrays are written out, so that the learner can paste them into a call."""
        pairs = zip(names, (*self.arrays, *self.settings), strict=False)
        trap = f"; {TRAPS[self.kind].seen}" if self.kind in TRAPS else ""
        return ", ".join(_argument_in_words(*pair) for pair in pairs) + trap

    def bind(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arrays: fn(*arrays, *self.settings, **dict(self.keywords))

    def in_float64(self, model: Callable[..., Any]) -> list[Values]:
        """What a NumPy model gives. A model of a mistake may well overflow."""
        with np.errstate(all="ignore"):
            result = model(*(x.astype(float) for x in self.arrays), *self.settings)
        return [np.asarray(x, float) for x in (result if isinstance(result, tuple) else [result])]


def _argument_in_words(name: str, x: Any) -> str:
    if not hasattr(x, "shape"):
        return f"{name}={x}"
    if x.size > MOST_PRINTED:
        return f"{name} of shape {x.shape}" + (" in bf16" if x.dtype.itemsize == 2 else "")
    return f"{name}={(x if x.dtype.kind in 'ib' else x.astype(float).round(4)).tolist()}"


def as_float64(results: Sequence[Any]) -> list[Values]:
    return [np.asarray(x).astype(float) for x in results]


def is_wrong(got: Values, expected: Values, tolerance: float) -> Any:
    """Entry by entry. A NaN matches only a NaN, and an infinity only itself."""
    allowed = tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return ~np.isclose(got, expected, rtol=0, atol=allowed, equal_nan=True)


def matches(got: Sequence[Values], expected: Sequence[Values], tolerance: float) -> bool:
    return len(got) == len(expected) and all(
        a.shape == b.shape and not is_wrong(a, b, tolerance).any()
        for a, b in zip(got, expected, strict=True)
    )
