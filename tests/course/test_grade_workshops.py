"""A workshop's lessons earn nothing, and hide nothing that the learner wrote."""

import ast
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


def is_import(statement):
    return isinstance(statement.node, ast.Import | ast.ImportFrom)


def index(cells, start):
    return next(n for n, cell in enumerate(cells) if cell.source.startswith(start))


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    assert main(["export", str(folder), "--workshop", "01-07", "--no-solutions"]) == 0
    return nbformat.read(folder / "workshop_01-07.ipynb", 4).cells


def answers_and_checks(cells):
    saved = [SavedCell(c.cell_type == "code", c.source, c.metadata.get("tags", [])) for c in cells]
    work = learners_work(saved, (remarks := []).append)
    statements = [statement for cell in work for statement in cell.statements]
    kept = [s for s in statements if s.checks or s.binds & catalogue.exercises().keys()]
    return [(s.cell, ast.dump(s.node)) for s in kept if not is_import(s)], remarks


@pytest.fixture(scope="module")
def typed(cells):
    """With answers among the lessons' cells, and a lesson's function a little changed."""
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
    # The first uses a name that later cells rebind. The last only calls the lesson's function.
    for name, source in {
        "add_tile": SOURCE["add_tile"],
        "tiled_attention": calling("tiled_attention", "(lambda *args: tiled_forward(*args)[0])"),
    }.items():
        [c for c in typed if c.source.startswith(f"def {name}(")][-1].source = source
    return typed


@pytest.mark.parametrize("heading", HEADINGS)
def test_the_same_answers_are_marked_whatever_headings_were_deleted(heading, typed):
    assert answers_and_checks(without(typed, HEADINGS[heading])) == answers_and_checks(typed)


@pytest.mark.slow
def test_the_learners_answers_are_marked_and_the_lessons_earn_nothing(typed, tmp_path):
    kept = without(typed, HEADINGS["bare"])
    nbformat.write(nbformat.v4.new_notebook(cells=kept), tmp_path / "a.ipynb")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        marks = attempted(grade(tmp_path, tmp_path / "a.ipynb")["a.ipynb"])
    assert re.match("failed.*tiled_", marks.pop("tiled_attention"))
    mine = ["naive_attention", "largest_chunk", "add_tile", "visible_tiles", "kernel_traffic"]
    assert marks == dict.fromkeys(mine, "passed")
    (note,) = re.findall("note: .*", printed.getvalue())
    assert re.match("note: chunked_attention in code cell .* lesson's own", note)


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.name[:2])
def test_a_lesson_is_known_by_its_code_alone_and_none_of_it_is_run(path):
    code = [cell._replace(tags=[]) for cell in read_cells(path) if cell.is_code]
    cells = learners_work(code[1:], pytest.fail)
    assert [s.cell for cell in cells for s in cell.statements if not is_import(s)] == []


def test_no_solution_is_taken_for_a_lessons_code():
    title = SavedCell(False, "# 01. A lesson", [])
    answers = [SavedCell(True, code, []) for code in SOURCE.values()]
    cells = learners_work([title, *answers], pytest.fail)
    kept = {name for c in cells for s in c.statements if not is_import(s) for name in s.binds}
    assert kept >= catalogue.exercises().keys()
