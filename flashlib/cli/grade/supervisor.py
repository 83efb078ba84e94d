"""Keeps the runner under limits of time and memory, and starts it again past a step over them."""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from flashlib.checks.catalogue import exercises
from flashlib.host import system

MOST_RESTARTS = 8
START_SECONDS = 120  # for importing JAX, which is no fault of the notebook's
POLL_SECONDS = 0.05


@dataclasses.dataclass(frozen=True)
class StepLimits:
    seconds: float = 30  # for one statement, or one check
    memory_mb: int = 4000

    def __post_init__(self) -> None:
        if not (self.seconds > 0 and self.memory_mb > 0):
            raise ValueError("--timeout and --memory must be more than 0")


def mark(parts: list[list[str]], limits: StepLimits) -> dict[str, str]:
    """A verdict for every exercise."""
    verdicts: dict[str, str] = {}
    skipped: dict[str, str] = {}
    for _ in range(1 + MOST_RESTARTS):
        job = {
            "parts": parts,
            "skipped": skipped,
            "exercises": [n for n in exercises() if n not in verdicts],
        }
        entries, reason = _run_once(job, limits)
        verdicts |= {entry["exercise"]: entry["verdict"] for entry in entries if "verdict" in entry}
        steps = [entry["step"] for entry in entries if "step" in entry]
        if len(verdicts) == len(exercises()) or not steps:
            break
        skipped[steps[-1]] = reason
    return {
        name: verdicts.get(name, f"failed: not reached, since the notebook {reason}")
        for name in exercises()
    }


def _run_once(job: object, limits: StepLimits) -> tuple[list[dict[str, str]], str]:
    """What the runner logged, and why it ended."""
    with tempfile.TemporaryDirectory(prefix="flashlib-grade-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        log, scratch = folder / "log.jsonl", folder / "scratch"
        scratch.mkdir()
        log.touch()
        (folder / "job.json").write_text(json.dumps(job), encoding="utf-8")
        settings = {"MPLBACKEND": "agg", "TMPDIR": str(scratch)}
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "flashlib.cli.grade.runner", name],
            stdin=subprocess.DEVNULL,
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


def _family(process: subprocess.Popen[bytes]) -> list[psutil.Process]:
    try:
        parent = psutil.Process(process.pid)
        return [parent, *parent.children(recursive=True)]
    except psutil.Error:
        return []


def _memory(process: subprocess.Popen[bytes]) -> int:
    total = 0
    for member in _family(process):
        with contextlib.suppress(psutil.Error):
            total += member.memory_info().rss
    return total


def _stop(process: subprocess.Popen[bytes]) -> None:
    for member in _family(process) if process.returncode is None else []:
        with contextlib.suppress(psutil.Error):
            member.kill()
    if sys.platform != "win32":  # the group also holds children whose parent has gone
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
