"""A notebook as a page of MyST, with its claims in boxes and its answers in folds."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from nbformat import NotebookNode

from flashlib.course import outline
from flashlib.course.export import first_cell
from tools.site.myst import fenced, joined, raw
from tools.site.outputs import Outputs

ANSWER = '<details class="fold answer"><summary>Show what happens</summary>'
EVIDENCE = '<details class="fold evidence"><summary>Show the evidence</summary>'
_NEXT_LESSON = re.compile(r"\s*^Next: \[[^\]]*\]\([^)]*\)\.?$", re.M)  # the page's foot has it
_MAY_SKIP = re.compile(r"\s*^\*The evidence follows\..*\*$", re.M)


class Block(NamedTuple):
    text: str
    is_question: bool = False


def page(notebook: NotebookNode, outputs: Outputs) -> str:
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for number, cell in enumerate(code):
        cell.metadata["number"] = number  # by which its frames are found
    parts: list[str] = []
    for section in outline.sections(notebook):
        for cells in _runs(section.cells):
            blocks = [block for cell in cells for block in _blocks(cell, outputs)]
            parts += _box(blocks) if outline.is_boxed(cells[0]) else _main_line(blocks)
    return joined(parts)


def _runs(cells: list[NotebookNode]) -> list[list[NotebookNode]]:
    """Each box, and each stretch of the main line."""
    runs = [[cells[0]]]
    for cell in cells[1:]:
        opens_a_box = outline.is_boxed(cell) and cell.source.startswith(outline.OPENS_A_BOX)
        if opens_a_box or outline.is_boxed(cell) != outline.is_boxed(runs[-1][-1]):
            runs.append([])
        runs[-1].append(cell)
    return runs


def _blocks(cell: NotebookNode, outputs: Outputs) -> Iterator[Block]:
    if outline.is_prose(cell):
        text = _NEXT_LESSON.sub("", cell.source)
        if outline.is_boxed(cell):
            yield Block(_MAY_SKIP.sub("", re.sub(r"^> ?", "", text, flags=re.M)))
        elif question := outline.prediction(cell):
            if before := text.removesuffix(question).strip():
                yield Block(before)
            panel = joined([raw('<div class="predict">'), question, raw("</div>")])
            yield Block(panel, is_question=True)
        else:
            yield Block(text)
    elif cell.cell_type == "code" and first_cell.TAG not in outline.tags(cell):
        code = fenced(cell.source, "python")
        if "starter" in outline.tags(cell):  # or it would pass for the answer that follows it
            code = joined(["The code that you were given:", code, "The answer:"])
        yield Block(code)
        if cell.outputs:
            yield Block(raw(outputs.of(cell, cell.metadata["number"])))


def _box(blocks: list[Block]) -> list[str]:
    claim, *evidence = (block.text for block in blocks)
    fold = [raw(EVIDENCE), *evidence, raw("</details>")] if evidence else []
    return [raw('<div class="claim-box" role="note">'), claim, *fold, raw("</div>")]


def _main_line(blocks: list[Block]) -> Iterator[str]:
    """A fold runs from one question to the next. It hides the code too, whose titles tell all."""
    is_folded = False
    for block in blocks:
        if block.is_question and is_folded:
            yield raw("</details>")
        yield block.text
        if block.is_question:
            yield raw(ANSWER)
            is_folded = True
    if is_folded:
        yield raw("</details>")
