"""When each operation of a straight run of code can start and end, given the data flow.

Operations stream: one may start on another's first results. So a run takes about its busiest unit's
work, and on top of that the waits along its longest chain of operations.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

from flashlib.measure.jaxprs.flattening import Op
from flashlib.measure.trace.control_flow import Run, Visit
from flashlib.measure.trace.cores import LATENCY, UNIT_OF, UNITS, Core
from flashlib.measure.trace.kernel import Kernel
from flashlib.measure.trace.work import REDUCTIONS, Task, WorkCounter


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
    cost = core.cycles
    free_at, totals = dict.fromkeys(UNITS, 0.0), dict.fromkeys(UNITS, 0.0)
    usable: list[float] = []  # when each node's first results are
    ends: list[float] = []
    slots = []
    for task, needs in nodes:
        start = max([usable[at] for at in needs], default=0.0)
        end = max([ends[at] for at in needs], default=0.0)
        work = [(UNIT_OF[kind], count * cost[kind]) for kind, count in task.work.items() if count]
        for unit, busy in work:
            free_at[unit] = max(free_at[unit], start) + busy
            totals[unit] += busy
            end = max(end, free_at[unit])
        slots += [Slot(unit, start, end, busy) for unit, busy in work]
        latency = max([LATENCY[unit] for unit, _ in work], default=0)
        held = core.hold * (end - start) if task.op.name in REDUCTIONS else 0
        usable.append(start + held + latency)
        ends.append(end + latency)
    # The units share registers and bundles, so they never overlap perfectly.
    ideal = max([1, len(run.scalar_ops), *ends])
    stretch = 1 + core.crowding * (sum(totals.values()) - max(totals.values())) / ideal
    stretched = [Slot(unit, a * stretch, b * stretch, busy) for unit, a, b, busy in slots]
    return Schedule(ideal * stretch, stretched)
