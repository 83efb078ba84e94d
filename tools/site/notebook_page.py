"""A notebook as a page of MyST, with the answer to each prediction in a fold."""

import ast
import re
from collections.abc import Iterator

from nbformat import NotebookNode

from flashlib.course.export import first_cell
from tools.site import outline
from tools.site.myst import fenced, joined, raw
from tools.site.outputs import Outputs

ANSWER = '<details class="fold answer"><summary>Show the answer</summary>'
IN_VIEW = "in-view"  # the tag of a prediction's code cell whose output the later text reads
_NEXT_LESSON = re.compile(r"\s*^Next: \[[^\]]*\]\([^)]*\)\.?$", re.M)  # the page's foot has it
_HOW_TO_RUN = re.compile(r"Run each cell with Shift\+Enter, and where (.*?) before you run")


def page(notebook: NotebookNode, outputs: Outputs) -> str:
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for number, cell in enumerate(code):
        cell.metadata["number"] = number  # by which its frames are found
    parts: list[str] = []
    cells = iter(notebook.cells)
    for cell in cells:
        if outline.is_prose(cell):
            text = cell.source.strip()
            while question := outline.prediction(text):  # one's explanation may lead to the next
                parts.append(_prose(text.removesuffix(question)))
                parts += [raw('<div class="predict">'), question, raw("</div>")]
                trial = next(cells)
                answer, _, text = next(cells).source.strip().partition("\n\n")
                parts += _answered(trial, answer, outputs)
            parts.append(_prose(text))
        elif cell.cell_type == "code" and first_cell.TAG not in outline.tags(cell):
            parts += [_code(cell), outputs.of(cell, cell.outputs)]
    return joined(parts)


def _prose(text: str) -> str:
    return _HOW_TO_RUN.sub(r"Where \1 before you read on", _NEXT_LESSON.sub("", text)).strip()


def _code(cell: NotebookNode) -> str:
    code = fenced(cell.source, "python")
    if "starter" in outline.tags(cell):  # or it would pass for the answer that follows it
        return joined(["The code that you were given:", code, "The answer:"])
    return code


def _answered(trial: NotebookNode, answer: str, outputs: Outputs) -> Iterator[str]:
    """The charts come last, as far from the question as they can be."""
    code, claims = _split_off_claims(trial.source)
    is_in_view = IN_VIEW in outline.tags(trial)
    shown = [output for output in trial.outputs if is_in_view or outline.is_picture(output)]
    yield fenced(code, "python")
    yield raw(ANSWER)
    yield outputs.of(trial, [output for output in trial.outputs if output not in shown])
    yield _prose(answer)
    yield fenced(claims, "python") if claims else ""
    yield raw("</details>")
    yield outputs.of(trial, shown)


def _split_off_claims(source: str) -> tuple[str, str]:
    """A `claim` has the answer in words."""
    lines = source.splitlines()
    claims: list[str] = []
    for statement in reversed(ast.parse(source).body):
        if re.search(r"^\s*claim\(", ast.unparse(statement), re.M):
            its_lines = slice(statement.lineno - 1, statement.end_lineno)
            claims[:0] = lines[its_lines]
            del lines[its_lines]
    return "\n".join(lines).strip(), "\n".join(claims)
