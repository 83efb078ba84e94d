"""`flashlib progress`: says which of a learner's exercises are left."""

import argparse

from flashlib.cli.lab import add_copy_argument
from flashlib.host import devices, system


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_copy_argument(parser)
    add = parser.add_argument
    add("--timeout", type=float, default=300, metavar="S", help="for one step (default: 300)")
    add("--memory", type=int, default=4000, metavar="MB", help="for one notebook (default: 4000)")


def run(options: argparse.Namespace) -> int:
    """Run your exercises, and list those that are left."""
    if not any((folder := options.directory / "exercises").glob("*.ipynb")):
        cure = "run `flashlib lab` first, or name your copy"
        if service := system.service():
            cure = f"on {service}, run each notebook of exercises, and its checks say what is left"
        raise FileNotFoundError(f"{folder} holds no notebooks; {cure}")
    with devices.leaving_the_chip_alone():
        from flashlib.checks.catalogue import exercises
        from flashlib.course.grade.supervisor import StepLimits
        from flashlib.course.progress import what_is_left

        limits = StepLimits(options.timeout, options.memory)
        print(f"Running the notebooks in {folder}; this may take a few minutes.", flush=True)
        left, troubles = what_is_left(folder, limits)
    for name, outcome in left.items():
        print(f"{exercises()[name].lesson} {name}: {outcome}")
    print(*troubles, f"{len(exercises()) - len(left)} passed, {len(left)} left", sep="\n")
    return 1 if left else 0
