"""Keeps the runner under limits of time and memory, and starts it again past a step over them."""

import collections
import dataclasses
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from flashlib.course.grade import watchdog
from flashlib.course.grade.marks import NOT_ATTEMPTED, Mark, MarkSheet
from flashlib.course.grade.submission import SavedCell
from flashlib.host import system

MOST_RESTARTS = 8
START_SECONDS = 120  # for importing JAX, which is no fault of the notebook's
POLL_SECONDS = 0.05


@dataclasses.dataclass(frozen=True)
class StepLimits:
    seconds: float  # for one statement, or one check
    memory_mb: int

    def __post_init__(self) -> None:
        if not (self.seconds > 0 and self.memory_mb > 0):
            raise ValueError("--timeout and --memory must be more than 0")


def mark(
    cells: Sequence[SavedCell],
    assigned: Sequence[str],
    limits: StepLimits,
    furnish: Callable[[Path], None] = lambda _: None,  # fills the folder that the notebook runs in
) -> MarkSheet:
    stopped: dict[str, str] = {}
    for _ in range(1 + MOST_RESTARTS):
        job = {"cells": cells, "assigned": assigned, "stopped": stopped}
        with tempfile.TemporaryDirectory(prefix="flashlib-", ignore_cleanup_errors=True) as folder:
            Path(folder, "job.json").write_text(json.dumps(job), encoding="utf-8")
            (scratch := Path(folder, "course", "exercises")).mkdir(parents=True)
            furnish(scratch)
            log, reason = _run_once(Path(folder), scratch, limits)
        if log["finished"]:
            break
        stopped[log["step"][-1]] = reason
    rest = (
        NOT_ATTEMPTED
        if log["finished"]
        else Mark(f"failed: not reached, since the notebook {reason}")
    )
    marks = dict.fromkeys(assigned, rest) | {name: Mark(*fields) for name, *fields in log["mark"]}
    return MarkSheet(marks, log["remark"], log["error"])


def _run_once(folder: Path, scratch: Path, limits: StepLimits) -> tuple[dict[str, list[Any]], str]:
    """What the runner logged, by kind, and why it ended."""
    (log := folder / "log.jsonl").touch()
    with (
        (complaints := folder / "stderr.txt").open("wb") as stderr,
        subprocess.Popen(
            [sys.executable, "-P", "-m", "flashlib.course.grade.runner", folder],
            stdin=subprocess.PIPE,  # for the watchdog, which deletes the folder once it is closed
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            cwd=scratch,
            env=system.helper_environment() | {"MPLBACKEND": "agg"},
            start_new_session=True,
        ) as process,
    ):
        try:
            reason = _watch(process, log, limits)
        finally:
            if process.returncode is None:
                watchdog.kill_family(process.pid)
            watchdog.kill_group(process.pid)
        entries = collections.defaultdict(list)
        for line in log.read_text(encoding="utf-8").split("\n")[:-1]:
            kind, value = json.loads(line)
            entries[kind].append(value)
        if not entries["step"]:
            last_words = "".join(complaints.read_text(errors="replace").strip().splitlines()[-1:])
            raise ChildProcessError(
                f"the marking could not start, through no fault of the notebook's: it {reason}. "
                f"{last_words}\nRun `flashlib doctor`, or raise --memory"
            )
    return entries, reason


def _watch(process: subprocess.Popen[bytes], log: Path, limits: StepLimits) -> str:
    logged, deadline = 0, time.monotonic() + START_SECONDS
    while process.poll() is None:
        if (size := log.stat().st_size) > logged:
            logged, deadline = size, time.monotonic() + limits.seconds
        if time.monotonic() > deadline:
            seconds = limits.seconds if logged else START_SECONDS
            return f"ran past the time limit of {seconds:g} s; is there an endless loop?"
        if watchdog.memory_of_family(process.pid) > limits.memory_mb * 1e6:
            return f"went over the memory limit of {limits.memory_mb:,} MB"
        time.sleep(POLL_SECONDS)
    return f"ended the process, with status {process.returncode}"
