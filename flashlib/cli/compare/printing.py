"""Prices every version, prints a table for each workload, and saves the rows if asked to."""

from collections.abc import Sequence
from pathlib import Path

from flashlib import measure
from flashlib.classroom.tables import comparison_table, terminal
from flashlib.cli.compare import report
from flashlib.measure.chips import find_chip
from flashlib.measure.comparison import checkpoint, results_file
from flashlib.measure.comparison.comparing import sweep
from flashlib.measure.comparison.on_device import measure_versions
from flashlib.measure.estimating import Source

MEASURED_KEY = "measured: the median of several calls on the attached device."
KEY = """\
compiled: stated by the compiler. estimated: by a model, and not run on a chip. ≥: a lower bound.
of peak: the arithmetic that attention needs, over what the chip could do in that time."""
TRACE_KEY = """\
from the trace: estimated from the program's operations, with no compiler. The two sources err in
different ways, so if one kernel's time has to come from the trace, all in its table do."""


def print_comparison(
    chip: str, lengths: Sequence[int] | None, fresh: bool, path: Path | None, using: Source = None
) -> None:
    find_chip(chip)
    workloads = sweep(sorted(set(lengths or measure.LENGTHS)))
    console, device = terminal(), measure.accelerator()
    file = checkpoint.Checkpoint(path, device.device_kind) if path and device else None
    try:
        if device:
            rows = []
            for workload in workloads:
                table = measure_versions(workload, file, chip=chip, fresh=fresh, using=using)
                console.print(comparison_table(table), "")
                rows += table
        else:
            # In one call, so that a pass's times at all lengths have one source.
            rows = measure.compare(workloads, chip=chip, fresh=fresh, using=using)
            for workload in workloads:
                console.print(comparison_table([r for r in rows if r.workload == workload]), "")
        _print_races_and_key(rows)
        results = results_file.gather(rows)
    except KeyboardInterrupt:
        if file and file.is_ours and not file.error:
            print(f"Interrupted. The {len(file.results.rows)} results so far are in {file.path}.")
        raise
    if results.values:
        report.print_findings(rows, {"this run": results})
    if file:
        file.save(results)
        if file.error:
            raise OSError(f"{file.path} cannot be written ({file.error}); name another --json")
        print(f"Saved in {file.path}.")
    elif path:
        print(f"Saved in {results_file.write_results(results, path)}.")


def _print_races_and_key(rows: Sequence[measure.Row]) -> None:
    console = terminal()
    for gradients, name in ((False, "Forward"), (True, "With gradients")):
        # On a GPU, naive attention is measured but the kernel is a TPU's, and they cannot race.
        one_pass = [row for row in rows if row.workload.gradients == gradients]
        if len({row.reading.device for row in one_pass}) == 1:
            console.print(f"{name}, {_race(one_pass)}")
    if any(row.reading.times for row in rows):
        console.print(MEASURED_KEY)
    console.print(KEY)
    if any(row.reading.is_traced for row in rows):
        console.print(TRACE_KEY)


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
