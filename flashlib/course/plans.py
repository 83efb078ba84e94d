"""The workshops' timetables, which `export --plan` writes out and `grade --plan` marks."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple


class Slot(NamedTuple):
    minutes: int
    title: str
    slides: str  # names of files in workshops/slides, with spaces between
    exercises: str = ""  # what the class writes, likewise


class Entry(NamedTuple):
    """A slot, and when it is."""

    slot: Slot
    day: int  # from 1
    start: str
    end: str


@dataclasses.dataclass(frozen=True)
class Plan:
    name: str
    title: str
    promise: str  # completes "You will"
    days: tuple[tuple[Slot, ...], ...]
    lessons: str | None = None  # the handout, as a range. Otherwise it is workshops/NAME.ipynb
    starts_at: int = 0  # on the clock, in minutes

    def entries(self) -> Iterator[Entry]:
        for day, slots in enumerate(self.days, 1):
            start = self.starts_at
            for slot in slots:
                yield Entry(slot, day, _clock(start), _clock(start + slot.minutes))
                start += slot.minutes

    @property
    def slots(self) -> list[Slot]:
        return [slot for day in self.days for slot in day]

    @property
    def exercises(self) -> list[str]:
        return [name for slot in self.slots for name in slot.exercises.split()]

    @property
    def parts(self) -> list[str]:
        return [name for slot in self.slots for name in slot.slides.split()]

    @property
    def minutes(self) -> int:
        return sum(slot.minutes for slot in self.slots)

    @property
    def minutes_writing(self) -> int:
        return sum(slot.minutes for slot in self.slots if slot.exercises)


def _clock(minutes: int) -> str:
    return f"{minutes // 60}:{minutes % 60:02}"


BREAK, LUNCH = Slot(10, "Break", "pause"), Slot(60, "Lunch", "pause")

NINETY_MINUTES = Plan(
    "90-minute",
    "FlashAttention in 90 minutes",
    "write attention a tile at a time, with two Python loops, and race it against the plain way",
    days=(
        (
            Slot(5, "Set up", "set_up agenda"),
            Slot(7, "Attention", "ladder attention safe_softmax"),
            Slot(10, "Write naive attention", "write_naive", "naive_attention"),
            Slot(8, "Why it is slow", "shapes chip wall crossings"),
            Slot(12, "A softmax in pieces", "online_softmax"),
            Slot(8, "Write one step of it", "write_add_tile", "add_tile"),
            Slot(7, "Tiles", "tiles"),
            Slot(20, "Write tiled attention", "write_tiled", "tiled_attention"),
            Slot(6, "The race", "race tiled_rung"),
            Slot(7, "Quiz and summary", "quiz summary_of_tiles"),
        ),
    ),
)

HALF_DAY = Plan(
    "half-day",
    "FlashAttention in half a day",
    "write attention as a kernel for a TPU, tune its blocks, and put it beside a real TPU's times",
    days=(
        (
            Slot(5, "Set up", "set_up agenda"),
            Slot(10, "Attention", "ladder attention safe_softmax"),
            Slot(10, "Write naive attention", "write_naive", "naive_attention"),
            Slot(15, "Why it is slow", "shapes chip wall crossings"),
            Slot(15, "A softmax in pieces", "online_softmax"),
            Slot(10, "Write one step of it", "write_add_tile", "add_tile"),
            Slot(10, "Tiles", "tiles"),
            Slot(25, "Write tiled attention", "write_tiled", "tiled_attention"),
            Slot(10, "The race", "race traffic tiled_rung"),
            BREAK,
            Slot(20, "Kernels", "kernels"),
            Slot(15, "Write a first kernel", "write_transpose", "pallas_transpose"),
            Slot(20, "A kernel for attention", "scratch causal skipping kernel_plan"),
            BREAK._replace(minutes=5),
            Slot(40, "Write the attention kernel", "write_kernel", "prefill_attention"),
            Slot(10, "Tune it", "block_sizes tune"),
            Slot(10, "Quiz and summary", "quiz summary_of_kernels"),
        ),
    ),
)


def _exercises(minutes: int, lesson: str, names: str) -> Slot:
    return Slot(minutes, f"Exercises {lesson}", "exercises", names)


TWO_DAYS = Plan(
    "two-day",
    "FlashAttention in two days",
    "write attention the plain way, in tiles and as a kernel for a TPU, and then its gradients",
    days=(
        (
            Slot(10, "Set up", "set_up agenda"),
            Slot(30, "00. The machine", "ladder attention shapes chip roofline"),
            Slot(40, "01. Naive attention", "safe_softmax causal wall fusing crossings"),
            _exercises(30, "01", "longest_sequence naive_attention attention_layer"),
            BREAK,
            Slot(40, "02. Chunked attention", "chunks"),
            _exercises(35, "02", "largest_chunk chunked_attention causal_chunks"),
            LUNCH,
            Slot(35, "03. Online softmax", "online_softmax merge"),
            _exercises(40, "03", "add_tile merge_finished streaming_attention"),
            BREAK,
            Slot(40, "04. Tiles", "tiles skipping tiled_loop race traffic intensity tiled_rung"),
            _exercises(55, "04", "visible_tiles tiled_attention windowed_tiles"),
            Slot(45, "05. A first kernel", "kernels scratch three_checks"),
        ),
        (
            Slot(10, "Yesterday, and today", "recap agenda"),
            _exercises(55, "05", "pallas_transpose pallas_row_sums pallas_softmax"),
            Slot(40, "06. The attention kernel", "kernel_plan kernel_code block_sizes kernel_rung"),
            BREAK,
            _exercises(50, "06", "kernel_traffic prefill_attention"),
            LUNCH,
            Slot(60, "07. The backward pass", "backward"),
            _exercises(70, "07", "softmax_backward attention_backward causal_backward"),
            BREAK,
            Slot(50, "08. Measurements", "measurements"),
            _exercises(50, "08", "median_time choose_blocks"),
            Slot(15, "Quiz and summary", "quiz summary_of_part_one"),
        ),
    ),
    lessons="00-08",
    starts_at=9 * 60,
)

PLANS = {plan.name: plan for plan in (NINETY_MINUTES, HALF_DAY, TWO_DAYS)}


def plan_named(name: str) -> Plan:
    if name not in PLANS:
        raise ValueError(f"--plan is {name!r}; pass one of {', '.join(PLANS)}")
    return PLANS[name]
