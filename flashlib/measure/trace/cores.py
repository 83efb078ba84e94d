"""The constants of each chip's core. docs/measuring.md gives the source of those that are cited."""

import dataclasses
import functools
import json
from pathlib import Path
from typing import Any

FITTED = Path(__file__).parents[1] / "data" / "fitted.json"  # by benchmarks/fit_trace.py

MXU, VECTOR, EXP, CROSS_LANE, LOAD, STORE = UNITS = (
    *("MXU", "vector unit", "exp unit", "cross-lane unit", "VMEM loads", "VMEM stores"),
)
# Cycles until an operation's first result. Measured on a v5e, and assumed for a v6e.
LATENCY = {MXU: 123, VECTOR: 2, EXP: 6, CROSS_LANE: 107, LOAD: 0, STORE: 0}
WEIGHT_CYCLES = 4  # for an MXU to take a register of weights; twice that if it must turn them


@dataclasses.dataclass(frozen=True)
class Core:
    hertz: float
    mxu_side: int
    has_bf16_vectors: bool
    read_rate: float  # bytes a second from HBM, under a kernel's pipeline
    write_rate: float
    # The rest are fitted.
    dma_latency: float  # seconds from a DMA's start to its first byte
    launch: float  # seconds to start a kernel
    step_cycles: float  # the pipeline's own scalar work in each step of the grid
    vector_cycles: float  # for one instruction, with the slots that the compiler leaves empty
    exp_cycles: float
    cross_lane_cycles: float
    store_cycles: float
    hold: float  # the share of a matmul or a sum that must be done before what uses it starts

    def cycles_for(self, unit: str) -> float:
        """For one instruction. In a cycle, either chip takes four MXU rows and three loads."""
        return {
            MXU: 1 / 4,
            VECTOR: self.vector_cycles,
            EXP: self.exp_cycles,
            CROSS_LANE: self.cross_lane_cycles,
            LOAD: 1 / 3,
            STORE: self.store_cycles,
        }[unit]

    def transfer_seconds(self, read: Any, written: Any) -> Any:
        return read / self.read_rate + written / self.write_rate


_CITED = {"v5e": (1.5e9, 128, False, 751e9, 655e9), "v6e": (1.75e9, 256, True, 1502e9, 1310e9)}


@functools.cache
def core_of(chip: str) -> Core:
    return Core(*_CITED[chip], **json.loads(FITTED.read_text(encoding="utf-8"))[chip])
