"""`flashlib export`: notebooks for Colab and Kaggle that need nothing but themselves.

It is the way out for a machine that cannot have JAX, so it needs only nbformat and Python 3.9.
The slides and sheets of `--plan` need a few more packages, all in pure Python.
"""

import argparse
from pathlib import Path

from flashlib.course import plans


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directory", nargs="?", type=Path, metavar="DIR", help="where to write them")
    add("--repo", metavar="OWNER/NAME", help="install from this GitHub repository, with badges")
    add("--branch", help="the branch or tag of --repo (default: main)")
    add("--no-solutions", action="store_true", help="leave the solutions out")
    add("--workshop", metavar="FIRST-LAST", help="join lessons and their exercises, as in 01-07")
    add("--plan", metavar="NAME", help=f"write a teacher's kit for {', '.join(plans.PLANS)}")


def run(options: argparse.Namespace) -> int:
    """Write notebooks for Colab and Kaggle that need nothing but themselves, or a workshop."""
    from flashlib.course.export import notebooks
    from flashlib.course.export.repository import Repository

    plan = None if options.plan is None else plans.plan_named(options.plan)
    if plan and options.workshop is not None:
        raise ValueError("--plan and --workshop each choose the lessons; pass one of them")
    if not (plan or options.directory):
        raise ValueError("DIR is missing; name a folder to write the notebooks into")
    directory = options.directory or Path(f"workshop-{options.plan}")
    repository = None
    if options.repo is not None:
        repository = Repository.holding(directory, options.repo, options.branch or "main")
    elif options.branch:
        raise ValueError("--branch is a branch of --repo; pass that too")
    if plan:
        from flashlib.course.export import kit

        kit.export(plan, directory, repository, not options.no_solutions)
    else:
        notebooks.export(directory, repository, not options.no_solutions, options.workshop)
    return 0
