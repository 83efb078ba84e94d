"""`flashlib export`: notebooks for Colab and Kaggle that need nothing but themselves.

It is the way out for a machine that cannot have JAX, so it needs only nbformat and Python 3.9.
The sheets of `--plan` need a few more packages, all in pure Python, and only its slides need JAX.
"""

from __future__ import annotations

import argparse
import dataclasses
import importlib.util
from pathlib import Path

from flashlib.cli.lab import tally
from flashlib.course import contents, plans

KAGGLE_LIMIT_BYTES = 1_000_000
LONGEST_TITLE = 100  # characters, which fill about four lines of the first slide
NO_SLIDES = (
    "The slides are not among them, since their pictures need JAX. For those, run this command "
    "where the course is installed: on Colab, for instance."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directory", nargs="?", type=Path, metavar="DIR", help="where to write them")
    add("--repo", metavar="OWNER/NAME", help="install from this GitHub repository, with badges")
    add("--branch", help="the branch or tag of --repo (default: main)")
    add("--no-solutions", action="store_true", help="leave the solutions out")
    add("--workshop", metavar="FIRST-LAST", help="join lessons and their exercises, as in 01-07")
    add("--plan", metavar="NAME", help=f"write a teacher's kit for {', '.join(plans.PLANS)}")
    add("--title", metavar="TEXT", help="your own title for the slides and sheets of --plan")


def run(options: argparse.Namespace) -> int:
    """Write notebooks for Colab and Kaggle that need nothing but themselves, or a workshop."""
    from flashlib.course.export import notebooks
    from flashlib.course.export.repository import Repository

    plan = None if options.plan is None else plans.plan_named(options.plan)
    if plan and options.workshop is not None:
        raise ValueError("--plan and --workshop each choose the lessons; pass one of them")
    if options.title is not None:
        plan = _retitled(plan, options.title)
    if not (plan or options.directory):
        raise ValueError("DIR is missing; name a folder to write the notebooks into")
    directory = options.directory or Path(f"workshop-{options.plan}")
    repository, with_solutions = None, not options.no_solutions
    if options.repo is not None:
        repository = Repository.holding(directory, options.repo, options.branch or "main")
    elif options.branch:
        raise ValueError("--branch is a branch of --repo; pass that too")
    has_jax = importlib.util.find_spec("jax") is not None
    if plan:
        from flashlib.course.export import kit

        files = kit.export(plan, repository, with_solutions, with_slides=has_jax)
    else:
        files = notebooks.export(repository, with_solutions, options.workshop)
    has_lessons = not plan or plan.lessons  # which refer to the pages
    is_whole = _write(files | (contents.pages() if has_lessons else {}), directory)
    solutions = [*directory.glob("solutions/*.ipynb"), *directory.glob("*_solutions.ipynb")]
    if solutions and not with_solutions:
        print(f"Beware: {directory} still holds solutions. Export into an empty folder.")
    elif not is_whole:
        print("For a whole set with these options, export into an empty folder.")
    elif repository:
        print(
            f"Push them as {repository.folder}/ on the {repository.branch} branch of "
            f"{repository.name}. The first is then at\n  {repository.on_colab(next(iter(files)))}"
        )
    else:
        print("Upload any one of the notebooks to Colab or Kaggle, and run it.")
    if plan:
        timetable = directory / f"{plan.name}_timetable.html"
        print(f"Open {timetable} first: it says what each file is for.")
    if plan and not has_jax:
        print(NO_SLIDES)
    return 0


def _retitled(plan: plans.Plan | None, title: str) -> plans.Plan:
    if plan is None:
        raise ValueError("--title is the title of a workshop's kit; pass --plan too")
    title = " ".join(title.split())
    if not 0 < len(title) <= LONGEST_TITLE:
        raise ValueError(f"--title has {len(title)} characters; pass 1 to {LONGEST_TITLE}")
    return dataclasses.replace(plan, title=title)


def _write(files: dict[str, bytes], directory: Path) -> bool:
    """False if any file was left as it was, though it differs."""
    written, kept = contents.hand_out(files, directory)
    print(tally(directory, written, same=len(files) - written - len(kept)))
    if kept:
        print("Left alone, since they differ from these; move one away to get it afresh:")
        print(*(f"  {path}" for path in kept), sep="\n")
    for file, content in files.items():
        if file.endswith(".ipynb") and len(content) >= KAGGLE_LIMIT_BYTES:
            print(f"{file} is over 1 MB, which Kaggle refuses; for Kaggle, join fewer lessons.")
    return not kept
