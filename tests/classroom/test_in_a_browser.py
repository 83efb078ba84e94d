import sys

import nbformat
import pytest

from flashlib.cli.main import main
from tests import browser
from tools.site import outline


@pytest.mark.slow
@pytest.mark.skipif(not browser.CHROMIUM, reason="needs chromium or google-chrome on the PATH")
def test_a_lesson_runs_its_widget_moves_and_it_reopens_with_the_picture(tmp_path, monkeypatch):
    monkeypatch.setenv("FLASHLIB_COMPILER", "off")
    assert main(["lab", str(tmp_path / "copy"), "--copy-only"]) == 0
    # As far as its first widget, since nbval runs the rest.
    lesson = nbformat.read(path := tmp_path / "copy" / browser.LESSON, 4)
    first = next(n for n, cell in enumerate(lesson.cells) if outline.makes_a_widget(cell))
    del lesson.cells[first + 1 :]
    nbformat.write(lesson, path)
    browser.run_move_and_reopen_a_lesson(sys.executable, tmp_path / "copy", tmp_path)
