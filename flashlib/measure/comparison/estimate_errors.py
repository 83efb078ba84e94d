"""How far the estimated times were from the measured ones."""

import collections
from collections.abc import Iterable
from typing import NamedTuple

from flashlib.measure.comparison.comparing import Row


class Group(NamedTuple):
    """Rows whose errors can be pooled."""

    device: str
    version: str
    which_pass: str
    estimated_by: str


def relative_errors(rows: Iterable[Row]) -> dict[Group, list[float]]:
    """Below zero, the estimate was too hopeful. A row that lacks either time is left out."""
    errors = collections.defaultdict(list)
    for row in rows:
        measured, estimate = row.reading.time, row.reading.estimate
        if measured and estimate and estimate.time:
            which = "with gradients" if row.workload.gradients else "forward"
            source = "the trace" if estimate.time.is_traced else "the schedule"
            kind = "a lower bound" if estimate.time.is_bound else source
            group = Group(row.reading.device, row.version, which, kind)
            errors[group].append(estimate.time.value / measured.value - 1)
    return errors
