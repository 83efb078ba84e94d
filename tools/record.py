"""Bring the record up to date with the code: renew its index, and add any newly compiled program.

    python -m tools.record [--fresh] [NAME...]

A NAME is a notebook's path, "comparison" or "released"; by default, all of them.
This needs no compiler unless a program is new. No row is ever changed or removed. If a program
has no row and cannot be compiled, nothing is written, unless it calls `flashlib.attention`.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import nbclient
import nbformat

from flashlib import measure
from flashlib.classroom import claims
from flashlib.measure.comparison import comparing
from flashlib.measure.compiler import recorded

ROOT = Path(__file__).parents[1]
Entries = list[dict[str, Any]]  # as `recorded.log` writes them


def price_the_comparison(fresh: bool = False) -> None:
    for chip in measure.CHIPS:
        measure.compare(comparing.sweep(), chip=chip, fresh=fresh, use_device=False)


SCRIPTS: dict[str, Callable[..., None]] = {
    "comparison": price_the_comparison,
}


def notebooks() -> list[Path]:
    """Those that are stored with their outputs."""
    return [p for name in ("notebooks", "solutions") for p in sorted(ROOT.glob(f"{name}/*.ipynb"))]


def name_of(notebook: Path) -> str:
    return f"{notebook.resolve().parent.name}/{notebook.name}"


def insist_on_the_reference_stack() -> None:
    if not recorded.can_key_programs():
        raise SystemExit(
            f"The record is keyed on what jax {recorded.KEYED_WITH_JAX} lowers. "
            "Use the .venv that make builds with Python 3.12 or newer."
        )


def read_log(path: Path) -> Entries:
    """What was asked for, less any program that has no row and needs none."""
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return [e for e in map(json.loads, lines) if not e["needs_no_row"] or "report" in e]


def run_script(name: str, fresh: bool = False) -> Entries:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log"
        with mock.patch.dict(os.environ, {recorded.LOG_VARIABLE: str(log)}):
            SCRIPTS[name](fresh)
        return read_log(log)


def run_notebook(name: str, notebook: Any) -> Entries:
    """Fill in its outputs, and return what it asked for."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log"
        client = nbclient.NotebookClient(
            notebook, timeout=None, coalesce_streams=True, resources={"metadata": {"path": folder}}
        )
        variables = {recorded.LOG_VARIABLE: str(log), "JAX_PLATFORMS": "cpu", **claims.STRICT}
        try:
            client.execute(env=os.environ | variables)
        finally:  # a missing figure is the likeliest reason for a cell to fail, so it comes first
            _refuse_gaps(name, read_log(log))
        return read_log(log)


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
    insist_on_the_reference_stack()
    known = [*SCRIPTS, *map(name_of, notebooks())]
    if unknown := set(options.names) - set(known):
        parser.error(f"there is no {min(unknown)}; pass any of {', '.join(known)}")
    asked = {}
    for name in options.names or known:
        if name in SCRIPTS:
            asked[name] = run_script(name, options.fresh)
        else:
            asked[name] = run_notebook(name, nbformat.read(ROOT / name, as_version=4))
        print(f"{name}: {len(_indexed(asked[name]))} programs", flush=True)
    store(asked)


if __name__ == "__main__":
    main()
