"""Make the exercise notebooks from the solutions.

In a solution, a code cell tagged "answer" holds one function, and becomes a stub. If a cell tagged
"starter" comes just before it, the learner gets that instead. A cell tagged "explanation" goes,
and the opening is replaced.
"""

import ast
import copy
from pathlib import Path
from typing import Any

import nbformat

from flashlib.course.export import first_cell
from tools.lessons import ROOT, normalise

UNWRITTEN = "    raise NotImplementedError"
UNREAD = "    raise NotImplementedError  # delete this line when you start"
OPENING = (
    "{title}\n\nThese follow [lesson {name:.2}](../notebooks/{name}). Write each answer in its "
    "cell, keep its name and its arguments, and run the check beneath it. A check that fails tells "
    'you what it thinks went wrong. If you are stuck, `flashlib.hint("name", 1)` gives a nudge, '
    "level 2 the approach, and level 3 nearly the code. The [solutions](../solutions/{name}) say "
    "why each answer is as it is."
)


def split_function(source: str) -> tuple[list[str], list[str]]:
    """A cell's lines up to the end of its function's docstring, and the rest."""
    (function,) = ast.parse(source).body
    if not isinstance(function, ast.FunctionDef) or not ast.get_docstring(function):
        raise ValueError(f"an answer or a starter must be one function with a docstring:\n{source}")
    lines, end = source.splitlines(), function.body[0].end_lineno
    return lines[:end], lines[end:]


def exercise_from(solution: Any, name: str) -> Any:
    notebook, cells, has_starter = copy.deepcopy(solution), [], False
    title = notebook.cells[0].source.splitlines()[0].replace("Solutions", "Exercises")
    notebook.cells[0].source = OPENING.format(title=title, name=name)
    for cell in notebook.cells:
        tags = cell.metadata.pop("tags", [])
        if "explanation" in tags or ("answer" in tags and has_starter):
            has_starter = False
            continue
        if "answer" in tags or "starter" in tags:
            head, body = split_function(cell.source)
            has_starter = "starter" in tags
            cell.source = "\n".join([*head, UNREAD, *body] if has_starter else [*head, UNWRITTEN])
        if first_cell.TAG in tags:
            cell.metadata["tags"] = tags
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
        cells.append(cell)
    notebook.cells = cells
    normalise(notebook)
    return notebook


def generated() -> dict[Path, Any]:
    solutions = sorted((ROOT / "solutions").glob("*.ipynb"))
    return {
        ROOT / "exercises" / p.name: exercise_from(nbformat.read(p, as_version=4), p.name)
        for p in solutions
    }


def main() -> None:
    for path, notebook in generated().items():
        nbformat.write(notebook, path)


if __name__ == "__main__":
    main()
