"""One program's HBM, from a device's counters, whose peaks can never be reset.

A GPU allocates a program's temporaries for each call, among the bytes in use. A TPU counts only
arrays there. Its programs share one reservation for temporaries, as large as the largest needs.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from flashlib.measure.reading import Failure, Quantity, format_bytes


class Counters(NamedTuple):
    """Named as in `memory_stats()`. One that the device does not give is 0."""

    bytes_in_use: int
    peak_bytes_in_use: int
    bytes_reserved: int
    peak_bytes_reserved: int
    bytes_limit: int


def counters(device: Any) -> Counters:
    try:
        stats = device.memory_stats() or {}
    except Exception:  # whatever the allocator's trouble, the time still stands
        stats = {}
    return Counters(*(stats.get(name) or 0 for name in Counters._fields))


def own_peak(
    device: Any,
    before: Counters,
    arguments: Sequence[Any],
    results: Sequence[Any],
    needs_more: bool,
) -> Quantity | None:
    """After a program's first call. None if an earlier, larger program hides its temporaries.

    `needs_more` is whether the compiler set aside any temporaries.
    """
    after = counters(device)
    if not after.peak_bytes_in_use:
        return None
    held, made = sum(map(_size, arguments)), sum(map(_size, results))
    if after.peak_bytes_reserved > before.peak_bytes_reserved:
        added = made + after.peak_bytes_reserved
    elif after.bytes_reserved > before.bytes_reserved:
        added = made + after.bytes_reserved
    elif device.platform != "tpu" and after.peak_bytes_in_use > before.peak_bytes_in_use:
        added = max(after.peak_bytes_in_use - before.bytes_in_use, made)
    elif needs_more:
        return None
    else:
        added = made
    method = "this program's arguments, results and temporaries, as the device counted them"
    return Quantity(held + added, "bytes", "measured", method)


def _size(array: Any) -> int:
    try:
        return array.on_device_size_in_bytes()  # with its padding
    except RuntimeError:  # not every back end tells
        return array.nbytes


def explained(failure: Failure, footprint: float, before: Counters, resident: int) -> Failure:
    """A program that compiled and then ran out of HBM: the error names only its last allocation.

    `resident` is the bytes of its arguments that were on the device `before`.
    """
    limit, others = before.bytes_limit, before.bytes_in_use - resident
    if 0 < limit < footprint:
        return Failure("HBM", failure.message, footprint, limit)
    if 0 < limit < footprint + others:
        return Failure(
            "unavailable",
            f"It needs {format_bytes(footprint)} of this device's {format_bytes(limit)} of HBM, "
            f"but other arrays hold {format_bytes(others)}. Delete them, or restart the notebook.",
        )
    return Failure("HBM", failure.message, footprint)
