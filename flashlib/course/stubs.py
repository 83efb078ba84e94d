"""Takes the answers out of a solved notebook.

A code cell tagged "answer" holds one function, and becomes a stub. If a cell tagged "starter" comes
just before it, the learner gets that instead. A cell tagged "explanation" goes.
"""

from __future__ import annotations

import ast
import copy

from nbformat import NotebookNode

from flashlib.course.export import first_cell

UNWRITTEN = "    raise NotImplementedError"
UNREAD = "    raise NotImplementedError  # delete this line when you start"


def split_function(source: str) -> tuple[list[str], list[str]]:
    """A cell's lines up to the end of its function's docstring, and the rest."""
    (function,) = ast.parse(source).body
    if not isinstance(function, ast.FunctionDef) or not ast.get_docstring(function):
        raise ValueError(f"an answer or a starter must be one function with a docstring:\n{source}")
    lines, end = source.splitlines(), function.body[0].end_lineno
    return lines[:end], lines[end:]


def unsolved(solution: NotebookNode) -> NotebookNode:
    notebook, cells, has_starter = copy.deepcopy(solution), [], False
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
    return notebook
