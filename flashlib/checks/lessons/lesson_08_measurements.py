"""The exercises of lesson 08."""

import math
import statistics
from typing import Any

import numpy as np

from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import Case
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.pallas_rules import Target, check_on_chip
from flashlib.checks.rubric import WRONG_SCORE_SIZES, Mistake, check_formula
from flashlib.checks.verdict import Diagnosis
from flashlib.measure import CHIPS, format_bytes, shaped
from flashlib.pallas_forward import pallas_attention

lesson = Lesson("08")


@lesson.exercise(
    "spill_length",
    arguments=("batch", "heads"),
    hints=Hints(
        nudge="The crossover was where the scores of all the heads stopped fitting in VMEM.",
        approach="Find the first power of two at which 4 · batch · heads · N² is 128 MiB or more.",
        nearly_the_code=(
            "Start from length = 1, and double it while the scores are smaller than 128 * 2**20 "
            "bytes."
        ),
    ),
)
def check_spill_length(fn: Function) -> None:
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
        *WRONG_SCORE_SIZES,
        ("heads_forgotten", {"with_batch": False}),
        ("off_by_one_step", {"spare": 0}),
        ("not_power_of_two", {"whole": True}),
    ]
    check_formula(fn, model, mistakes, (1, 1), (1, 8), (1, 7), (4, 32), (16, 12), (4096, 8192))


def _durations(repeats: int) -> list[float]:
    """Any run of `repeats` calls has these times, so further warm-ups change nothing."""
    return [float(n) for n in range(1, repeats)] + [100.0]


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


@lesson.exercise(
    "median_time",
    arguments=("call", "clock", "repeats"),
    hints=Hints(
        nudge="There are three faults. Lesson 00 met them all.",
        approach=(
            "When does a JAX call return? What is in the first call that is not in the others? "
            "What does one slow call do to a mean?"
        ),
        nearly_the_code=(
            "Run call().block_until_ready() once before the loop, and again inside it, and "
            "return statistics.median(times)."
        ),
    ),
    diagnoses={
        "no_warm_up": (
            "The compile is in one of the timings. Make one call first to warm up, and wait for "
            "that call too."
        ),
        "no_waiting": (
            "It does not wait for the result, so it times only the queueing. Call "
            "block_until_ready before reading the clock."
        ),
        "not_median": "It does not report the median, so one odd call sways it.",
    },
)
def check_median_time(fn: Function) -> None:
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


@lesson.exercise(
    "choose_blocks",
    arguments=("length", "dim"),
    hints=Hints(
        nudge=(
            "List the sizes that are allowed at all. Then use lesson 06's count of VMEM to rule "
            "pairs out."
        ),
        approach=(
            "Of the pairs that fit with room to spare, take the one with the largest tile. Break "
            "ties toward a wide one."
        ),
        nearly_the_code=(
            "sizes = [n for n in range(128, 2049, 128) if length % n == 0]\n"
            "vmem = 8 * dim * (bq + bk) + 4 * (256 + dim) * bq + 4 * bq * bk\n"
            "Keep the pairs under about 10 MiB, since the compiler needs room too."
        ),
    ),
    diagnoses={
        "block_does_not_divide": (
            "For a length of {length:,} it chooses {blocks}. Each must be a whole number that "
            "divides the length, and a multiple of 128."
        ),
    },
)
def check_choose_blocks(fn: Function) -> str:
    answer, chosen = Answer(fn), {}
    for length, dim in [(128, 64), (896, 128), (3840, 128), (8192, 1024), (8192, 512)]:
        blocks = chosen[length, dim] = tuple(answer(Case("ordinary", (), (length, dim))))
        if len(blocks) != 2:
            raise Diagnosis("wrong_count", wanted="block_q and block_k", got=blocks)
        if not all(
            isinstance(n, int | np.integer) and n > 0 and n % 128 == length % n == 0 for n in blocks
        ):
            raise Diagnosis("block_does_not_divide", length=length, blocks=blocks)
    for length, dim in [(8192, 1024), (8192, 512), (3840, 128)]:
        # The compiler would take minutes to refuse very large blocks.
        block_q, block_k = chosen[length, dim]
        needed = 8 * dim * (block_q + block_k) + 4 * (256 + dim + block_k) * block_q
        if needed > 1.25 * CHIPS["v5e"].kernel_vmem_bytes:
            wants = f"for a head size of {dim:,}, it wants about {format_bytes(needed)} (estimated)"
            raise Diagnosis("out_of_vmem", summary=wants)
        half_of_peak = 2 * 4 * length**2 * dim / CHIPS["v5e"].peak_flops
        advice = (
            f"That is for a length of {length:,} and a head size of {dim:,}. Take larger blocks."
        )
        note = check_on_chip(
            pallas_attention,
            Target((shaped(length, dim),) * 3, chosen[length, dim], half_of_peak, advice),
        )
    return note
