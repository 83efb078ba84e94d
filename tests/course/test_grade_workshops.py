"""A workshop's lessons earn nothing, and hide nothing that the learner wrote."""

import contextlib
import copy
import io
import re

import nbformat
import pytest

from flashlib.checks import catalogue
from flashlib.cli.main import main
from flashlib.course.grade.lesson_code import learners_work
from flashlib.course.grade.submission import SavedCell, read_cells
from tests.course.grading import ROOT, SOURCE, attempted, calling, check, grade, right

HEADINGS = {"headless": r"# Exercises ", "untitled": r"# \d\d\. ", "bare": ""}


def without(cells, heading):
    kept = [c for c in cells if c.cell_type == "code" or not re.match(heading, c.source)]
    return [nbformat.from_dict({**cell, "metadata": {}}) for cell in kept]


def index(cells, start):
    return next(n for n, cell in enumerate(cells) if cell.source.startswith(start))


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workshop")
    assert main(["export", str(folder), "--workshop", "01-07", "--no-solutions"]) == 0
    cells = nbformat.read(folder / "workshop_01-07.ipynb", 4).cells
    copies = {name: without(cells, heading) for name, heading in HEADINGS.items()}

    typed = copy.deepcopy(cells)
    typed[index(typed, "def naive_attention(")].source = SOURCE["naive_attention"]
    edited = typed[index(typed, "def chunked_attention(")]
    edited.source = edited.source.replace("    blank =", "    print(len(q))\n    blank =")
    for source in (
        check("visible_tiles"),
        SOURCE["visible_tiles"],
        # check_divides comes from the lesson's cells.
        "def largest_chunk(*args):\n    check_divides('a', 1, 1)\n    return helper(*args)",
        right("largest_chunk", "helper"),
        # Lesson 05 has a function of this name too.
        calling("kernel_traffic", "strip_attention"),
        right("kernel_traffic", "strip_attention"),
    ):
        typed.insert(index(typed, "# 04. ") + 3, nbformat.v4.new_code_cell(source))
    copies["typed"] = typed
    copies["typed_bare"] = without(typed, "")

    wrapped = copies["wrapped"] = without(cells, HEADINGS["headless"])
    stub = wrapped[index(wrapped, "def tiled_attention(q")]
    stub.source = calling("tiled_attention", "(lambda *args: tiled_forward(*args)[0])")

    (work := folder / "work").mkdir()
    for name, kept in copies.items():
        nbformat.write(nbformat.v4.new_notebook(cells=kept), work / f"{name}.ipynb")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        rows = grade(folder, work)
    return {name[:-6]: attempted(row) for name, row in rows.items()}, printed.getvalue()


@pytest.mark.parametrize("name", HEADINGS)
def test_the_lessons_earn_nothing_whatever_was_deleted(name, marked):
    assert marked[0][name] == {}


@pytest.mark.parametrize("name", ["typed", "typed_bare"])
def test_an_answer_among_a_lessons_cells_is_marked(name, marked):
    mine = ["naive_attention", "largest_chunk", "visible_tiles", "kernel_traffic"]
    assert marked[0][name] == dict.fromkeys(mine, "passed")


def test_a_lessons_function_with_small_changes_is_named(marked):
    assert len(re.findall("note: chunked_attention in code cell .* lesson's own", marked[1])) == 2
    assert marked[1].count("note:") == 2


def test_a_call_of_the_lessons_finished_function_is_no_answer(marked):
    assert marked[0]["wrapped"]["tiled_attention"].startswith("failed")
    assert "tiled_" in marked[0]["wrapped"]["tiled_attention"]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.name[:2])
def test_a_lesson_is_known_by_its_code_alone_and_none_of_it_is_run(path):
    code = [cell._replace(tags=[]) for cell in read_cells(path) if cell.is_code]
    cells, remarks = learners_work(code[1:])
    assert not remarks
    assert [s.place for cell in cells for s in cell.statements if not s.is_import] == []


def test_no_solution_is_taken_for_a_lessons_code():
    title = SavedCell(False, "# 01. A lesson", [])
    cells, _ = learners_work([title, *(SavedCell(True, code, []) for code in SOURCE.values())])
    kept = {name for c in cells for s in c.statements if not s.is_import for name in s.binds}
    assert kept >= catalogue.exercises().keys()
