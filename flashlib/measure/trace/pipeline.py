"""A kernel's time: each step computes while the next one's blocks come and the last one's go."""

import collections
import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from flashlib.measure.jaxprs.flattening import UnpriceableError
from flashlib.measure.trace.control_flow import Copy, Run
from flashlib.measure.trace.cores import Core
from flashlib.measure.trace.kernel import Kernel
from flashlib.measure.trace.scheduling import Node, Schedule, data_flow, schedule

MOST_COPIES = 2_000_000  # made by hand; each is followed by itself

Bytes = Int[np.ndarray, " steps"]
Seconds = Float[np.ndarray, " steps"]


@dataclasses.dataclass(frozen=True)
class Demand:
    """What a kernel asks of a chip, whatever the chip's fitted constants."""

    kernel: Kernel
    flow: dict[Run, list[Node]]
    fetched: Bytes  # for each step, into a second buffer during the step before
    written: Bytes  # after each step, from a second buffer during the next
    fetched_alone: Bytes  # with no second buffer, so the step waits
    written_alone: Bytes


class ManualCopy(NamedTuple):
    step: int
    order: int
    after: float  # seconds of the step's own work
    is_wait: bool
    semaphore: int
    size: int
    seconds: float


@dataclasses.dataclass(frozen=True)
class Timing:
    """All in seconds."""

    schedules: dict[Run, Schedule]
    first_fetch: float
    last_write: float
    computing: Seconds
    copying: Seconds  # the DMAs that run beside each step, without their latency
    before: Seconds  # the wait for blocks that have no second buffer, as is `after`
    after: Seconds
    lengths: Seconds
    transfers: list[tuple[float, float]]  # when each copy that is made by hand starts and ends
    waits: dict[tuple[int, int], float]  # for those copies, by step and by place among the events

    @property
    def seconds(self) -> float:
        return self.first_fetch + float(self.lengths.sum()) + self.last_write

    @property
    def starts(self) -> Seconds:
        return self.first_fetch + np.cumsum(self.lengths) - self.lengths


def demand_of(kernel: Kernel, core: Core) -> Demand:
    if kernel.hides_time:
        raise UnpriceableError(kernel.hides_time)
    moved = np.zeros((2, 2, *kernel.grid), np.int64)
    for track in kernel.tracks:
        total = moved[int(track.window.buffers == 1), int(track.window.is_output), ...]
        np.add(total, track.block_bytes, out=total, where=track.moves.reshape(kernel.grid))
    return Demand(kernel, data_flow(kernel, core), *moved.reshape(4, -1))


def time_kernel(demand: Demand, core: Core) -> Timing:
    schedules = {run: schedule(run, nodes, core) for run, nodes in demand.flow.items()}
    computing, copies = _compute(demand.kernel, schedules, core)

    def with_latency(seconds: Seconds) -> Seconds:
        return np.add(seconds, core.dma_latency, out=seconds.copy(), where=seconds > 0)

    fetch = core.transfer_seconds(demand.fetched, 0)
    write = core.transfer_seconds(0, demand.written)
    copying = np.zeros_like(computing)
    copying[:-1] += fetch[1:]
    copying[1:] += write[:-1]
    before = with_latency(core.transfer_seconds(demand.fetched_alone, 0))
    after = with_latency(core.transfer_seconds(0, demand.written_alone))
    lengths = before + np.maximum(computing, with_latency(copying)) + after
    first_fetch = core.launch + float(with_latency(fetch[:1]).sum())
    last_write = float(with_latency(write[-1:]).sum())
    timing = Timing(
        schedules, first_fetch, last_write, computing, copying, before, after, lengths, [], {}
    )
    if copies:
        _wait_for(copies, timing, core)
    return timing


def _compute(
    kernel: Kernel, schedules: dict[Run, Schedule], core: Core
) -> tuple[Seconds, list[ManualCopy]]:
    if sum(len(e.steps) for e in kernel.events if isinstance(e, Copy)) > 2 * MOST_COPIES:
        raise UnpriceableError(f"more than {MOST_COPIES:,} copies that are made by hand")
    computing = np.full(kernel.steps, core.step_cycles / core.hertz)
    copies: list[ManualCopy] = []
    for order, event in enumerate(kernel.events):
        if not isinstance(event, Copy):
            np.add.at(computing, event.steps, schedules[event.run].cycles / core.hertz)
            continue
        seconds = core.transfer_seconds(event.size * event.reads_hbm, event.size * event.writes_hbm)
        columns = (event.steps, computing[event.steps], event.semaphore, event.size, seconds)
        copies += [
            ManualCopy(step, order, after, event.is_wait, *rest)
            for step, after, *rest in zip(*(x.tolist() for x in columns), strict=True)
        ]
    return computing, sorted(copies)


def _wait_for(copies: list[ManualCopy], timing: Timing, core: Core) -> None:
    """Lengthens the steps that wait for a copy of their own. HBM serves one copy at a time."""
    in_flight = collections.defaultdict[int, collections.deque[list[float]]](collections.deque)
    unhidden = timing.before + timing.computing + timing.after
    starts, slack = timing.starts + timing.before, timing.lengths - unhidden
    step, delay, waited, hbm_free_at = -1, 0.0, 0.0, 0.0
    for copy in copies:
        if copy.step != step:
            delay += max(0.0, waited - slack[step])
            step, waited = copy.step, 0.0
        now = starts[step] + delay + copy.after + waited
        if not copy.is_wait:
            begins = max(hbm_free_at, now + core.dma_latency)
            hbm_free_at = begins + copy.seconds
            in_flight[copy.semaphore].append([copy.size, hbm_free_at])
            timing.transfers.append((begins, hbm_free_at))
        elif (wait := _arrival(in_flight[copy.semaphore], copy.size) - now) > 0:
            waited += wait
            timing.waits[step, copy.order] = wait
            timing.lengths[step] = unhidden[step] + max(slack[step], waited)


def _arrival(in_flight: collections.deque[list[float]], size: float) -> float:
    """A semaphore counts bytes, so one wait may cover several copies, or a part of one."""
    arrival = 0.0
    while size > 0 and in_flight:
        left, arrival = in_flight[0]
        in_flight[0][0], size = left - size, size - left
        if in_flight[0][0] <= 0:
            in_flight.popleft()
    return arrival
