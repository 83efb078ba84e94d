"""`flashlib grade`: marks a class's notebooks, each in a process of its own."""

import argparse
from pathlib import Path

from flashlib.course import plans
from flashlib.host import devices


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="notebooks, .py files, folders or zips")
    for flag, metavar, about in (
        ("--lessons", "NN", "mark out of these lessons' exercises, as in 01 02 or 01-04"),
        ("--exercises", "NAME", "mark out of these exercises, and those of any --lessons"),
    ):
        add(flag, nargs="+", action="extend", default=[], metavar=metavar, help=about)
    add("--plan", metavar="NAME", help=f"mark out of the exercises of {', '.join(plans.PLANS)}")
    add("--csv", type=Path, metavar="FILE", help="also add the verdicts to this table")
    add("--timeout", type=float, default=30, metavar="S", help="for one step (default: 30)")
    add("--memory", type=int, default=4000, metavar="MB", help="for one notebook (default: 4000)")


def run(options: argparse.Namespace) -> int:
    """Mark notebooks. This runs their code, and is no sandbox."""
    planned = [] if options.plan is None else plans.plan_named(options.plan).exercises
    with devices.leaving_the_chip_alone():
        from flashlib.cli.grade import report
        from flashlib.course.grade import assignment, supervisor

        assigned = assignment.assigned_exercises(options.lessons, [*options.exercises, *planned])
        limits = supervisor.StepLimits(options.timeout, options.memory)
        report.grade(options.paths, assigned, options.csv, limits)
    return 0
