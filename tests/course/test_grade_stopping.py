"""However `grade` is stopped, its finished rows stay and the student's code does not."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.course.grading import ROOT, notebook, read_table

pytestmark = pytest.mark.skipif(os.name == "nt", reason="POSIX signals")
EARLIER_TABLE = "file,add_tile,passed\nold.ipynb,passed,1\n"
# The last line never lets another thread run.
ENDLESS = """
import os, re, subprocess, sys
child = subprocess.Popen([sys.executable, "-c", "while True: pass"], start_new_session=True)
open({report!r}, "w").write(f"{{os.getpid()}} {{child.pid}} {{os.getcwd()}}")
re.match("(a+)+$", "a" * 99 + "b")"""
# A shell starts a job in the background with SIGINT ignored.
COMMAND = """
import signal, sys, flashlib.cli.main
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(flashlib.cli.main.main())"""


def comes_true(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def stop_in_a_loop(folder, signal_name):
    """Returns the command's status and what it printed."""
    report, table = folder / "report.csv", folder / "marks.csv"
    (folder / "loop.ipynb").write_text(notebook(ENDLESS.format(report=str(report))))
    table.write_text(EARLIER_TABLE)
    report.touch()
    arguments = ["grade", folder, "--csv", table, "--timeout", "100"]
    command = subprocess.Popen(
        [sys.executable, "-c", COMMAND, *arguments], cwd=ROOT, stdout=subprocess.PIPE, text=True
    )
    loops = []
    try:
        comes_true(lambda: command.poll() is not None or report.read_text(), 100)
        *pids, scratch = report.read_text().split(maxsplit=2)
        loops = [psutil.Process(int(pid)) for pid in pids]
        command.send_signal(getattr(signal, signal_name))
        printed, _ = command.communicate(timeout=20)
        assert comes_true(lambda: not any(map(is_running, loops)), 10)
        assert comes_true(lambda: not Path(scratch).exists(), 10)
    finally:
        for process in [command, *filter(is_running, loops)]:
            process.kill()
    return command.returncode, printed


# The command handles no signal but SIGINT, so SIGHUP and SIGTERM end it just as SIGKILL does.
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_the_finished_rows_stay_and_no_loop_does(signal_name, tmp_path):
    (tmp_path / "a.ipynb").write_text("{")
    status, printed = stop_in_a_loop(tmp_path, signal_name)
    assert [row[0] for row in read_table(tmp_path / "marks.csv")] == [
        "file",
        "old.ipynb",
        "a.ipynb",
    ]
    if signal_name == "SIGINT":
        assert status == 130 and "Stopped after 1 of 2 files" in printed
