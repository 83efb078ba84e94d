"""Joins lessons and their exercises into one notebook, so that a class sets up once."""

import textwrap
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

import nbformat
from nbformat import NotebookNode

from flashlib.course import contents
from flashlib.course.export import first_cell

OPENING = """\
# FlashAttention on TPUs: a workshop

This notebook holds the lessons below, each with its exercises. Run the set-up cell once. After a \
restart, run it again and carry on from the top of any lesson or set of exercises.

"""
OPENING_OF_SOLUTIONS = "# FlashAttention on TPUs: the workshop's solutions\n\n"


def lesson_range(text: str) -> list[str]:
    """The numbers of the lessons in a range such as 01-07."""
    names = [name for name in contents.notebooks() if not name.startswith(contents.EXTRAS)]
    known = sorted({PurePosixPath(name).name[:2] for name in names})
    if not (numbers := contents.lesson_range(text, known)):
        raise ValueError(
            f"--workshop is {text!r}; pass the first and the last lesson, such as 01-07, "
            f"from {known[0]} to {known[-1]}"
        )
    return numbers


def parts(numbers: list[str], notebooks: Mapping[str, NotebookNode], *folders: str) -> list[str]:
    """The names of these lessons' notebooks, in the order in which a class meets them."""
    return [
        name
        for number in numbers
        for folder in folders
        for name in notebooks
        if name.startswith(f"{folder}/{number}_")
    ]


def joined(by_name: Mapping[str, NotebookNode]) -> NotebookNode:
    notebooks, is_solutions = list(by_name.values()), next(iter(by_name)).startswith("solutions/")
    titles = [notebook.cells[0].source.splitlines()[0].lstrip("# ") for notebook in notebooks]
    opening = OPENING_OF_SOLUTIONS if is_solutions else OPENING
    opening += "\n".join(f"- {title.replace('. ', ': ', 1)}" for title in titles)
    cells = [cell for notebook in notebooks for cell in notebook.cells]
    setups = [cell for cell in cells if first_cell.TAG in cell.metadata.get("tags", [])]
    if not is_solutions:
        keep_going_past_checks(cells)
    body = [cell for cell in cells if cell not in setups]
    whole = nbformat.v4.new_notebook(metadata=notebooks[0].metadata)
    whole.cells = [nbformat.v4.new_markdown_cell(opening), setups[0], *body]
    return whole


def keep_going_past_checks(cells: Iterable[NotebookNode]) -> None:
    """So that an exercise left undone does not stop "Run all" short of the next lesson."""
    for cell in cells:
        if cell.cell_type == "code" and "flashlib.check(" in cell.source:
            cell.source = f"with flashlib.keep_going():\n{textwrap.indent(cell.source, '    ')}"
