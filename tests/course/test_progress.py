import contextlib
import io
import re
import shutil
import types

import pytest

import flashlib
from flashlib.checks import catalogue
from flashlib.cli.main import main
from tests.course.grading import ROOT, SOURCE, check, grade, notebook, write, wrong

ORDINARY = notebook(
    "def largest_chunk(*args):\n    raise NotImplementedError",
    f"{check('largest_chunk')}\nlargest_chunk()",
    f"{wrong('choose_blocks')}\n{check('choose_blocks')}",
    f"{wrong('visible_tiles')}\ntry:\n    {check('visible_tiles')}\nexcept Exception:\n    pass",
    f"{SOURCE['spill_length']}\n{check('spill_length')}\n1 / 0",
    f"{SOURCE['mxu_cycles']}\nif False:\n    {check('mxu_cycles')}",
)
FILES = {
    "ordinary [1].ipynb": ORDINARY.encode("utf-8-sig"),
    "neighbourly.ipynb": notebook(
        "from mine import step_bytes\nimport sys\nsys.path.append('..')\nimport above",
        "import os\nos.remove('notes.txt')\nopen('mine.py', 'w').close()",
        "os._exit(1)",
        check("step_bytes"),
    ),
    "cut.ipynb": "{",
    "mine.py": f"import math\n{SOURCE['step_bytes']}",
    "notes.txt": "mine",
    "../above.py": "",
}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    """With a side copy of exercises that were worked on."""
    write(folder := tmp_path_factory.mktemp("course [2026]") / "exercises", FILES)
    shutil.copy(ROOT / "exercises/08_measurements.ipynb", folder / "ordinary [1].new.ipynb")
    before = contents(folder.parent)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(["progress", str(folder.parent)]) == 1
    left = dict(re.findall(r"^\d\d (\w+): (.*)", printed.getvalue(), re.M))
    return types.SimpleNamespace(
        folder=folder, before=before, left=left, printed=printed.getvalue()
    )


def test_a_side_copy_adds_nothing_to_what_is_left(copy):
    assert copy.left["median_time"] == "not attempted" != copy.left["choose_blocks"]
    assert copy.printed.endswith(f"3 passed, {len(catalogue.exercises()) - 3} left\n")


def test_a_notebook_can_import_its_neighbours_and_cannot_harm_them(copy):
    assert "step_bytes" not in copy.left
    assert contents(copy.folder.parent) == copy.before


def test_grade_gives_the_same_verdicts_even_with_a_byte_order_mark(copy, tmp_path):
    (row,) = grade(tmp_path, copy.folder / "ordinary [1].ipynb").values()
    del row["step_bytes"]
    assert {name for name in row if row[name] == "passed"} == {"spill_length", "mxu_cycles"}
    for name, verdict in row.items():
        assert verdict.removeprefix("failed: ").startswith(copy.left.get(name, "passed"))


def test_what_is_left_has_the_first_line_of_its_diagnosis(copy):
    with pytest.raises(flashlib.CheckFailed) as failure:
        flashlib.check("visible_tiles", lambda *_: 7)
    assert f"visible_tiles: {copy.left['visible_tiles']}" == str(failure.value).partition("\n")[0]


def test_each_trouble_that_no_check_explains_is_named(copy):
    cut, died, raised = re.findall(r"^.*\.ipynb: .*", copy.printed, re.M)
    assert cut.startswith("cut.ipynb: the file is truncated")
    assert "code cell 3, line 1 was skipped, since it ended the process" in died
    assert raised.startswith("ordinary [1].ipynb: code cell 5 raises ZeroDivisionError")
