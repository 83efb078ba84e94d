import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import nbclient
import nbformat
import pytest

from tests.cells import WORKSHOPS
from tools import edits_plugin, lessons, record

pytestmark = pytest.mark.slow  # as the edits themselves are

CELLS = [
    "from flashlib.classroom import claim\nran = []",
    "block = 4\nran.append('a')",
    "steps = 16 // block\nran.append('b')\nclaim('there are four steps', steps == 4)",
    "ran.append('c')",
]
FALSE_CLAIM = "from flashlib.classroom import claim\nclaim('one is two', 1 == 2)"
NOT_RECORDED = """
import jax.numpy as jnp
from flashlib import measure
_ = measure.estimate(jnp.subtract, *[measure.shaped(4096, 4096)] * 2)"""
EDITS = """
[[edit]]
name = "only code"
then = "import os; print(ran, os.getenv('FLASHLIB_CLAIMS'), os.getenv('FLASHLIB_COMPILER'))"
shows = ["['a', 'b', 'c'] None off"]

[[edit]]
name = "a change"
then = "assert ran == list('abcabc'); f'{steps} steps'"
shows = ["four steps. With this code on this machine, that no longer holds", "8 steps"]
change = [{ old = "block = 4", new = "block = 2" }]

[[edit]]
name = "an error"
change = [{ old = "block = 2", new = "block = 0" }]

[[edit]]
name = "after an error"
never_shows = ["no longer holds"]
change = [{ old = "block = 0", new = "block = 4" }]

[[edit]]
name = "wrong output"
then = "print('unavailable')"
shows = ["1 ms"]
never_shows = ["unavailable"]

[[edit]]
name = "wrong answer"
then = "assert steps == 5"

[[edit]]
name = "misspelt"
show = ["1 ms"]

[[edit]]
name = "misplaced"
change = [{ old = "block = 4", new = "block = 2", then = "assert False" }]

[[edit]]
name = "not a list"
shows = "1 ms"
"""
HAS_NO_PORT = """
import ipykernel
assert ipykernel.get_connection_info(unpack=True)["transport"] == "ipc"
"""


def notebook(*sources):
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    return nbformat.v4.new_notebook(cells=cells, metadata=lessons.METADATA)


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    """Each test of a made-up course, in order, under the Makefile's plugins, and why it failed."""
    root = tmp_path_factory.mktemp("course")
    for folder in ("notebooks", "solutions", "tests/edits"):
        (root / folder).mkdir(parents=True)
    nbformat.write(notebook(*CELLS), root / "notebooks/99_new.ipynb")
    nbformat.write(notebook(FALSE_CLAIM), root / "solutions/99_new.ipynb")
    nbformat.write(notebook(NOT_RECORDED), root / "solutions/98_lost.ipynb")
    nbformat.write(notebook(HAS_NO_PORT), root / "solutions/97_sockets.ipynb")
    (root / "tests/edits/99_new.toml").write_text(EDITS)
    plugins = re.findall(r"-p (tools\.\w+)", (record.ROOT / "Makefile").read_text())
    options = [*(f"-p{name}" for name in plugins), "--nbval", f"--junitxml={root / 'report.xml'}"]
    environment = {name: x for name, x in os.environ.items() if name != "FLASHLIB_CLAIMS"}
    environment["FLASHLIB_COMPILER"] = "off"
    command = [sys.executable, "-m", "pytest", f"--rootdir={root}", *options, root]
    subprocess.run(command, cwd=record.ROOT, env=environment)
    return {
        (case.get("classname").split(".99_new")[0], case.get("name")): "".join(case.itertext())
        for case in ElementTree.parse(root / "report.xml").iter("testcase")
    }


def test_edits_follow_the_tests_of_the_unedited_lesson(failures):
    names = [name for folder, name in failures if folder == "notebooks"]
    assert names[3:6] == ["Cell 3", "keeps its figures", "edit: only code"]
    assert ("solutions", "edit: only code") not in failures


@pytest.mark.parametrize("name", ["only code", "a change", "after an error"])
def test_edits_accumulate_in_the_lessons_kernel(failures, name):
    assert failures["notebooks", f"edit: {name}"] == ""


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("an error", r"steps = 16 // block.*ZeroDivisionError"),
        ("wrong output", "does not show '1 ms', and shows 'unavailable'"),
        ("wrong answer", "AssertionError"),
        ("misspelt", "has no 'show'"),
        ("misplaced", "above its changes"),
        ("not a list", "pass a list"),
    ],
)
def test_a_failing_edit_says_why(failures, name, words):
    assert re.search(words, failures["notebooks", f"edit: {name}"], re.DOTALL)


def test_a_false_claim_fails_an_unedited_notebook(failures):
    assert "The text says that one is two" in failures["solutions", "Cell 0"]


def test_a_notebook_that_shows_no_figure_still_fails_without_one(failures):
    assert failures["solutions.98_lost.ipynb", "Cell 0"] == ""
    fault = failures["solutions.98_lost.ipynb", "keeps its figures"]
    assert "no recorded figure: subtract on 2 x bfloat16[4096,4096]; v5e" in fault


def test_nbvals_kernel_needs_no_port_that_another_worker_could_take(failures):
    assert failures["solutions.97_sockets.ipynb", "Cell 0"] == ""


def test_a_false_claim_is_never_stored(monkeypatch):
    monkeypatch.delenv("FLASHLIB_CLAIMS", raising=False)
    with pytest.raises(nbclient.exceptions.CellExecutionError, match="says that one is two"):
        record.run_notebook("notebooks/99_new.ipynb", notebook(FALSE_CLAIM))


def change(*olds):
    return {"change": [{"old": old, "new": old.upper()} for old in olds]}


@pytest.mark.parametrize(
    ("edit", "rerun"),
    [
        (change("c", "b"), "BCd"),
        (change("b") | {"rerun_to": "c"}, "Bc"),
        (change("b") | {"rerun_from": "a", "rerun_to": "B"}, "aB"),
        ({"rerun_from": "c"}, "cd"),
        ({"then": "pass"}, ""),
    ],
)
def test_which_cells_are_run_again(edit, rerun):
    assert edits_plugin.apply(edit, list("abcd")) == list(rerun)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (change("z"), "'z' is in 0 code cells"),
        (change("a"), "'a' is in 2 code cells"),
        (change("c"), "'c' occurs 2 times"),
        (change("d") | {"rerun_to": "b"}, "before the first"),
        ({"rerun_to": "b", "then": "pass"}, "no rerun_to"),
        ({}, "needs `then`"),
    ],
)
def test_an_edit_that_does_not_fit_its_lesson_fails(edit, words):
    with pytest.raises(pytest.fail.Exception, match=words):
        edits_plugin.apply(edit, ["a", "ab", "cc", "d"])


def test_every_lesson_has_its_edits():
    expected = {
        edits_plugin.edits_file(path)
        for path in [*record.ROOT.glob("notebooks/*.ipynb"), *WORKSHOPS]
    }
    allowed = map(edits_plugin.edits_file, record.ROOT.glob("notebooks/extras/*.ipynb"))
    assert expected <= set(record.ROOT.glob("tests/edits/*.toml")) <= {*expected, *allowed}
