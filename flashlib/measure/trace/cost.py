"""What a part of a program costs, in a form that can be added up."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Cost:
    flops: float = 0  # in matmuls
    seconds: float = 0
    traffic: float = 0  # in bytes, as are the three parts of it that follow
    avoidable: float = 0  # of arrays that XLA may choose to keep in VMEM
    spilled: float = 0  # of intermediate arrays that VMEM could not hold, once each way
    from_arguments: float = 0
    # What could not be followed, if anything.
    hides_flops: str = ""
    hides_time: str = ""
    hides_traffic: str = ""
    leaves_out: str = ""  # then every figure is a lower bound

    def __add__(self, other: "Cost") -> "Cost":
        return _combine(sum, [self, other])

    def __mul__(self, times: int) -> "Cost":
        return _combine(lambda numbers: numbers[0] * times, [self])


def cheapest(costs: Sequence[Cost]) -> Cost:
    """Figure by figure."""
    return _combine(min, costs)


def _combine(rule: Callable[[Any], Any], costs: Sequence[Cost]) -> Cost:
    columns = zip(*(vars(cost).values() for cost in costs), strict=True)
    fields: list[Any] = [max(x) if isinstance(x[0], str) else rule(x) for x in columns]
    return Cost(*fields)
