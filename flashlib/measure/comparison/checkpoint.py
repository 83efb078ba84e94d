"""A results file that is written again after every row, so that an ending runtime loses none."""

import dataclasses
import itertools
import json
import os
from collections.abc import Sequence
from pathlib import Path

from flashlib.host.writing import write_whole
from flashlib.measure.comparison import results_file
from flashlib.measure.comparison.comparing import Row
from flashlib.measure.comparison.results_file import Results


@dataclasses.dataclass
class GrowingFile:
    path: Path
    results: Results
    is_ours: bool = False  # whether we made what is at `path`, or are going on from it
    trouble: str = ""  # why the last write failed

    def add(self, rows: Sequence[Row]) -> None:
        """Each takes the place of any row for the same version and workload."""
        merged = {(row.version, row.workload): row for row in (*self.results.rows, *rows)}
        self.keep(dataclasses.replace(self.results, rows=list(merged.values())))

    def keep(self, results: Results) -> None:
        """A full disk, or a Drive that has gone, must not stop the measuring."""
        self.results = results
        try:
            if self.is_ours:
                content = json.dumps(dataclasses.asdict(results), indent=1).encode()
                write_whole(self.path, content, replace=True)
            else:
                self.path, self.is_ours = results_file.write_results(results, self.path), True
            self.trouble = ""
        except OSError as error:
            if not self.trouble:
                print(f"{self.path} cannot be written ({error.strerror}); measuring goes on.")
            self.trouble = error.strerror or repr(error)


def begun(path: Path, device_kind: str) -> GrowingFile:
    """Nothing is written until there is a row. If the name is taken by then, it gets a number."""
    return GrowingFile(
        path, Results(results_file.FORMAT, device_kind, results_file.versions_here(), [], [])
    )


def resumed(path: Path, device_kind: str) -> GrowingFile:
    """The first of `path` and its numbered successors that this device and stack wrote, if any."""
    numbered = (path.with_stem(f"{path.stem}-{n}") for n in itertools.count(2))
    for name in itertools.chain([path], numbered):
        new = begun(name, device_kind)
        if not os.path.lexists(name):
            break
        try:
            return GrowingFile(name, _earlier(name, new.results), is_ours=True)
        except ValueError as error:
            print(f"{name} is left as it is, since {error}.")
    return new


def _earlier(path: Path, here: Results) -> Results:
    try:
        found = results_file.load_results(path)
    except (ValueError, OSError) as error:
        raise ValueError("it holds no results that can be read") from error
    if found.chip != here.chip:
        raise ValueError(f"its results are for {found.chip}")
    if (found.format, found.versions) != (here.format, here.versions):
        raise ValueError("its results are from other versions of JAX, Python or the course")
    return found
