"""The conventions by which the site, the slides and the handouts find a lesson's parts."""

import itertools
import re

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from flashlib.course import outline
from flashlib.course.grade.statements import parse_cell
from tools.lessons import ROOT

every_lesson = pytest.mark.parametrize(
    "path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name[:2]
)


def cells_of(path):
    return [cell for section in outline.sections(nbformat.read(path, 4)) for cell in section.cells]


def test_a_cell_is_cut_at_each_heading_but_not_at_a_comment():
    first = new_markdown_cell("# Title\n\nWords.\n\n## A\n\n```python\n# no heading\n```\n\n### B")
    found = outline.sections(new_notebook(cells=[first, new_code_cell("# nor this")]))
    assert [(s.level, s.title, len(s.cells)) for s in found] == [
        (1, "Title", 1),
        (2, "A", 1),
        (3, "B", 2),
    ]


@every_lesson
def test_a_prediction_ends_its_cell_and_code_follows(path):
    cells = cells_of(path)
    for cell, following in itertools.pairwise(cells):
        if outline.is_prose(cell) and outline.PREDICT in cell.source:
            assert cell.source.count(outline.PREDICT) == 1, cell.source
            assert outline.prediction(cell) and not outline.is_prose(following), cell.source
            assert not outline.is_boxed(cell)


@every_lesson
def test_each_claim_is_in_a_box_with_its_verdict_and_nothing_else_looks_like_one(path):
    for section in outline.sections(nbformat.read(path, 4)):
        boxed = [outline.is_boxed(cell) for cell in section.cells]
        assert boxed == sorted(boxed), f"a box must end its section: {section.title}"
        if any(boxed):
            assert section.cells[boxed.index(True)].source.startswith(outline.OPENS_A_BOX)
        for cell in filter(outline.is_prose, section.cells):
            quoted = {line.startswith(">") for line in cell.source.splitlines() if line}
            assert quoted == {outline.is_boxed(cell)}, cell.source
            if cell.source.startswith(outline.OPENS_A_BOX):
                assert re.search(r"^> \*\*Verdict: .+?\*\*", cell.source, re.M), cell.source


@every_lesson
def test_a_box_can_be_skipped(path):
    """No cell may use a name whose latest value comes from a box that it is not in."""
    box, setter = 0, {}
    for cell in cells_of(path):
        box += cell.source.startswith(outline.OPENS_A_BOX)
        here = box if outline.is_boxed(cell) else None
        for statement in [] if outline.is_prose(cell) else parse_cell(cell.source, ""):
            needed = statement.reads - statement.binds
            assert not {name for name in needed if setter.get(name) not in (None, here)}, (
                cell.source
            )
            setter |= dict.fromkeys(statement.binds, here)
