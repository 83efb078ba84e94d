"""Tables that show in a notebook, on GitHub and in a terminal."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import rich.console

from flashlib import measure
from flashlib.measure import Quantity, Reading, Row
from flashlib.measure.chips import chip_of
from flashlib.measure.compiler.hlo import Buffer, Operation
from flashlib.measure.device.gpus import IN_FLOAT16
from flashlib.measure.display.table import Table
from flashlib.measure.reading import MEMORIES

# Fused into a neighbour, these cost next to nothing and would crowd the listing.
_MINOR = {"broadcast", "convert", "copy", "iota", "transpose", "reshape", "compare", "select"}
_PLAIN_NAMES = {"convolution": "matmul", "exponential": "exp", "reduce-window": "reduce"}
TWO_DEVICES = "Numbers from different devices cannot be compared."
PEAK = (
    "The measured HBM peak is the footprint as the device counted it. Its counters cannot be "
    "reset, so that column has a dash wherever an earlier, larger program hid this one's."
)


def terminal() -> rich.console.Console:
    console = rich.console.Console(highlight=False, markup=False)
    if not console.is_terminal:
        console.width = 140
    return console


def caption_of(rows: Sequence[Row]) -> str:
    """The workload and the source that a table's rows share."""
    w = rows[0].workload
    dtype = {"bfloat16": "bf16", "float32": "f32", "float16": "fp16"}.get(w.dtype, w.dtype)
    if in_float16 := {row.reading.device for row in rows if IN_FLOAT16 in row.reading.note}:
        dtype += f" (fp16 on {' and '.join(sorted(in_float16))})"
    parts = [
        dtype,
        f"batch {w.batch}" if w.batch > 1 else "",
        f"{w.heads} {'heads' if w.heads > 1 else 'head'} of {w.dim}",
        "causal" if w.is_causal else "",
        "with gradients" if w.gradients else "forward",
    ]
    devices = " and ".join(dict.fromkeys(row.reading.device for row in rows))
    return f"{', '.join(filter(None, parts))}, on {devices}"


def device_of(row: Row) -> str:
    """One name for a chip, whether the row was measured on it or estimated for it."""
    chip = chip_of(row.reading.device)
    return chip.name if chip else row.reading.device


def mixes_devices(rows: Sequence[Row]) -> bool:
    """As with a GPU, which measures what it can run and has only estimates of a TPU's kernels."""
    return len({device_of(row) for row in rows if row.reading.is_priced}) > 1


def not_compiled(rows: Sequence[Row]) -> str:
    """Which of the rows' versions were never compiled, if any."""
    names = dict.fromkeys(row.version for row in rows if row.reading.is_traced)
    if not names:
        return ""
    which = "every version" if all(row.reading.is_traced for row in rows) else ", ".join(names)
    return f"Memory estimated (lowered, not compiled): {which}."


def caveat(reading: Reading) -> str:
    """What a reading's numbers do not say, such as that its verdict is in doubt."""
    if reading.failure and "too close to call" in reading.failure.message:
        return f"Whether it fits in {reading.failure.kind} is too close to call."
    return reading.note


def _caveats(rows: Sequence[Row]) -> dict[str, list[str]]:
    """Each sentence, and the versions that it is said of."""
    said: dict[str, dict[str, None]] = {}
    for row in rows:
        for sentence in filter(None, re.split(r"(?<=\.) (?=[A-Z])", caveat(row.reading))):
            said.setdefault(sentence, {})[row.version] = None
    return {sentence: list(versions) for sentence, versions in said.items()}


def shared_caveat(rows: Sequence[Row]) -> str:
    """What is said of each of several times, such as that the chip's are unchecked."""
    timed = [row for row in rows if row.reading.time]
    shared = (words for words in _caveats(timed) if all(words in r.reading.note for r in timed))
    return " ".join(shared) if len(timed) > 1 else ""


