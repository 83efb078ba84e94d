"""The checks for the exercises whose answer is a number."""

import math
import statistics
from collections.abc import Callable
from typing import Any

from flashlib.checks.rubric import Mistake, check_formula
from flashlib.measure.chips import CHIPS, GiB, MiB

Function = Callable[..., Any]
BYTES: list[Mistake] = [("bytes_per_number", {"size": size}) for size in (1, 2, 8)]


def longest_sequence(fn: Function) -> None:
    def model(
        memory: int,
        batch: int,
        heads: int,
        size: int = 4,
        counted: str = "both",
        root: float = 0.5,
        rounding: Function = math.floor,
    ) -> float:
        copies = {"both": batch * heads, "batch": batch, "heads": heads, "neither": 1}[counted]
        return rounding((memory / (size * copies)) ** root)

    mistakes: list[Mistake] = [
        *BYTES,
        *(("not_rounded_down", {"rounding": how}) for how in (float, round, math.ceil)),
        *(("heads_forgotten", {"counted": which}) for which in ("batch", "heads", "neither")),
        ("not_squared", {"root": 1}),
    ]
    check_formula(
        fn, model, mistakes, (400, 1, 1), (399, 1, 1), (16 * GiB, 1, 8), (31 * GiB, 3, 12)
    )


def largest_chunk(fn: Function) -> None:
    def model(
        length: int,
        heads: int,
        memory: int,
        size: int = 4,
        per_head: bool = True,
        whole: bool = False,
        spare: int = 0,
    ) -> int:
        rows = (memory - spare) // (size * length * (heads if per_head else 1))
        return rows if whole else 2 ** (rows.bit_length() - 1)

    mistakes: list[Mistake] = [
        *BYTES,
        ("heads_forgotten", {"per_head": False}),
        ("not_power_of_two", {"whole": True}),
        ("off_by_one_step", {"spare": 1}),
    ]
    check_formula(
        fn, model, mistakes, (8, 1, 32), (8, 1, 127), (32768, 8, 128 * MiB), (10000, 12, 100 * MiB)
    )


def visible_tiles(fn: Function) -> None:
    def model(length: int, block_q: int, block_k: int, test: str = "any") -> int:
        def is_counted(q_start: int, k_start: int) -> bool:
            return {
                "any": k_start <= q_start + block_q - 1,
                "all": k_start + block_k - 1 <= q_start,
                "first query": k_start <= q_start,
                "below": k_start < q_start,
                "one more": k_start <= q_start + block_q,
                "every": True,
            }[test]

        return sum(
            is_counted(i, j) for i in range(0, length, block_q) for j in range(0, length, block_k)
        )

    mistakes: list[Mistake] = [
        *(("diagonal_forgotten", {"test": test}) for test in ("all", "first query", "below")),
        ("mask_off_by_one", {"test": "one more"}),
        ("nothing_skipped", {"test": "every"}),
    ]
    check_formula(
        fn, model, mistakes, (4, 2, 2), (4, 1, 1), (12, 6, 2), (12, 4, 6), (8192, 1024, 256)
    )


def kernel_traffic(fn: Function) -> None:
    def model(
        queries: int,
        keys: int,
        dim: int,
        block_q: int,
        size: int = 2,
        reread: bool = True,
        kv: int = 2,
        qo: int = 2,
        lse: int = 4,
        mixed: str = "",
    ) -> int:
        rows = (keys if "rows" in mixed else queries) // block_q if reread else 1
        return (
            qo * size * queries * dim
            + lse * queries
            + rows * kv * size * (queries if "size" in mixed else keys) * dim
        )

    mistakes: list[Mistake] = [
        ("array_forgotten", {"lse": 0}),
        *(("array_forgotten", {which: 1}) for which in ("kv", "qo")),
        *(("bytes_per_number", keywords) for keywords in ({"size": 1}, {"size": 4}, {"lse": 2})),
        ("rereads_forgotten", {"reread": False}),
        *(("lengths_mixed", {"mixed": which}) for which in ("rows", "size", "rows and size")),
    ]
    check_formula(fn, model, mistakes, (256, 512, 128, 128), (4096, 16384, 256, 512))


def spill_length(fn: Function) -> None:
    def model(
        batch: int,
        heads: int,
        size: int = 4,
        with_batch: bool = True,
        spare: int = 1,
        whole: bool = False,
    ) -> int:
        longest = math.isqrt(
            (CHIPS["v5e"].vmem_bytes - spare) // (size * heads * (batch if with_batch else 1))
        )
        return longest + 1 if whole else 2 ** longest.bit_length()

    mistakes: list[Mistake] = [
        *BYTES,
        ("heads_forgotten", {"with_batch": False}),
        ("off_by_one_step", {"spare": 0}),
        ("not_power_of_two", {"whole": True}),
    ]
    check_formula(fn, model, mistakes, (1, 1), (1, 8), (1, 7), (4, 32), (16, 12), (4096, 8192))


class _PretendDevice:
    """Work is queued at once and takes its time later, on a clock that nothing else moves."""

    COMPILE, QUEUE = 500.0, 0.25

    def __init__(self, repeats: int) -> None:
        self.durations = _durations(repeats)
        self.now = self.busy_until = 1000.0
        self.calls = 0

    def clock(self) -> float:
        return self.now

    def call(self) -> "_PretendDevice":
        duration = self.durations[self.calls % len(self.durations)] if self.calls else self.COMPILE
        self.busy_until = max(self.busy_until, self.now) + duration
        self.now, self.calls = self.now + self.QUEUE, self.calls + 1
        return self

    def block_until_ready(self) -> "_PretendDevice":
        self.now = max(self.now, self.busy_until)
        return self


def _durations(repeats: int) -> list[float]:
    """Any run of `repeats` calls has these times, so further warm-ups change nothing."""
    return [float(n) for n in range(1, repeats)] + [100.0]


def median_time(fn: Function) -> None:
    def timed(repeats: int) -> Any:
        device = _PretendDevice(repeats)
        return fn(device.call, device.clock, repeats)

    def model(
        repeats: int,
        summary: Function = statistics.median,
        cold: int | None = None,
        waits: bool = True,
    ) -> float:
        times = _durations(repeats)
        if cold is not None:
            times[cold] = _PretendDevice.COMPILE + cold * (times[cold] - _PretendDevice.QUEUE)
        return summary(times) if waits else _PretendDevice.QUEUE

    mistakes: list[Mistake] = [
        ("no_waiting", {"waits": False}),
        *(("no_warm_up", {"cold": call}) for call in (0, 1)),
        *(("not_median", {"summary": how}) for how in (statistics.mean, min, max)),
    ]
    check_formula(timed, model, mistakes, (5,), (9,))
