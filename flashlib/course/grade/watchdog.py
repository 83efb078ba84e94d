"""Ends a student's code when `flashlib grade` ends, even if that is killed outright.

The supervisor holds one end of a pipe, which the system closes however the supervisor ends. The
watchdog waits at the other end. It is a process, since a thread would never get its turn while the
student's code is inside one long call, such as `10**10**10`.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil


def start(folder: Path) -> None:
    """Start a watchdog over this process, and hand it the pipe that is our standard input."""
    subprocess.Popen([sys.executable, "-P", "-m", __name__, str(os.getpid()), str(folder)])
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), sys.stdin.fileno())  # so that input() does not wait


def family(pid: int) -> list[psutil.Process]:
    try:
        parent = psutil.Process(pid)
        return [parent, *parent.children(recursive=True)]
    except psutil.Error:
        return []


def memory_of_family(pid: int) -> int:
    total = 0
    for member in family(pid):
        with contextlib.suppress(psutil.Error):
            total += member.memory_info().rss
    return total


def kill_family(pid: int) -> None:
    for member in family(pid):
        if member.pid != os.getpid():
            with contextlib.suppress(psutil.Error):
                member.kill()


def kill_group(leader: int) -> None:
    """The group also holds children whose parent has gone."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(leader, signal.SIGKILL)


def _keep_watch(runner: int, folder: str) -> None:
    sys.stdin.buffer.read()
    kill_family(runner)
    shutil.rmtree(folder, ignore_errors=True)
    kill_group(runner)  # last, since the watchdog is in it


if __name__ == "__main__":
    _keep_watch(int(sys.argv[1]), sys.argv[2])
