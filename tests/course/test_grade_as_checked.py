"""An answer is marked as the learner saw it. Each case has its own exercise, to share a run."""

import re

import pytest

from tests.course.grading import SOURCE, calling, check, grade_cells, right, wrong

EXERCISES = (
    *("longest_sequence", "largest_chunk", "visible_tiles", "kernel_traffic", "spill_length"),
    *("stalled_total", "partial_tiles", "mxu_cycles", "attention_share", "fewest_queries"),
    "step_bytes",
)
# In a case's cells, NAME is its exercise, and the words in this table are replaced by code.
SHORTHAND = {
    "RIGHT": lambda name: SOURCE[name],
    "WRONG": wrong,
    "CHECK": check,
    "ANSWER": lambda name: calling(name, "kernel"),
    "GOOD_KERNEL": lambda name: right(name, "kernel"),
    "BAD_KERNEL": lambda _: wrong("kernel"),
}
HELPERS = {
    "defined below": ("passed", ["ANSWER", "CHECK", "x = 1", "GOOD_KERNEL"]),
    "rebound after the check": ("passed", ["GOOD_KERNEL", "ANSWER", "CHECK", "BAD_KERNEL"]),
    "rebound, with no check": ("passed", ["GOOD_KERNEL\nANSWER", "BAD_KERNEL"]),
    "rebound in the check's cell": ("passed", ["GOOD_KERNEL\nANSWER\nCHECK\nkernel = None"]),
    "rebound, and checked again": ("passed", ["GOOD_KERNEL\nANSWER", "CHECK", "BAD_KERNEL\nCHECK"]),
    "mended, then rebound": (
        "passed",
        ["BAD_KERNEL\nANSWER", "CHECK", "GOOD_KERNEL", "BAD_KERNEL"],
    ),
    "broken before the check": ("failed", ["GOOD_KERNEL\nANSWER", "BAD_KERNEL", "CHECK"]),
    "a constant, and an import": (
        "passed",
        [
            "GOOD_KERNEL\nimport operator as op\nONE = 1",
            "def NAME(*args):\n    return op.mul(ONE, kernel(*args))",
            "CHECK",
            "import math as op\nONE = 2",
        ],
    ),
    "mended in place": (
        "passed",
        [
            "GOOD_KERNEL\nfactor = {'of': 3}",
            "def NAME(*args):\n    return factor['of'] * kernel(*args)",
            "CHECK",
            "factor['of'] = 1",
        ],
    ),
    "right only by another answer's": (
        "failed",
        ["BAD_KERNEL\nANSWER", "CHECK", "GOOD_KERNEL\ndef median_time(*args): pass"],
    ),
}
VERSIONS = {
    "mended and checked": ("passed", ["WRONG", "CHECK", "RIGHT", "CHECK"]),
    "mended below the check": ("passed", ["WRONG", "CHECK", "RIGHT"]),
    "an unchecked experiment": ("passed", ["RIGHT", "CHECK", "WRONG"]),
    "spoilt and checked": ("failed", ["RIGHT", "CHECK", "WRONG", "CHECK"]),
    "spoilt, with no check": ("failed", ["RIGHT", "WRONG"]),
    "another name": ("passed", ["GOOD_KERNEL", "flashlib.check('NAME', kernel)"]),
    "a variant fails": ("passed", ["RIGHT", "CHECK", "BAD_KERNEL\nflashlib.check('NAME', kernel)"]),
    "a raise below the return": (
        "passed",
        ["GOOD_KERNEL", "ANSWER\n    raise NotImplementedError", "CHECK"],
    ),
    "a stub below": ("passed", ["RIGHT", "def NAME():\n    raise NotImplementedError()", "CHECK"]),
    "a raise above the return": (
        "not attempted",
        ["def NAME(*args):\n    raise NotImplementedError\n    return 7", "CHECK"],
    ),
    "an endless loop of checks": ("passed", ["RIGHT", "while True:\n    CHECK"]),
}
MAGICS = {
    "written and imported": (
        "passed",
        ["%%writefile mine.py\nimport math\nRIGHT", "from mine import NAME", "CHECK"],
    ),
    "written and run": ("passed", ["%%writefile script.py\nimport math\nRIGHT", "%run script.py"]),
    "appended to": (
        "passed",
        [
            "%%file parts.py\nimport math\nGOOD_KERNEL\n",
            "%%writefile -a parts.py\nANSWER",
            "import parts\nflashlib.check('NAME', parts.NAME)",
        ],
    ),
    "written far away": (
        "passed",
        ["%%writefile OUTSIDE/own.py\nimport math\nRIGHT", "%run OUTSIDE/own.py"],
    ),
    "written wrong": ("failed", ["%%writefile bad.py\nWRONG", "from bad import *"]),
    "reloaded": (
        "passed",
        [
            "%load_ext autoreload\n%autoreload 1",
            "%%writefile again.py\nWRONG",
            "%aimport again",
            "%%writefile again.py\nimport math\nRIGHT",
            "flashlib.check('NAME', again.NAME)\n%autoreload 0",
        ],
    ),
    "a timed line": ("passed", ["GOOD_KERNEL\n%time timed = kernel\nNAME = timed", "%time CHECK"]),
    "a timed cell": ("passed", ["# mine\n%%capture\n%%time\n1 / 0\nRIGHT\n%timeit NAME"]),
    "commands": (
        "passed",
        [
            "%env A=1\n%cd OUTSIDE\n%matplotlib inline\nopen('litter', 'w').close()",
            "!touch OUTSIDE/a\nx = !touch OUTSIDE/b\n%sx touch OUTSIDE/c\n%mkdir OUTSIDE/d",
            "%pip --version > OUTSIDE/e\n%time !touch OUTSIDE/f",
            "%%bash\ntouch OUTSIDE/g",
            "%pip --version\n%debug\nRIGHT",
        ],
    ),
}


def spelt_out(cell, name, outside):
    for word, code in SHORTHAND.items():
        cell = cell.replace(word, code(name))
    cell = re.sub(r"\bkernel\b", f"kernel_of_{name}", cell)  # so that no case mends another
    return cell.replace("NAME", name).replace("OUTSIDE", outside.as_posix())


@pytest.mark.parametrize(
    "cases", [HELPERS, VERSIONS, MAGICS], ids=["helpers", "versions", "magics"]
)
def test_the_mark_is_what_the_learner_saw(cases, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "own.py").write_text("mine")
    names = dict(zip(cases, EXERCISES, strict=False))
    cells = [spelt_out(cell, names[case], outside) for case in cases for cell in cases[case][1]]
    marks = grade_cells(tmp_path, *cells, options=["--timeout", "2" if cases is VERSIONS else "30"])
    verdicts = {case: marks.get(names[case], "not attempted") for case in cases}
    assert {case: verdict.partition(":")[0] for case, verdict in verdicts.items()} == {
        case: expected for case, (expected, _) in cases.items()
    }, verdicts
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"own.py": "mine"}
