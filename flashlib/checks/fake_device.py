"""A device and a clock for a stopwatch to time, which note how they are used."""

import math
import statistics
from collections.abc import Callable

import numpy as np

from flashlib.checks.verdict import Diagnosis

COMPILE, QUEUE = 500.0, 0.25  # seconds
# Any run of so many calls has these times, so further warm-ups change nothing. The first two
# after the compile are short, so that a compile in place of either moves the median.
DURATIONS = {5: [2.0, 1.0, 100.0, 7.0, 4.0], 9: [3.0, 1.0, 9.0, 7.0, 100.0, 2.0, 4.0, 12.0, 6.0]}
SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "mean": statistics.mean,
    "least": min,
    "greatest": max,
    "sum": sum,
}


class FakeDevice:
    """Work is queued at once and takes its time later, on a clock that nothing else moves."""

    def __init__(self, repeats: int) -> None:
        self.durations = DURATIONS[repeats]
        self.now = self.busy_until = 1000.0
        self.taken: list[float] = []  # by each call
        self.events = ""  # c for a call, w for a wait that had to wait, and t for the time

    def clock(self) -> float:
        self.events += "t"
        return self.now

    def call(self) -> "FakeDevice":
        number = len(self.taken)
        self.taken.append(self.durations[number % len(self.durations)] if number else COMPILE)
        self.busy_until = max(self.busy_until, self.now) + self.taken[-1]
        self.now, self.events = self.now + QUEUE, self.events + "c"
        return self

    def block_until_ready(self) -> "FakeDevice":
        self.events += "w" if self.busy_until > self.now else ""
        self.now = max(self.now, self.busy_until)
        return self

    def __array__(self, *_: object, **__: object) -> np.ndarray:
        """Fetching a result to the host waits for it too."""
        return np.array(self.block_until_ready().now)

    def fault(self, reported: float) -> Diagnosis | None:
        """What went wrong, given that the stopwatch did not report the median."""
        before, _, timed = self.events.partition("t")
        if "t" not in self.events:
            return Diagnosis("own_clock")
        if "ct" in timed:
            return Diagnosis("no_waiting")
        repeats, calls = len(self.durations), len(self.taken)
        times = self.taken[before.count("c") :][-repeats:]
        # A warm-up may read the clock too, so with no call before the clock, look for a spare one.
        cold = "warm_up_not_awaited" if "c" in before else "no_warm_up"
        is_cold = "w" not in before if "c" in before else calls <= repeats
        for summary, of in SUMMARIES.items():
            if times and math.isclose(reported, of(times)):
                return Diagnosis(*[cold] if is_cold else [], "not_median", summary=summary)
        drops_the_first = len(times) > 1 and math.isclose(reported, statistics.median(times[1:]))
        if is_cold and not drops_the_first:
            return Diagnosis(cold)
        if calls <= repeats:
            return Diagnosis("timings_miscounted", calls=calls)
        if not f"t{timed}".endswith("tcwt" * repeats):
            return Diagnosis("clock_misread")
        if reported == times[repeats // 2]:
            return Diagnosis("not_sorted")
        return Diagnosis("timings_miscounted", calls=calls) if calls > repeats + 1 else None
