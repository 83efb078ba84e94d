"""What each unit of the core is doing as a kernel starts, by the compiler or by the trace."""

import dataclasses
from typing import ClassVar

WATCHED_UNITS = ("MXU", "vector unit", "cross-lane unit", "VMEM stores")
SLICES, SLICE_CYCLES = 400, 150


@dataclasses.dataclass(frozen=True)
class Activity:
    """For each unit and the DMA engine, the percentage of its capacity in use, slice by slice."""

    slice_seconds: float
    busy: dict[str, list[int]]
    is_traced: ClassVar[bool] = False  # from the trace's schedule, and not the compiler's
