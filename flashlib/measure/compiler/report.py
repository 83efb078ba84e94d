"""What the TPU compiler answers, in a form that can be stored."""

import dataclasses
from typing import Any

from flashlib.measure.activity import Activity
from flashlib.measure.compiler.hlo import Operation
from flashlib.measure.reading import Failure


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
