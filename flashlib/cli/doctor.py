"""`flashlib doctor`: prints what `host` knows of this machine."""

import argparse
import platform
from pathlib import Path

import flashlib
from flashlib.host import devices, problems, stack, system


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(options: argparse.Namespace) -> int:
    """Say what is installed and attached, what is wrong, and what mends it."""
    _print_the_machine()
    found = problems.in_the_set_up()
    if not found:
        attempt = problems.try_jax()
        if attempt.devices is not None:
            print("JAX runs on:", attempt.devices)
        found = [attempt.problem] if attempt.problem else []
    for problem in found:
        print(f"\nProblem: {problem.cause}\n   Cure: {problem.cure}")
    if not found:
        print("Nothing is wrong.")
    return 1 if found else 0


def _print_the_machine() -> None:
    print(f"flashlib-course {flashlib.__version__} in {Path(flashlib.__file__).parent}")
    place = ", ".join(filter(None, [platform.system(), platform.machine(), system.service()]))
    print(f"Python {platform.python_version()} on {place}")
    names = (*stack.REFERENCE, *stack.cuda_plugins(), "ipywidgets")
    print(", ".join(f"{name} {stack.installed(name) or 'not installed'}" for name in names))
    print("TPU:", "attached" if system.tpu_files() else "none attached")
    print("TPU compiler:", problems.about_the_compiler())
    if devices.is_held_by_our_notebook():
        print("This notebook holds the chip, as it should, so JAX is tried here on the CPU.")
