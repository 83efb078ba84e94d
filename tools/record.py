"""Bring the record up to date with the code: renew its index, and add any newly compiled program.

    python -m tools.record [--fresh] [NAME...]

A NAME is a notebook's path or "comparison"; by default, all of them.
This needs no compiler unless a program is new. No row is ever changed or removed. If a program
has no row and cannot be compiled, nothing is written, unless it calls `flashlib.attention`
or JAX's splash kernel.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nbclient
import nbformat

from flashlib import measure
from flashlib.course.contents import EXTRAS
from flashlib.measure.comparison.comparing import sweep
from flashlib.measure.compiler import recorded
from tools import recorder
from tools.recorder import Entries
from tools.sockets_plugin import use_socket_files

ROOT = Path(__file__).parents[1]


def notebooks() -> list[Path]:
    """Those that are stored with their outputs."""
    folders = ("notebooks", EXTRAS, "solutions", "workshops")
    return [path for name in folders for path in sorted(ROOT.glob(f"{name}/*.ipynb"))]


def name_of(notebook: Path) -> str:
    folder = notebook.resolve().parent
    return f"{EXTRAS if folder.match(EXTRAS) else folder.name}/{notebook.name}"


def require_the_reference_stack() -> None:
    if not recorded.can_key_programs():
        raise SystemExit(
            f"The record is keyed on what jax {recorded.KEYED_WITH_JAX} lowers. "
            "Use the .venv that make builds with Python 3.12 or newer."
        )


def run_comparison(fresh: bool = False) -> Entries:
    with recorder.Recorder() as entries:
        for chip in measure.COURSE_CHIPS:
            measure.compare(sweep(), chip=chip, fresh=fresh, use_device=False, using="compiler")
    return entries


def run_notebook(name: str, notebook: Any) -> Entries:
    """Fill in its outputs, and return what it asked for."""
    use_socket_files()
    with tempfile.TemporaryDirectory() as folder:
        client = nbclient.NotebookClient(
            notebook, timeout=None, coalesce_streams=True, resources={"metadata": {"path": folder}}
        )
        with client.setup_kernel(env=os.environ | {"JAX_PLATFORMS": "cpu"}):
            recorder.start_in(client.kc)
            try:
                client.execute(cleanup_kc=False)
            finally:  # a missing figure is the likeliest reason for a cell to fail
                _refuse_gaps(name, entries := recorder.stop_in(client.kc))
    return entries


def _refuse_gaps(name: str, entries: Entries) -> None:
    gaps = [
        f"not recorded, and not compiled: {entry['about']}"
        for entry in entries
        if not (entry["is_recorded"] or "report" in entry)
    ]
    gaps += [f"its source cannot be indexed: {e['about']}" for e in entries if not e["source"]]
    if gaps:
        raise SystemExit(
            "\n  ".join([f"Nothing was written, since {name} would lack figures:", *gaps])
            + "\nUndo the change to these programs, or record them on a machine that has libtpu."
        )


def store(asked: Mapping[str, Entries]) -> None:
    for name, entries in asked.items():
        _refuse_gaps(name, entries)
    rows = _new_rows(asked)
    index = recorded.index() | {name: _indexed(entries) for name, entries in asked.items()}
    with (recorded.FOLDER / recorded.TABLE).open("a", encoding="utf-8", newline="\n") as table:
        table.writelines(f"{json.dumps(row)}\n" for row in rows)
    content = {"format": recorded.FORMAT, "asked_by": {k: v for k, v in index.items() if v}}
    text = json.dumps(content, indent=0, sort_keys=True)
    (recorded.FOLDER / recorded.INDEX).write_text(f"{text}\n", encoding="utf-8", newline="\n")


def _indexed(entries: Entries) -> dict[str, str]:
    return {entry["source"]: entry["program"] for entry in entries}


def _new_rows(asked: Mapping[str, Entries]) -> Entries:
    """A row for each compiled report that says something new. It keeps any detail of the last."""
    latest, rows = dict(recorded.table()), []
    for name, entries in asked.items():
        for entry in (entry for entry in entries if "report" in entry):
            known = latest.get(entry["program"], {}).get("report", {})
            detail = {key: known[key] for key in ("operations", "activity") if key in known}
            if (report := detail | entry["report"]) != known:
                row = {key: entry[key] for key in ("program", "about", "stack")}
                rows.append(row | {"first_asked_by": name, "report": report})
                latest[entry["program"]] = rows[-1]
    return rows


def faults(name: str, entries: Entries) -> list[str]:
    """How what `name` has just asked for differs from what the record holds for it."""
    expected = recorded.index().get(name, {})
    found = [f"no recorded figure: {e['about']}" for e in entries if not e["is_recorded"]]
    found += [
        f"the index is out of date, so run `make record ONLY={name}`: {entry['about']}"
        for entry in entries
        if entry["is_recorded"] and expected.get(entry["source"]) != entry["program"]
    ]
    dropped = set(expected.values()) - {entry["program"] for entry in entries}
    return found + [
        f"no longer priced: {recorded.table()[key]['about']}" for key in sorted(dropped)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--fresh", action="store_true", help="compile the comparison again")
    options = parser.parse_args()
    require_the_reference_stack()
    known = ["comparison", *map(name_of, notebooks())]
    if unknown := set(options.names) - set(known):
        parser.error(f"there is no {min(unknown)}; pass any of {', '.join(known)}")
    asked = {}
    for name in options.names or known:
        if name == "comparison":
            asked[name] = run_comparison(options.fresh)
        else:
            asked[name] = run_notebook(name, nbformat.read(ROOT / name, as_version=4))
        print(f"{name}: {len(_indexed(asked[name]))} programs", flush=True)
    store(asked)


if __name__ == "__main__":
    main()
