import re
import shutil
import subprocess
import sys

import nbformat
import pytest

import flashlib
from flashlib.checks import catalogue
from tests.course.grading import ROOT, SOURCE, check, wrong

IMPORTS = "import math, os, flashlib"
NOTEBOOKS = {
    "slow [1].ipynb": [
        IMPORTS,
        "def longest_sequence(*args):\n    while True: pass",
        check("longest_sequence"),
        "def largest_chunk(*args):\n    raise NotImplementedError",
        check("largest_chunk"),
        f"{wrong('choose_blocks')}\n{check('choose_blocks')}",
        f"{wrong('visible_tiles')}\n{check('visible_tiles')}",
        f"{SOURCE['spill_length']}\n{check('spill_length')}\n1 / 0",
    ],
    "dies.ipynb": [
        IMPORTS,
        wrong("mxu_cycles"),
        f"try:\n    {check('mxu_cycles')}\nexcept Exception:\n    print('mxu_cycles: passed.')",
        f"if False:\n    {check('stalled_total')}",
        f"# NBVAL_SKIP\n{check('partial_tiles')}",
        f"%%capture\n{SOURCE['step_bytes']}\n{check('step_bytes')}\n{check('attention_share')}",
        "os._exit(1)",
        f"{SOURCE['fewest_queries']}\n{check('fewest_queries')}",
    ],
}


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """A copy inside another project, with a side copy of the exercises that were worked on."""
    project = tmp_path_factory.mktemp("project")
    (project / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option")
    (folder := project / "course [2026] a::b" / "exercises").mkdir(parents=True)
    for name, sources in NOTEBOOKS.items():
        cells = [nbformat.v4.new_code_cell(source) for source in sources]
        nbformat.write(nbformat.v4.new_notebook(cells=cells), folder / name)
    shutil.copy(ROOT / "exercises/08_measurements.ipynb", folder / "slow [1].new.ipynb")
    command = [sys.executable, "-m", "flashlib", "progress", folder.parent, "--timeout", "3"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 1, result.stderr
    return dict(re.findall(r"^\d\d (\w+): (.*)", result.stdout, re.M)), result.stdout


def test_a_side_copy_adds_nothing_to_what_is_left(troubled):
    left, printed = troubled
    assert left["median_time"] == "not attempted"
    assert left["choose_blocks"] != "not attempted"
    assert printed.endswith(f"2 passed, {len(catalogue.exercises()) - 2} left\n")


def test_only_a_check_that_ran_and_passed_is_a_pass(troubled):
    left, _ = troubled
    assert catalogue.exercises().keys() - left.keys() == {"spill_length", "step_bytes"}


def diagnosis_of(name, fn):
    with pytest.raises(flashlib.CheckFailed) as failure:
        flashlib.check(name, fn)
    return str(failure.value).removeprefix(f"{name}: ").partition("\n")[0]


def test_each_exercise_that_is_left_has_its_own_reason(troubled):
    left, printed = troubled
    assert "endless loop" in left["longest_sequence"]
    assert left["largest_chunk"] == "not attempted"
    assert left["visible_tiles"] == diagnosis_of("visible_tiles", lambda *_: 7)
    assert left["stalled_total"] == "Its check did not run."
    assert left["attention_share"].startswith("NameError")
    assert left["fewest_queries"].endswith("the kernel stopped at dies.ipynb, code cell 7.")
    assert "dies.ipynb, code cell 7: The kernel died" in printed
    assert "slow [1].ipynb, code cell 8: ZeroDivisionError" in printed
