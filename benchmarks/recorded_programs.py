"""Every program in the record, as something that can be priced again.

The record holds answers and no programs, so this runs all that asks for them. That takes about
ten minutes, once: they are kept in build/programs, which is safe to delete.
"""

import pickle
import shutil
from collections.abc import Iterator
from pathlib import Path

import cloudpickle
import nbformat

from flashlib.measure import estimating
from flashlib.measure.compiler import recorded
from flashlib.measure.compiler.report import Report
from flashlib.measure.request import Request
from tools import record

FOLDER = record.ROOT / "build" / "programs"
_COMPARISON = "from tools import record\nrecord.run_comparison()"


def keep_requests_in(folder: str) -> None:
    """Call this in a notebook's kernel."""

    def keep(request: Request, in_detail: bool, answer: recorded.Lookup) -> None:
        (Path(folder) / str(answer.program)).write_bytes(cloudpickle.dumps(request))

    estimating.listeners.append(keep)


def _collect() -> None:
    record.require_the_reference_stack()
    unfinished = FOLDER.with_suffix(".partial")
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir(parents=True)
    first = nbformat.v4.new_code_cell(
        f"import sys; sys.path.append({str(record.ROOT)!r})\n"
        "from benchmarks.recorded_programs import keep_requests_in\n"
        f"keep_requests_in({str(unfinished)!r})"
    )
    askers = {record.name_of(path): nbformat.read(path, 4) for path in record.notebooks()}
    askers = {name: notebook for name, notebook in askers.items() if name in recorded.index()}
    askers["comparison"] = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(_COMPARISON)])
    for name, notebook in askers.items():
        print(f"collecting the programs of {name}", flush=True)
        notebook.cells.insert(0, first)
        record.run_notebook(name, notebook)
    unfinished.rename(FOLDER)


def recorded_programs() -> Iterator[tuple[str, Request, Report]]:
    """Each with a few words on what it is, and the compiler's answer."""
    if not FOLDER.exists():
        _collect()
    for key, row in recorded.table().items():
        if (path := FOLDER / key).exists():
            yield row["about"], pickle.loads(path.read_bytes()), Report.from_json(row["report"])
