"""What is asked of the TPU compiler and what it answers, in a form that can be stored."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from flashlib.measure.activity import Activity
from flashlib.measure.hlo import Operation
from flashlib.measure.reading import Failure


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


@dataclasses.dataclass(frozen=True)
class Report:
    """Sizes are in bytes."""

    footprint: int | None = None
    temporaries: int | None = None
    vmem: int | None = None
    traffic: int | None = None
    seconds: float | None = None
    unreadable: str | None = None  # why a program with kernels has no traffic and no time
    failure: Failure | None = None
    operations: tuple[Operation, ...] = ()
    activity: Activity | None = None  # of the first kernel

    def to_json(self) -> dict[str, Any]:
        fields = {k: v for k, v in dataclasses.asdict(self).items() if v is not None and v != ()}
        fields.get("failure", {}).pop("label", None)  # a report is always the compiler's
        return fields

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Report":
        failure = Failure(**fields["failure"]) if "failure" in fields else None
        operations = tuple(map(Operation.from_json, fields.get("operations", ())))
        activity = Activity(**fields["activity"]) if "activity" in fields else None
        rebuilt: dict[str, Any] = {"failure": failure, "operations": operations}
        rebuilt["activity"] = activity
        return cls(**fields | rebuilt)
