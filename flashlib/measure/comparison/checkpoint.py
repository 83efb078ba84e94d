"""A results file that is written again after every row, so that an ending runtime loses none."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from flashlib.host.writing import write_whole
from flashlib.measure.comparison import results_file
from flashlib.measure.comparison.comparing import Row
from flashlib.measure.comparison.results_file import Results


class Checkpoint:
    """Nothing is written until there is a row. If the name is taken by then, it gets a number."""

    def __init__(self, path: Path, device_kind: str) -> None:
        self.path = path
        self.results = Results(
            results_file.FORMAT, device_kind, results_file.versions_here(), [], []
        )
        self.is_ours = False  # whether we made what is at `path`, or are going on from it
        self.error = ""  # why the last write failed

    def resume(self) -> None:
        """Go on from `path`, or the first numbered name after it, that this device and stack wrote.

        If there is none, take the first name that is free.
        """
        for path in results_file.numbered_names(self.path):
            self.path = path
            if not os.path.lexists(path):
                return
            try:
                self.results, self.is_ours = self._load(), True
                return
            except ValueError as error:
                print(f"{path} is left as it is, since {error}.")

    def add(self, rows: Sequence[Row]) -> None:
        """Each takes the place of any row for the same version and workload."""
        merged = {(row.version, row.workload): row for row in (*self.results.rows, *rows)}
        self.save(dataclasses.replace(self.results, rows=list(merged.values())))

    def save(self, results: Results) -> None:
        """A full disk, or a Drive that has gone, must not stop the measuring."""
        self.results = results
        try:
            if self.is_ours:
                write_whole(self.path, results.to_json(), replace=True)
            else:
                self.path, self.is_ours = results_file.write_results(results, self.path), True
            self.error = ""
        except OSError as error:
            if not self.error:
                print(f"{self.path} cannot be written ({error.strerror}); measuring goes on.")
            self.error = error.strerror or repr(error)

    def _load(self) -> Results:
        try:
            found = results_file.load_results(self.path)
        except (ValueError, OSError) as error:
            raise ValueError("it holds no results that can be read") from error
        if found.chip != self.results.chip:
            raise ValueError(f"its results are for {found.chip}")
        if (found.format, found.versions) != (self.results.format, self.results.versions):
            raise ValueError("its results are from other versions of JAX, Python or the course")
        return found
