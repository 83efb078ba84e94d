import os
import signal
import subprocess
import sys

import pytest

from flashlib.cli.main import main
from flashlib.course import contents
from flashlib.host import writing
from tools.lessons import ROOT

posix = pytest.mark.skipif(os.name == "nt", reason="POSIX limits, modes and links")
# The system kills the process as its first large file reaches the limit.
KILLED = """
import resource, signal, sys, flashlib.cli.main
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
flashlib.cli.main.main()"""


@posix
@pytest.mark.parametrize("command", [["lab", "--copy-only"], ["export"]])
def test_a_command_that_is_killed_as_it_writes_leaves_no_half_lesson(command, tmp_path, capsys):
    arguments = [*command, str(tmp_path)]
    killed = subprocess.run([sys.executable, "-B", "-c", KILLED, *arguments], cwd=ROOT)
    assert killed.returncode == -signal.SIGXFSZ
    assert not (tmp_path / contents.FIRST_LESSON).exists()
    assert main(arguments) == 0
    assert "Left alone, since" not in capsys.readouterr().out


def test_a_file_that_appears_meanwhile_is_left(tmp_path, monkeypatch):
    path = tmp_path / "lesson"
    monkeypatch.setattr(os, "fsync", lambda _: path.write_bytes(b"mine"))
    assert not writing.write_whole(path, b"ours")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"mine"]


@posix
def test_a_replaced_file_keeps_its_link_and_its_mode(tmp_path):
    (file := tmp_path / "file").touch(0o600)
    (link := tmp_path / "link").symlink_to(file)
    assert writing.write_whole(link, b"new", replace=True)
    assert link.is_symlink() and file.read_bytes() == b"new"
    assert file.stat().st_mode & 0o777 == 0o600


def test_an_error_names_the_file_and_not_its_draft(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"results\.json"):
        writing.write_whole(tmp_path / "absent/results.json", b"")
