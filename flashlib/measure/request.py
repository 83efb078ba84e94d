"""A program to be priced for a chip that is not here."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Request:
    fn: Callable[..., Any]
    args: tuple[Any, ...]  # shapes, but for integer arrays: a kernel may branch on their values
    chip: str
    vmem_mib: int | None
    matmul_precision: str | None
    chips: int = 1  # on a mesh whose one axis is called "chip"
    split_axis: int = 1  # of every argument, along which several chips share it

    @property
    def tables(self) -> list[np.ndarray | None]:
        """For each argument, its values if they are known."""
        return [x if isinstance(x, np.ndarray) else None for x in self.args]