def comparison_table(rows: Sequence[Row], longer: Sequence[Row] = ()) -> Table:
    """Versions of attention on one workload, a row each. `longer` adds their footprints there."""
    if len({row.workload for row in rows}) != 1:
        raise ValueError("rows must share one workload; make a table for each length and pass")
    is_mixed = len({row.reading.device for row in rows}) > 1
    has_peaks = any(row.reading.device_peak for row in rows)

    def cells(row: Row) -> list[object]:
        reading, share = row.reading, row.share_of_peak
        name = f"{row.version} on {reading.device}" if is_mixed else row.version
        name += "*" if reading.recorded else ""
        if failure := reading.failure:
            is_refused = failure.kind == "refused"
            return [name, f"refused: {failure.message}" if is_refused else failure.summary]
        time = str(reading.time or "no estimate")
        if share:
            time += f", {share:.0%} of peak"
        usual: list[object] = [name, reading.footprint, reading.traffic, time]
        usual += [_peak(reading)] if has_peaks else []
        return usual + [_footprint(x.reading) for x in longer if x.version == row.version]

    header = ["version", "HBM footprint", "HBM traffic", "time"]
    header += ["measured HBM peak"] if has_peaks else []
    header += [f"footprint at N = {longer[0].workload.length:,}"] if longer else []
    return Table(header, map(cells, rows), _caption(rows))


def _footprint(reading: Reading) -> Quantity | str | None:
    if not (failure := reading.failure):
        return reading.footprint
    return (
        f"out of {failure.kind} ({failure.label})" if failure.kind in MEMORIES else failure.summary
    )


def _peak(reading: Reading) -> str | None:
    if not (peak := reading.device_peak):
        return None if reading.times else "not run"
    return peak.amount if peak.origin == "measured" else str(peak)


def _caption(rows: Sequence[Row]) -> str:
    parts = [f"N = {rows[0].workload.length:,}, {caption_of(rows)}.", measure.fastest(rows)]
    if stacks := {row.reading.recorded for row in rows if row.reading.recorded}:
        parts.append(f"*Not compiled just now: recorded with {' and '.join(sorted(stacks))}.")
    parts.append(not_compiled(rows))
    if mixes_devices(rows):
        parts.append(TWO_DEVICES)
    if any(row.reading.times and not chip_of(row.reading.device) for row in rows):
        parts.append("We know neither the traffic nor the peak speed on this device.")
    if any(row.reading.device_peak for row in rows):
        parts.append(PEAK)
    for row in rows:
        if row.reading.failure and not row.reading.is_priced:
            parts.append(f"Why is a version not priced? {row.reading.failure.message}")
    parts.append(shared := shared_caveat(rows))
    for sentence, versions in _caveats(rows).items():
        parts.append("" if sentence in shared else f"On {', '.join(versions)}: {sentence}")
    return " ".join(dict.fromkeys(filter(None, parts)))


def listing(operations: Iterable[Operation], smallest: int = 4096) -> Table:
    """A compiled program's steps, less its background copies and arrays under `smallest` bytes."""

    def places(buffers: Sequence[Buffer]) -> str:
        large = [b for b in buffers if b.size >= smallest]
        return ", ".join(f"{b} in {'HBM' if b.in_hbm else 'VMEM'}" for b in large)

    def work(step: Operation) -> str:
        inside = [_PLAIN_NAMES.get(name, name) for name in step.fused if name not in _MINOR]
        return ", ".join(dict.fromkeys(inside)) or step.opcode

    rows = [
        [work(step), step.repeats or "varies", places(step.reads), places(step.writes)]
        for step in operations
        if places(step.writes) and not step.opcode.endswith(("-start", "-done"))
    ]
    return Table(["one step does", "runs", "reads", "writes"], rows, "From the HLO (compiled).")


def steps_of(fn: Callable[..., Any], *args: Any, smallest: int = 4096, **options: Any) -> Table:
    """The `listing` of `measure.operations`, or no rows and the reason why there are none."""
    try:
        return listing(measure.operations(fn, *args, **options), smallest)
    except measure.estimating.NotCompiledError as error:
        return Table([], [], str(error))
