"""The solutions' code, for tests and benchmarks to run or to spoil."""

import functools
import linecache
from pathlib import Path
from typing import Any

import nbformat

from tools.modules import definitions

SOLUTIONS = Path(__file__).parents[1] / "solutions"


@functools.cache
def cells(tag: str) -> dict[str, tuple[str, str]]:
    """By exercise: its notebook's imports, and the source of its cell with this tag."""
    found = {}
    for path in sorted(SOLUTIONS.glob("*.ipynb")):
        _setup, imports, *code = [
            cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"
        ]
        for cell in code:
            if tag in cell.metadata.get("tags", []):
                (name,) = definitions(cell.source)
                found[name] = (imports.source, cell.source)
    return found


def define(name: str, source: str) -> Any:
    """Run `source` as a cell of the exercise's notebook, and return its function."""
    namespace, filename = {"__name__": "__main__"}, f"<cell {hash(source)}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    exec(cells("answer")[name][0], namespace)
    exec(compile(source, filename, "exec"), namespace)
    return namespace[name]


def edited(name: str, *changes: str) -> Any:
    """The solution, with each (old, new) pair of texts replaced."""
    source = cells("answer")[name][1]
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in source, f"{old!r} is not in {name}"
        source = source.replace(old, new)
    return define(name, source)
