"""Measure the job of a much-quoted table for an A100, and save it as a results file.

python -m benchmarks.gpu.claims FILE
"""

import sys

from flashlib import measure
from flashlib.classroom import comparison_table, save_results
from flashlib.measure.comparison.versions import find_version

VERSIONS = ("flashlib", "tiled", "naive")  # the least memory first, or its peak would be hidden


def main(path: str) -> None:
    rows = []
    for length in (1024, 2048, 4096, 8192) if measure.accelerator() else (256,):
        for gradients in (False, True):
            job = measure.Workload(length, 12, 64, batch=2, dtype="float16", gradients=gradients)
            programs = {name: find_version(name).program(job) for name in VERSIONS}
            table = [
                measure.Row(n, job, measure.run(p, *job.arguments)) for n, p in programs.items()
            ]
            print(comparison_table(table), end="\n\n")
            rows += table
    print("Saved in", save_results(rows, path))


if __name__ == "__main__":
    main(*sys.argv[1:])
