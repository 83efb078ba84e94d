"""Adds up a program built round Pallas kernels: each kernel replayed, the rest by its bytes."""

import re
from collections.abc import Sequence
from pathlib import Path

from flashlib.measure.activity import Activity
from flashlib.measure.chips import Chip
from flashlib.measure.compiler.hlo import Buffer, Operation
from flashlib.measure.compiler.operands import KernelCall
from flashlib.measure.compiler.replay import IntegerTable, Replayed, replay
from flashlib.measure.compiler.schedule import UnreadableDump
from flashlib.measure.compiler.utilisation import USAGE_PASS, watch

# "final_bundles" would leave the stalls out.
SCHEDULE_PASS = "packed-bundles-post-ra"
# These follow from the program alone, so trying again would change nothing.
VARYING, FUSED, MATMUL = BEYOND_US = (
    "a branch or a loop of varying length outside the kernels",
    "a kernel fused with its inputs",
    "a matmul outside the kernels; price each kernel alone",
)


def program_cost(
    program: Sequence[Operation], calls: Sequence[KernelCall], dumps: Path, chip: Chip
) -> Replayed:
    now = hbm_free_at = 0.0
    traffic = 0
    started: dict[str, float] = {}
    for operation in program:
        if operation.repeats is None:
            raise UnreadableDump(VARYING)
        if "kernel" in operation.fused:
            raise UnreadableDump(FUSED)
        if "convolution" in (operation.opcode, *operation.fused):
            raise UnreadableDump(MATMUL)
        if operation.opcode.endswith("-start"):
            started[operation.name] = now
        elif operation.opcode.endswith("-done"):  # a copy in the background costs only the wait
            size = operation.writes[0].size * operation.repeats
            hbm_free_at = max(hbm_free_at, started.get(operation.sources[0], now))
            hbm_free_at += size / chip.hbm_rate
            now, traffic = max(now, hbm_free_at), traffic + size
        else:
            if operation.opcode == "kernel":
                cost = replay(
                    _dump(operation, dumps, SCHEDULE_PASS), _operands(operation, calls), chip
                )
            else:
                size = _hbm_bytes(operation)
                cost = Replayed(size / chip.hbm_rate, size)
            now += cost.seconds * operation.repeats
            traffic += cost.traffic * operation.repeats
    return Replayed(now, traffic)


def kernel_activity(
    kernel: Operation, calls: Sequence[KernelCall], dumps: Path, chip: Chip
) -> Activity | None:
    """None if the units' table cannot be read, which must not cost the estimate."""
    try:
        schedule, usage = (_dump(kernel, dumps, name) for name in (SCHEDULE_PASS, USAGE_PASS))
        return watch(schedule, usage, _operands(kernel, calls), chip)
    except (UnreadableDump, ValueError, IndexError):
        return None


def _hbm_bytes(operation: Operation) -> int:
    buffers = (*operation.reads, *operation.writes)
    opcodes = {operation.opcode, *operation.fused}
    if opcodes & {"slice", "dynamic-slice"}:  # only the slice is read
        most = max(buffer.size for buffer in operation.writes)
    elif "dynamic-update-slice" in opcodes:  # in place: only the update is written
        whole = operation.writes[0].size
        most = max((buffer.size for buffer in buffers if buffer.size < whole), default=whole)
    else:
        most = max(buffer.size for buffer in buffers)
    return sum(min(buffer.size, most) for buffer in buffers if buffer.in_hbm)


def _dump(kernel: Operation, dumps: Path, name: str) -> str:
    # The pass's number follows the kernel's name, or from libtpu 0.0.55 comes before it.
    pattern = rf"(\d+-)+{re.escape(kernel.name)}-(\d+-)?{name}\.txt"
    found = [path for path in dumps.iterdir() if re.fullmatch(pattern, path.name)]
    if len(found) != 1:
        raise UnreadableDump(f"libtpu left {len(found)} schedules for {kernel.name}")
    return found[0].read_text()


def _operands(kernel: Operation, calls: Sequence[KernelCall]) -> list[tuple[Buffer, IntegerTable]]:
    """The compiled kernel's operands, with the tables of the traced call that has its shapes."""
    shapes = [buffer.shape for buffer in (*kernel.reads, *kernel.writes)]
    candidates = {
        tuple(None if table is None else table.tobytes() for table in call.tables): call.tables
        for call in calls
        if call.shapes == shapes
    }
    if len(candidates) > 1:
        raise UnreadableDump("two kernels of equal shapes with different tables; price each alone")
    tables = next(iter(candidates.values()), [None] * len(kernel.reads))
    return list(zip(kernel.reads, tables, strict=True))
