import sys

import pytest

from flashlib.classroom.cli import main
from tests import browser


@pytest.mark.skipif(not browser.CHROMIUM, reason="needs chromium or google-chrome on the PATH")
def test_a_lesson_runs_in_jupyterlab_and_its_widget_moves(tmp_path, monkeypatch):
    monkeypatch.setenv("FLASHLIB_COMPILER", "off")
    assert main(["lab", str(tmp_path / "copy"), "--copy-only"]) == 0
    browser.run_a_lesson_and_move_its_slider(sys.executable, tmp_path / "copy", tmp_path)
