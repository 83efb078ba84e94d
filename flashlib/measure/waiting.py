"""Signs of life from slow work. They appear only after a wait, and leave nothing behind."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")
PATIENCE_SECONDS = 2


def stopwatch(activity: str) -> Any:
    """For work of unknown length: call `update()` on it now and then."""
    layout = "{desc} {elapsed}"
    return tqdm(desc=activity, bar_format=layout, delay=PATIENCE_SECONDS, leave=False, disable=None)


def counted(items: Sequence[T], activity: str) -> Iterable[T]:
    return tqdm(items, desc=activity, delay=PATIENCE_SECONDS, leave=False, disable=None)
