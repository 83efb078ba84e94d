"""`flashlib compare`: lesson 08's tables in a terminal."""

from collections.abc import Sequence
from pathlib import Path

from flashlib import measure
from flashlib.classroom.results import files, pooling
from flashlib.classroom.tables import comparison_table, terminal
from flashlib.measure.chips import find_chip
from flashlib.measure.comparison import sweep
from flashlib.measure.estimating import Source

KEY = """\
compiled: stated by the compiler. estimated: by a model, and not run on a chip. ≥: a lower bound.
of peak: the arithmetic that attention needs, over what the chip could do in that time."""
TRACE_KEY = """\
from the trace: estimated from the program's operations, with no compiler. The two sources err in
different ways, so if one kernel's time has to come from the trace, every kernel's does."""


def print_comparison(
    chip: str, lengths: Sequence[int] | None, fresh: bool, path: Path | None, using: Source = None
) -> None:
    find_chip(chip)
    workloads = sweep(sorted(set(lengths or measure.LENGTHS)))
    console = terminal()
    # In one call, so that the times at all lengths have one source.
    rows = measure.compare(workloads, chip=chip, fresh=fresh, using=using)
    for workload in workloads:
        console.print(comparison_table([row for row in rows if row.workload == workload]), "")
    for gradients, name in ((False, "Forward"), (True, "With gradients")):
        # On a GPU, naive attention is measured but the kernel is a TPU's, and they cannot race.
        one_pass = [row for row in rows if row.workload.gradients == gradients]
        if len({row.reading.device for row in one_pass}) == 1:
            console.print(f"{name}, {_race(one_pass)}")
    console.print(KEY)
    if any(row.reading.is_traced for row in rows):
        console.print(TRACE_KEY)
    results = files.gather(rows)
    if results.values:
        pooling.print_findings(rows, {"this run": results})
    if path:
        print(f"Saved in {files.write(results, path)}.")


def _race(rows: Sequence[measure.Row]) -> str:
    racers = [row for row in rows if row.version in ("pallas", "naive")]
    unknown = sorted({row.workload.length for row in racers if not row.reading.is_priced})
    if len(unknown) == len({row.workload.length for row in racers}):
        return "pallas and naive were not both priced at any of these lengths."
    length = measure.crossover(rows)
    verdict = f"from N = {length:,}" if length else "at none of these lengths for certain"
    caveat = (
        f" Not priced, and so left out: {', '.join(f'N = {n:,}' for n in unknown)}."
        if unknown
        else ""
    )
    return f"by the times above, pallas beats naive {verdict}.{caveat}"
