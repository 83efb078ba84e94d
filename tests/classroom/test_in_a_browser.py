import sys

import pytest

from flashlib.cli.main import main
from tests import browser


@pytest.mark.skipif(not browser.CHROMIUM, reason="needs chromium or google-chrome on the PATH")
def test_a_lesson_runs_its_widget_moves_and_it_reopens_with_the_picture(tmp_path, monkeypatch):
    monkeypatch.setenv("FLASHLIB_COMPILER", "off")
    assert main(["lab", str(tmp_path / "copy"), "--copy-only"]) == 0
    browser.run_move_and_reopen_a_lesson(sys.executable, tmp_path / "copy", tmp_path)
