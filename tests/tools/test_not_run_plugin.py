import subprocess
import sys

from tools.lessons import ROOT

TESTS = """
import pytest
from tools.not_run_plugin import NEEDS_LIBTPU, NOT_TRIED

@pytest.mark.skip(reason=NEEDS_LIBTPU)
@pytest.mark.parametrize("n", range(3))
def test_compiles(n): pass

@pytest.mark.skip(reason="needs a GPU")
def test_on_a_gpu(): pass

def test_in_part(record_property):
    record_property(NOT_TRIED, "its last step")
"""


def test_the_last_line_counts_only_what_needed_the_compiler(tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    plugins = ["--disable-plugin-autoload", "-p", "xdist.plugin", "-p", "tools.not_run_plugin"]
    command = [sys.executable, "-m", "pytest", *plugins, "-n", "1", tmp_path]
    *_, part, _, last = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    assert part == "Not run without libtpu: test_in_part: its last step"
    assert last == "Not run for want of libtpu, the TPU compiler: 3 tests, and part of 1 more."
