"""Do the runs that need a GPU, and leave their results and a log in a folder.

Each step has a process of its own, so that a crash or a full card costs no other step.
"""

import argparse
import contextlib
import os
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

import psutil

ROOT = Path(__file__).parents[2]
# Unless it is told otherwise, the first process takes three quarters of the card.
SHARING_THE_CARD = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def steps(folder: Path, is_rehearsal: bool, without: Sequence[str] = ()) -> dict[str, list[str]]:
    """What follows `python -m`, the quickest first."""
    lengths = [512] if is_rehearsal else [512 * 2**n for n in range(8)]
    results = ["--json", str(folder / "results.json"), "--lengths", *map(str, lengths)]
    workers = str(min(os.cpu_count() or 1, 8))
    field = ["--without", *without] if without else []
    race = ["benchmarks.gpu.race", str(folder / "race.jsonl"), *field]
    return {
        "machine": ["benchmarks.gpu.machine"],
        "tests": ["pytest", "-q", "--tb=short", "-n", workers, "tests/kernels/test_cudnn.py"],
        "gradients": ["benchmarks.gpu.gradients", *field],
        "claims": [*race, "--heat", "claims"],
        "tiles": [*race, "--heat", "tiles"],
        "compare": ["flashlib", "compare", *results],
        "race": race,
        "lessons": ["benchmarks.gpu.lessons", str(folder / "lessons.zip")],
    }


def run_step(command: list[str], environment: dict[str, str], seconds: float, log: TextIO) -> str:
    """Its verdict. What it prints goes to the screen and the log, a line at a time."""
    print(f"\n$ python -m {shlex.join(command)}", file=log, flush=True)
    start = time.monotonic()
    with subprocess.Popen(
        [sys.executable, "-u", "-m", *command],
        cwd=ROOT,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        timer = threading.Timer(seconds, _kill, [process.pid])
        timer.start()
        try:
            for line in process.stdout or ():
                print(line, end="", flush=True)
                print(line, end="", file=log, flush=True)
        finally:
            timer.cancel()
    took = time.monotonic() - start
    if process.returncode == 0:
        return f"done in {took:.0f} s"
    return f"FAILED in {took:.0f} s" if took < seconds else f"OUT OF TIME after {took:.0f} s"


def _kill(pid: int) -> None:
    """With its workers and Jupyter's kernels, which would go on holding the card."""
    with contextlib.suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        # The parent goes first, or it might see its children end and report success.
        for process in (parent, *parent.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def _has_a_gpu(environment: dict[str, str]) -> bool:
    probe = [sys.executable, "-c", "import jax; jax.devices('cuda')"]
    return subprocess.run(probe, env=environment, capture_output=True).returncode == 0


def main(argv: list[str] | None = None) -> int:
    names = list(steps(Path(), False))
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("--steps", nargs="+", choices=names, default=names, help="default: all")
    add("--minutes", type=float, default=20, help="the most for each step (default: 20)")
    add("--without", nargs="+", default=[], metavar="ENTRANT", help="such as one that crashes")
    add("--rehearse", action="store_true", help="try the steps on the CPU, at small sizes")
    options = parser.parse_args(argv)
    folder = options.folder.absolute()
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu" if options.rehearse else "cuda,cpu",
        # With several cards in view, cuDNN is not flashlib's default.
        "CUDA_VISIBLE_DEVICES": os.getenv("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")])),
    }
    if not (options.rehearse or _has_a_gpu(environment)):
        parser.error("JAX finds no NVIDIA GPU; run `flashlib doctor`, or pass --rehearse")
    folder.mkdir(parents=True, exist_ok=True)
    commands, verdicts = steps(folder, options.rehearse, options.without), {}
    with (folder / "log.txt").open("a", encoding="utf-8") as log:
        for name in options.steps:
            own = environment | (SHARING_THE_CARD if name == "tests" else {})
            verdicts[name] = run_step(commands[name], own, 60 * options.minutes, log)
        for stream in (sys.stdout, log):
            print("", *(f"{name}: {x}" for name, x in verdicts.items()), sep="\n", file=stream)
    return int(not all(verdict.startswith("done") for verdict in verdicts.values()))


if __name__ == "__main__":
    raise SystemExit(main())
