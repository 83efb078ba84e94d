"""Run lessons and solutions, store their outputs in one normal form, and record what they price.

    python -m tools.lessons [NOTEBOOK...]     # by default, all of them

If any of them fails, or asks for a program that has no figures, no file is changed.
"""

import sys
import time
from pathlib import Path
from typing import Any

import nbformat

from flashlib.classroom.widgets import WIDGET
from flashlib.course.export import first_cell
from tools import modules, record

ROOT = Path(__file__).parents[1]
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def normalise(notebook: Any) -> None:
    """Drop what belongs to one run: timings, progress bars, and widgets (their pictures stay)."""
    notebook.metadata = nbformat.from_dict(METADATA)
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
        cell.metadata = nbformat.from_dict(
            {k: v for k, v in cell.metadata.items() if k == "tags" and v}
        )
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not _is_transient(output)]
            for output in cell.outputs:
                if "image/png" in output.get("data", {}):
                    output.data.pop("text/html", None)  # a widget's still has the picture twice


def renew_first_cell(notebook: Any) -> None:
    """Every notebook has the same one, under its title."""
    title, *rest = (c for c in notebook.cells if first_cell.TAG not in c.metadata.get("tags", []))
    tags = [first_cell.TAG, "nbval-ignore-output"]
    source = first_cell.suited(first_cell.INSTALLED, notebook)
    setup = nbformat.v4.new_code_cell(source, metadata={"tags": tags})
    notebook.cells = [title, setup, *rest]


def _is_transient(output: Any) -> bool:
    """A widget, or the empty place of a progress bar."""
    return "data" in output and (WIDGET in output.data or not output.data)


def renew(paths: list[Path]) -> None:
    notebooks, asked = {}, {}
    for path in paths:
        start, name = time.monotonic(), record.name_of(path)
        notebooks[path] = nbformat.read(path, as_version=4)
        renew_first_cell(notebooks[path])
        asked[name] = record.run_notebook(name, notebooks[path])
        print(f"{name}: {time.monotonic() - start:.0f} s", flush=True)
    record.store(asked)
    for path, notebook in notebooks.items():
        normalise(notebook)
        nbformat.write(notebook, path)


def main() -> None:
    record.require_the_reference_stack()
    before = {module: module.read_bytes() for module in modules.taught()}
    modules.main()  # first, since each lesson imports the earlier ones' modules
    try:
        renew([*map(Path, sys.argv[1:])] or record.notebooks())
    except BaseException:
        for module, content in before.items():
            module.write_bytes(content)
        raise


if __name__ == "__main__":
    main()
