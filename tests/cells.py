"""Runs chosen cells of a lesson in this process, for what is too slow to try on a whole one."""

import ast
from pathlib import Path

import nbformat

LESSONS = Path(__file__).parents[1] / "notebooks"
EXTRAS = sorted(LESSONS.glob("extras/*.ipynb"))
TAUGHT = [*sorted(LESSONS.glob("*.ipynb")), *EXTRAS]
WORKSHOPS = sorted(LESSONS.parent.glob("workshops/*.ipynb"))


def run_cells(lesson, /, *texts, **names):
    """Run the first code cell that holds each text, among `names`. Return all the names.

    `lesson` begins the notebook's path, as "04" and "extras/claims" do. As in a notebook, the value
    of a cell's last line is shown.
    """
    (path,) = LESSONS.glob(f"{lesson}*.ipynb")
    cells = [c.source for c in nbformat.read(path, as_version=4).cells if c.cell_type == "code"]
    for text in texts:
        *body, last = ast.parse(next(source for source in cells if text in source)).body
        exec(compile(ast.Module(body, []), path.name, "exec"), names)
        exec(compile(ast.Interactive([last]), path.name, "single"), names)
    return names
