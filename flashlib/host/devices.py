"""Which devices this process can have. One process holds a TPU, or most of a GPU's memory."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flashlib.host import stack, system

PROCESSES = Path("/proc")
HOLDER = "FLASHLIB_HOLDER"  # the process of the notebook whose `start()` took the chip


def cpu_device() -> Any:
    """Even where JAX_PLATFORMS leaves the CPU out. The default back end stays as it is."""
    from jax._src import xla_bridge  # once JAX has started, no setting can add a back end

    started = xla_bridge.backends()
    if "cpu" not in started:
        started["cpu"] = xla_bridge.make_cpu_client()
    return started["cpu"].local_devices()[0]


@contextlib.contextmanager
def leaving_the_chip_alone() -> Iterator[None]:
    """A JAX that is first imported inside, by this process or a child, has only the CPU."""
    before = os.environ.get("JAX_PLATFORMS")
    os.environ["JAX_PLATFORMS"] = "cpu"
    try:
        yield
    finally:
        if before is None:
            del os.environ["JAX_PLATFORMS"]
        else:
            os.environ["JAX_PLATFORMS"] = before


def is_held_by_our_notebook() -> bool:
    """Whether this is a command that a cell started, in a notebook that has the chip."""
    return os.environ.get(HOLDER, str(os.getpid())) != str(os.getpid())


def tpu_holders() -> dict[str, str]:
    """The other processes that have a TPU open, of those that we may look into."""
    files, found = set(map(str, system.tpu_files())), {}
    for process in PROCESSES.glob("[0-9]*") if files else []:
        with contextlib.suppress(OSError):
            if any(os.path.realpath(fd) in files for fd in (process / "fd").iterdir()):
                command = (process / "cmdline").read_bytes().replace(b"\0", b" ")
                found[process.name] = command.decode(errors="replace").strip()[:80]
    found.pop(str(os.getpid()), None)
    return found


def unused_chip() -> str | None:
    """For when JAX has only the CPU: the kind of chip that it might have had."""
    if system.tpu_files():
        return "TPU"
    return "GPU" if system.gpu_files() and stack.cuda_plugins() else None


def take_the_chip(command: str) -> None:
    """Start JAX for a command that measures if it can. Say so if a chip will go unused."""
    is_in_a_cell = is_held_by_our_notebook() or system.service()
    cures = (
        f"If a notebook has the chip, measure in a cell of it:\n  %run -m {command}\n"
        f"For estimates instead:\n  {'!' if is_in_a_cell else ''}JAX_PLATFORMS=cpu {command}"
    )
    wants_the_cpu = os.environ.get("JAX_PLATFORMS") == "cpu"
    if not wants_the_cpu:
        if is_held_by_our_notebook():
            raise OSError(f"this notebook holds the chip, and a command cannot share it. {cures}")
        if stack.installed("libtpu") and (holders := tpu_holders()):
            pid, holder = holders.popitem()
            raise OSError(
                f"the TPU is held by process {pid} ({holder}), and only one can use it. {cures}"
            )

    import jax

    try:
        device = jax.local_devices()[0]
    except (RuntimeError, AssertionError) as error:  # it asserts if told of a GPU that is absent
        cause = str(error).partition("\n")[0][:200] or "it found no device"
        raise OSError(
            f"JAX did not start ({cause}); `flashlib doctor` says why. {cures}"
        ) from error
    if device.platform == "cpu" and (chip := unused_chip()):
        why = "JAX_PLATFORMS is cpu" if wants_the_cpu else "`flashlib doctor` says why"
        print(f"Nothing below is measured: JAX is not using the {chip} ({why}).", file=sys.stderr)
