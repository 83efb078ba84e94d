"""`flashlib export`: notebooks for Colab and Kaggle that need nothing but themselves.

It is the way out for a machine that cannot have JAX, so it needs only nbformat and Python 3.9.
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directory", type=Path, metavar="DIR", help="where to write them")
    add("--repo", metavar="OWNER/NAME", help="install from this GitHub repository, with badges")
    add("--branch", help="the branch or tag of --repo (default: main)")
    add("--no-solutions", action="store_true", help="leave the solutions out")
    add("--workshop", metavar="FIRST-LAST", help="join lessons and their exercises, as in 01-07")


def run(options: argparse.Namespace) -> int:
    """Write notebooks for Colab and Kaggle that need nothing but themselves."""
    from flashlib.cli.export import notebooks
    from flashlib.cli.export.repository import Repository

    repository = None
    if options.repo is not None:
        repository = Repository.holding(options.directory, options.repo, options.branch or "main")
    elif options.branch:
        raise ValueError("--branch is a branch of --repo; pass that too")
    notebooks.export(options.directory, repository, not options.no_solutions, options.workshop)
    return 0
