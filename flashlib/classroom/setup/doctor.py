"""`flashlib doctor`: what is installed and attached, what is wrong, and what mends it.

This file, and all that it imports, also runs on Pythons that are too old for the course.
"""

from __future__ import annotations

import contextlib
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import flashlib
from flashlib import host
from flashlib.classroom.setup import stack

PROCESSES = Path("/proc")
PROBE = "import jax; d = jax.local_devices(); print(len(d), 'x', d[0].device_kind)"
PROBE_SECONDS = 120


class Problem(NamedTuple):
    cause: str
    cure: str


def doctor() -> int:
    print(f"flashlib-course {flashlib.__version__} in {Path(flashlib.__file__).parent}")
    place = ", ".join(filter(None, [platform.system(), platform.machine(), host.service()]))
    print(f"Python {platform.python_version()} on {place}")
    names = (*stack.REFERENCE, "ipywidgets")
    print(", ".join(f"{name} {stack.installed(name) or 'not installed'}" for name in names))
    print("TPU:", "attached" if host.tpu_files() else "none attached")
    print("TPU compiler:", _compiler())

    problems = [*_python(), *_packages(), *_tpu(), *_cache()]
    if not problems:
        problems += _try_jax()
    for problem in problems:
        print(f"\nProblem: {problem.cause}\n   Cure: {problem.cure}")
    if not problems:
        print("Nothing is wrong.")
    return int(bool(problems))


def _compiler() -> str:
    recorded = "so TPU figures come from the recorded table, or for changed code from its trace"
    if not host.can_have_libtpu():
        return f"libtpu exists for Linux on x86-64 only, {recorded}. Every lesson still runs."
    if os.environ.get("FLASHLIB_COMPILER") == "off":
        return f"switched off by FLASHLIB_COMPILER=off, {recorded}."
    if stack.installed("libtpu"):
        return "installed"
    return f"not installed, {recorded}. To add it: {_pip('install', stack.libtpu_requirement())}"


def _pip(*arguments: str) -> str:
    command = [sys.executable, "-m", "pip", *arguments]
    return subprocess.list2cmdline(command) if os.name == "nt" else shlex.join(command)


def _install_jax() -> str:
    return _pip("install", *stack.jax_requirements())


def _python() -> Iterator[Problem]:
    if sys.version_info[:2] < stack.OLDEST_PYTHON:
        yield Problem(
            f"Python {sys.version_info[0]}.{sys.version_info[1]} is too old; the course needs "
            f"{'.'.join(map(str, stack.OLDEST_PYTHON))} or newer.",
            "install a newer one, then in a clone: make lab PYTHON=python3.12",
        )


def _packages() -> Iterator[Problem]:
    if any(_python()):
        return  # nothing would install
    if other := stack.installed("flashlib"):
        yield Problem(
            f"flashlib {other} from PyPI is installed. It is someone else's package, and its files "
            "share a folder with this course's.",
            f"{_pip('uninstall', 'flashlib', 'flashlib-course')}, then install the course again "
            "from its clone or its wheel",
        )
    for requirement in stack.lacking():
        is_jax = requirement.startswith("jax>")
        cure = _install_jax() if is_jax else _pip("install", requirement)
        yield Problem(f"The course needs {requirement}, which is not installed.", cure)
    for mismatch in stack.mismatches():
        yield Problem(f"{mismatch}, so Pallas kernels may not compile.", _install_jax())
    if stack.installed("flax") and (clash := stack.clash_with_flax()):
        yield Problem(f"{clash}, so lessons 12 and 14 will not run.", _install_jax())
    if host.tpu_files() and stack.installed("jax") and not stack.installed("libtpu"):
        cause = "A TPU is attached, but this JAX is CPU-only: libtpu is not installed."
        yield Problem(cause, _install_jax())


def _tpu() -> Iterator[Problem]:
    for name in host.garbled_variables():
        yield Problem(
            f"{name} holds {os.environ[name][:60]!r}, which is no list of addresses.",
            f"unset {name} (a notebook's first cell does that for you)",
        )
    if not host.tpu_files():
        return
    if "tpu" not in (platforms := os.environ.get("JAX_PLATFORMS") or "tpu"):
        yield Problem(
            f"A TPU is attached, but JAX_PLATFORMS={platforms} keeps JAX off it.",
            "unset JAX_PLATFORMS",
        )
    for pid, command in _holders().items():
        yield Problem(
            f"The TPU is held by process {pid} ({command}), and only one process can use it.",
            f"work in that notebook, or save it and shut it down, or: kill {pid}",
        )


def _holders() -> dict[str, str]:
    """The processes that have a TPU open, of those that we may look into."""
    files, found = set(map(str, host.tpu_files())), {}
    for process in PROCESSES.glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if any(os.path.realpath(fd) in files for fd in (process / "fd").iterdir()):
                command = (process / "cmdline").read_bytes().replace(b"\0", b" ")
                found[process.name] = command.decode(errors="replace").strip()[:80]
    return found


def _cache() -> Iterator[Problem]:
    if not stack.installed("platformdirs"):
        return
    folder = host.cache_directory()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        yield Problem(
            f"The cache, {folder}, cannot be written ({error.strerror}), so every run compiles "
            "everything again.",
            "export FLASHLIB_CACHE=./flashlib-cache (or any folder that you can write to)",
        )


def _try_jax() -> Iterator[Problem]:
    """In a process of its own, which may crash, and gives the TPU back when it ends."""
    try:
        result = subprocess.run(
            [sys.executable, "-c", PROBE], capture_output=True, text=True, timeout=PROBE_SECONDS
        )
    except subprocess.TimeoutExpired:
        yield Problem(f"JAX did not start in {PROBE_SECONDS} s.", "restart the machine or runtime")
        return
    if result.returncode == 0:
        print("JAX runs on:", result.stdout.strip())
    elif "already in use" in result.stderr:
        yield Problem(
            "The TPU is held by another user's process, and only one process can use it.",
            "find it with: sudo lsof /dev/vfio/* /dev/accel*",
        )
    else:
        last_words = (result.stderr.strip() or f"status {result.returncode}").splitlines()[-1]
        yield Problem(f"JAX does not start: {last_words}", f"{_install_jax()} --force-reinstall")
