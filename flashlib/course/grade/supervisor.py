"""Keeps the runner under limits of time and memory, and starts it again past a step over them."""

import contextlib
import dataclasses
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from flashlib.course.grade import watchdog
from flashlib.course.grade.attempts import Mark
from flashlib.course.grade.submission import NotANotebook, read_cells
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


@dataclasses.dataclass(frozen=True)
class MarkSheet:
    marks: dict[str, Mark]  # one for each assigned exercise
    remarks: Sequence[str] = ()

    @property
    def passes(self) -> int:
        return sum(mark.is_pass for mark in self.marks.values())


def mark(path: Path, assigned: Sequence[str], limits: StepLimits) -> MarkSheet:
    try:
        cells = read_cells(path)
    except NotANotebook as error:
        return MarkSheet(dict.fromkeys(assigned, Mark(f"failed: {error}")))
    stopped: dict[str, str] = {}
    by_step: dict[str, Mark] = {}
    marks: dict[str, Mark] = {}
    for _ in range(1 + MOST_RESTARTS):
        job = {"cells": cells, "assigned": assigned, "stopped": stopped, "marks": by_step}
        entries, reason = _run_once(job, limits)
        marks |= {e["exercise"]: Mark(*e["mark"]) for e in entries if "exercise" in e}
        if entries and "remarks" in entries[-1]:
            return MarkSheet({name: marks[name] for name in assigned}, entries[-1]["remarks"])
        by_step |= {e["finished"]: Mark(*e["mark"]) for e in entries if "finished" in e}
        steps = [entry["step"] for entry in entries if "step" in entry]
        if not steps:
            break
        stopped[steps[-1]] = reason
    not_reached = Mark(f"failed: not reached, since the notebook {reason}")
    return MarkSheet({name: marks.get(name, not_reached) for name in assigned})


def _run_once(job: object, limits: StepLimits) -> tuple[list[dict[str, Any]], str]:
    """What the runner logged, and why it ended."""
    with tempfile.TemporaryDirectory(prefix="flashlib-grade-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        log, scratch = folder / "log.jsonl", folder / "scratch"
        scratch.mkdir()
        log.touch()
        (folder / "job.json").write_text(json.dumps(job), encoding="utf-8")
        settings = {"MPLBACKEND": "agg", "TMPDIR": str(scratch)}
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "flashlib.course.grade.runner", name],
            stdin=subprocess.PIPE,  # for the watchdog
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=scratch,
            env=system.helper_environment() | settings,
            start_new_session=True,
        )
        try:
            reason = _watch(process, log, limits)
        finally:
            _stop(process)
        whole_lines = log.read_text(encoding="utf-8").split("\n")[:-1]
        process.communicate()  # closes the pipe, on which a watchdog that is left deletes the log
        return list(map(json.loads, whole_lines)), reason


def _watch(process: subprocess.Popen[bytes], log: Path, limits: StepLimits) -> str:
    logged, deadline = 0, time.monotonic() + START_SECONDS
    while process.poll() is None:
        if (size := log.stat().st_size) > logged:
            logged, deadline = size, time.monotonic() + limits.seconds
        if time.monotonic() > deadline:
            return f"ran past the time limit of {limits.seconds:g} s; is there an endless loop?"
        if _memory(process) > limits.memory_mb * 1e6:
            return f"went over the memory limit of {limits.memory_mb:,} MB"
        time.sleep(POLL_SECONDS)
    return f"ended the process, with status {process.returncode}"


def _memory(process: subprocess.Popen[bytes]) -> int:
    total = 0
    for member in watchdog.family(process.pid):
        with contextlib.suppress(psutil.Error):
            total += member.memory_info().rss
    return total


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        watchdog.kill_family(process.pid)
    watchdog.kill_group(process.pid)
    process.wait()
