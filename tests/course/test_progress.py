import re
import shutil
import subprocess
import sys

import nbformat
import pytest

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


def progress(copy, *options):
    command = [sys.executable, "-m", "flashlib", "progress", copy, *options]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 1, result.stderr
    return result.stdout


def test_progress_runs_nbval_and_lists_what_is_left(tmp_path):
    (folder := tmp_path / "course [2026] a::b" / "exercises").mkdir(parents=True)
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option")
    shutil.copy(ROOT / "solutions" / "04_tiled_forward.ipynb", folder)
    shutil.copy(ROOT / "exercises" / "04_tiled_forward.ipynb", folder / "spare copy.ipynb")
    text = (ROOT / "exercises" / "03_online_softmax.ipynb").read_text(encoding="utf-8")
    started = text.replace("raise NotImplementedError  # delete", "# delete")
    (folder / "03.ipynb").write_text(started, encoding="utf-8")
    printed = progress(folder.parent)
    assert "03 add_tile: not attempted" in printed
    assert "03 streaming_attention: The old output is not rescaled" in printed
    assert printed.endswith(f"3 passed, {len(catalogue.exercises()) - 3} left\n")


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("copy") / "exercises").mkdir()
    for name, sources in NOTEBOOKS.items():
        cells = [nbformat.v4.new_code_cell(source) for source in sources]
        nbformat.write(nbformat.v4.new_notebook(cells=cells), folder / name)
    printed = progress(folder.parent, "--timeout", "5")
    return dict(re.findall(r"^\d\d (\w+): (.*)", printed, re.M)), printed


def test_only_a_check_that_ran_and_passed_is_a_pass(troubled):
    left, _ = troubled
    assert catalogue.exercises().keys() - left.keys() == {"spill_length", "step_bytes"}


def test_each_exercise_that_is_left_has_its_own_reason(troubled):
    left, printed = troubled
    assert "endless loop" in left["longest_sequence"]
    assert left["largest_chunk"] == "not attempted"
    assert left["stalled_total"] == "Its check did not run."
    assert left["attention_share"].startswith("NameError")
    assert left["fewest_queries"].endswith("the kernel stopped at dies.ipynb, code cell 7.")
    assert "dies.ipynb, code cell 7: The kernel died" in printed
    assert "slow [1].ipynb, code cell 7: ZeroDivisionError" in printed
