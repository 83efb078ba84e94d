"""When each operation of a straight run of code can start and end, given the data flow.

Operations stream: one may start on another's first results. So a run takes about its busiest unit's
work, and on top of that the waits along its longest chain of operations.
"""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

from flashlib.measure.trace.cores import LATENCY, UNITS, Core
from flashlib.measure.trace.flattening import Op
from flashlib.measure.trace.kernel import Kernel
from flashlib.measure.trace.walking import Run, Visit
from flashlib.measure.trace.work import Task, WorkCounter


class Node(NamedTuple):
    task: Task
    needs: list[int]  # the earlier nodes whose results it takes


class Slot(NamedTuple):
    """Work that is spread between two times. All are in cycles."""

    unit: str
    start: float
    end: float
    busy: float


@dataclasses.dataclass(frozen=True)
class Schedule:
    cycles: float
    slots: list[Slot]


def data_flow(kernel: Kernel, core: Core) -> dict[Run, list[Node]]:
    """For each run that the kernel ever reaches."""
    counter = WorkCounter(core, kernel.body.every_op())
    runs = dict.fromkeys(event.run for event in kernel.events if isinstance(event, Visit))
    return {run: list(_nodes(run, counter)) for run in runs}


def _nodes(run: Run, counter: WorkCounter) -> Iterator[Node]:
    makers: dict[Any, int] = {}
    for number, op in enumerate(run.vector_ops):
        needed = [*op.inputs, _place(op)] if op.name == "get" else op.inputs
        yield Node(counter.task(op), [makers[x] for x in needed if x in makers])
        makers.update(dict.fromkeys([_place(op)] if op.name == "swap" else op.outputs, number))


def _place(op: Op) -> Any:
    """A load waits for the last store to the same part of the same ref."""
    return op.inputs[0], op.params["tree"]


def schedule(run: Run, nodes: list[Node], core: Core) -> Schedule:
    cost = {unit: core.cycles_for(unit) for unit in UNITS}
    free_at = collections.defaultdict[str, float](float)
    usable: list[float] = []
    ends: list[float] = []
    slots = []
    for task, needs in nodes:
        start = max([usable[at] for at in needs], default=0.0)
        end = max([ends[at] for at in needs], default=0.0)
        for unit, count in task.work.items():
            free_at[unit] = max(free_at[unit], start) + count * cost[unit]
            end = max(end, free_at[unit])
        slots += [Slot(unit, start, end, count * cost[unit]) for unit, count in task.work.items()]
        latency = max([LATENCY[unit] for unit, count in task.work.items() if count], default=0)
        usable.append(start + latency + (core.hold * (end - start) if task.gathers else 0))
        ends.append(end + latency)
    return Schedule(max([len(run.scalar_ops), *ends]), slots)
