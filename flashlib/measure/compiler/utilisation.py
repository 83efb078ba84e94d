"""What each unit of the core is doing as a kernel starts, from its schedule."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from flashlib.measure.activity import SLICE_CYCLES, SLICES, WATCHED_UNITS, Activity
from flashlib.measure.chips import Chip
from flashlib.measure.compiler.hlo import Buffer
from flashlib.measure.compiler.replay import IntegerTable, Simulator
from flashlib.measure.compiler.schedule import UnreadableDump, read_schedule
from flashlib.measure.compiler.translate import Translator

# The dump with a row for each bundle of the schedule that we replay, and its names for the units.
USAGE_PASS = "pre-delay_hlo-static-per-bundle-utilization"
NAMES_IN_THE_DUMP = dict(zip(WATCHED_UNITS, ("MXU", "VALU", "XLU", "VSTORE"), strict=True))


class _WatchedSimulator(Simulator):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.stalls: list[tuple[int, int]] = []  # the bundle's offset, and the cycles lost
        self.is_copying = np.zeros(SLICES * SLICE_CYCLES)

    def start_dma(self, *args: Any) -> None:
        before = self.traffic
        super().start_dma(*args)
        cycles = (self.traffic - before) / self.bytes_per_cycle
        self.is_copying[round(self.hbm_free_at - cycles) : round(self.hbm_free_at)] = 1

    def wait(self, offset: int, *args: Any) -> None:
        before = self.now
        super().wait(offset, *args)
        self.stalls.append((offset, round(self.now) - round(before)))


def watch(
    dump: str, usage: str, operands: Sequence[tuple[Buffer, IntegerTable]], chip: Chip
) -> Activity:
    """Replay the start of a kernel, and note which bundle issues in each cycle."""
    bundles, shares = read_schedule(dump), _shares(usage)
    if len(shares) != len(bundles):
        raise UnreadableDump("the table of the units in use does not match the schedule")
    core = _WatchedSimulator(operands, chip.hbm_rate / chip.hertz)
    translator, at, idle = Translator(bundles, core), 0, len(bundles)
    issued: list[int] = []
    while at < len(bundles) and len(issued) < len(core.is_copying):
        first, before, core.stalls = at, round(core.now), []
        at = translator.stretch(first)()
        stalled = sum(cycles for _, cycles in core.stalls)
        stretch = list(range(first, first + round(core.now) - before - stalled))
        for offset, cycles in reversed(core.stalls):
            stretch[offset:offset] = [idle] * cycles
        issued += stretch
    cycles = min(len(issued) // SLICE_CYCLES, SLICES) * SLICE_CYCLES
    in_use = np.pad(shares, ((0, 1), (0, 0)))[issued[:cycles]]
    columns = dict(zip(WATCHED_UNITS, in_use.T, strict=True)) | {"DMA": core.is_copying[:cycles]}
    busy = {
        name: (100 * column.reshape(-1, SLICE_CYCLES).mean(axis=1)).round().astype(int).tolist()
        for name, column in columns.items()
    }
    return Activity(SLICE_CYCLES / chip.hertz, busy)


def _shares(usage: str) -> np.ndarray:
    _, names, capacities, _, *rows = usage.splitlines()
    names = names.replace("MATMUL", "MXU")  # as libtpu 0.0.53 calls it
    columns = [names.split(", ").index(name) for name in NAMES_IN_THE_DUMP.values()]
    table = np.array([row.split() for row in (capacities, *rows)], float)[:, columns]
    return table[1:] / table[0]
