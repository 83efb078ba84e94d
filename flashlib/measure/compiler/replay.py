"""Replays a kernel's schedule over its whole grid: a cycle a bundle, plus the waits for DMAs."""

import collections
import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from jaxtyping import Shaped

from flashlib.measure.chips import Chip
from flashlib.measure.compiler.hlo import Buffer
from flashlib.measure.compiler.schedule import UnreadableDump, read_schedule
from flashlib.measure.compiler.translate import UNKNOWN, WORD, Translator

GRANULE_BYTES = 32  # the unit of a DMA's size
ROW_WORDS = 128  # HBM and VMEM addresses count rows of this many words
SYMBOL_WORDS = 2**17  # symbols sit at odd multiples of this, so a shifted address names no other
MAX_STRETCHES = 200_000_000  # some minutes' work; beyond it the loop may never end

IntegerTable = Shaped[np.ndarray, "..."] | None  # an integer operand's values, where they are known


@dataclasses.dataclass(frozen=True)
class Replayed:
    seconds: float
    traffic: int  # bytes to and from HBM


def replay(dump: str, operands: Sequence[tuple[Buffer, IntegerTable]], chip: Chip) -> Replayed:
    bundles = read_schedule(dump)
    core = Simulator(operands, chip.hbm_rate / chip.hertz)
    translator = Translator(bundles, core)
    stretches: dict[int, Callable[[], int]] = {}
    at = 0
    for _ in range(MAX_STRETCHES):
        if at >= len(bundles):
            return Replayed(core.now / chip.hertz, core.traffic)
        if at not in stretches:
            stretches[at] = translator.stretch(at)
        at = stretches[at]()
    raise UnreadableDump("the grid is too long to replay")


class Simulator:
    """The clock, the scalar memory and the DMA engine. An `offset` counts cycles from `now`."""

    def __init__(
        self, operands: Sequence[tuple[Buffer, IntegerTable]], bytes_per_cycle: float
    ) -> None:
        self.operands, self.bytes_per_cycle = operands, bytes_per_cycle
        self.now = self.hbm_free_at = 0.0
        self.traffic = 0
        self.smem: dict[Any, Any] = {}
        self.symbols: dict[str, int] = {}
        self.divisions: collections.deque[Any] = collections.deque()
        self.in_flight: dict[Any, collections.deque[tuple[float, int]]]
        self.in_flight = collections.defaultdict(collections.deque)

    def address_of(self, symbol: str) -> int:
        return self.symbols.setdefault(symbol, (2 * len(self.symbols) + 1) * SYMBOL_WORDS)

    def operand(self, index: int, in_register: bool) -> Any:
        """The address of an operand, with its values laid out there; or a lone value itself."""
        buffer, table = self.operands[index] if index < len(self.operands) else (None, None)
        if in_register:
            return UNKNOWN if table is None else int(table.item()) & WORD
        address = self.address_of(f"#operand{index}")
        if buffer is not None and table is not None and table.size < SYMBOL_WORDS:
            self.smem.update(enumerate(_words(buffer, table)[:SYMBOL_WORDS], address))
        return address

    def divide(self, a: Any, b: Any) -> None:
        known = a is not UNKNOWN and b is not UNKNOWN and b != 0
        self.divisions.extend(divmod(a, b) if known else (UNKNOWN, UNKNOWN))

    def pop_division(self) -> Any:
        return self.divisions.popleft() if self.divisions else UNKNOWN

    def start_dma(self, offset: int, hbm_crossings: int, granules: Any, flag: Any) -> None:
        if granules is UNKNOWN or flag is UNKNOWN:
            raise UnreadableDump("a DMA whose size or semaphore depends on data")
        arrival = self.now + offset
        if size := hbm_crossings * granules * GRANULE_BYTES:
            self.traffic += size
            arrival = self.hbm_free_at = (
                max(self.hbm_free_at, arrival) + size / self.bytes_per_cycle
            )
        self.in_flight[flag].append((arrival, granules))

    def wait(self, offset: int, flag: Any, granules: Any) -> None:
        if granules is UNKNOWN or flag is UNKNOWN:
            raise UnreadableDump("a wait whose size or semaphore depends on data")
        pending, wanted = self.in_flight[flag], granules or 1
        while pending and wanted > 0:  # one wait may cover several copies
            arrival, size = pending.popleft()
            self.now, wanted = max(self.now, arrival - offset), wanted - size

    def fill_smem(
        self, source: Any, granules: int, destination: Any, _: Any, *strides: Any
    ) -> None:
        """Follow a table into scalar memory, where the kernel will branch on it."""
        start = _first_word(source) if len(set(strides)) < 2 else UNKNOWN
        for word in range(granules * GRANULE_BYTES // 4):
            value = UNKNOWN if start is UNKNOWN else self.smem.get(start + word, UNKNOWN)
            self.smem[destination + word] = value

    def refuse_branch(self) -> NoReturn:
        raise UnreadableDump("a branch in the shadow of another")


def _first_word(address: Any) -> Any:
    """Where we keep the words that a DMA reads from this address."""
    if address is UNKNOWN:
        return UNKNOWN
    if address // SYMBOL_WORDS % 2 == 0:  # a DMA's address may have been shifted left
        address >>= 4
    row = address % SYMBOL_WORDS
    return address - row + row * ROW_WORDS if row * ROW_WORDS < SYMBOL_WORDS else UNKNOWN


def _words(buffer: Buffer, table: Shaped[np.ndarray, "..."]) -> list[int]:
    """An integer array as the 32-bit words that its tiled layout puts in memory."""
    array = np.atleast_1d(table).astype(f"uint{buffer.bits}")
    tiling = re.search(r"T((?:\([\d,]+\))+)", buffer.layout)
    for text in re.findall(r"[\d,]+", tiling[1]) if tiling else []:
        tile = [int(n) for n in text.split(",")]
        array = array.reshape((1,) * (len(tile) - array.ndim) + array.shape)
        outer = array.ndim - len(tile)
        axes = list(zip(array.shape[outer:], tile, strict=True))
        array = np.pad(array, [(0, 0)] * outer + [(0, -n % size) for n, size in axes])
        split = [part for n, size in axes for part in (-(-n // size), size)]
        array = array.reshape(*array.shape[:outer], *split)
        between, within = range(outer, array.ndim, 2), range(outer + 1, array.ndim, 2)
        array = array.transpose(*range(outer), *between, *within)
    data = array.tobytes()
    return np.frombuffer(data + bytes(-len(data) % 4), np.uint32).tolist()
