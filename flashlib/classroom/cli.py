"""The `flashlib` command. Each part is imported only when it runs, so `doctor` needs no JAX."""

from __future__ import annotations

import argparse
import io
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from flashlib import host
from flashlib.classroom.setup import devices, stack

Options = argparse.Namespace


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="flashlib", description="A course on FlashAttention for TPUs."
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(run: Callable[[Options], int]) -> Callable[..., object]:
        subparser = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        subparser.set_defaults(run=run)
        return subparser.add_argument

    def take_the_copy(add: Callable[..., object]) -> None:
        about = "where your copy lives (default: my-course)"
        add("directory", nargs="?", type=Path, default=Path("my-course"), metavar="DIR", help=about)

    take_the_copy(add := command(lab))
    add("--copy-only", action="store_true", help="do not open it")
    add("--ip", default="127.0.0.1", help="the address to listen on (default: this machine only)")

    take_the_copy(command(progress))

    add = command(compare)
    add("--chip", help="the chip to estimate: v5e (default) or v6e")
    add("--lengths", nargs="+", type=int, metavar="N", help="default: 512 to 131072")
    add("--fresh", action="store_true", help="compile even what is recorded")
    about = "the source of estimates (default: the compiler or its record, else the trace)"
    add("--using", choices=("compiler", "trace"), help=about)
    add("--json", type=Path, metavar="FILE", help="also save the results in a new file")
    add("--load", nargs="+", type=Path, metavar="FILE", help="report on saved results instead")
    add("--plot", type=Path, metavar="FILE", help="a new PNG for --load (default: comparison.png)")

    add = command(export)
    add("directory", type=Path, metavar="DIR", help="where to write them")
    add("--repo", metavar="OWNER/NAME", help="install from this GitHub repository, with badges")
    add("--branch", help="the branch or tag of --repo (default: main)")
    add("--no-solutions", action="store_true", help="leave the solutions out")
    add("--workshop", metavar="FIRST-LAST", help="join lessons and their exercises, as in 01-07")

    add = command(grade)
    add("paths", nargs="+", type=Path, metavar="PATH", help="notebooks, or folders")
    add("--csv", type=Path, metavar="FILE", help="also write a table of verdicts")
    add("--timeout", type=float, default=30, metavar="S", help="for one step (default: 30)")
    add("--memory", type=int, default=4000, metavar="MB", help="for one notebook (default: 4000)")

    command(doctor)
    return parser


def lab(options: Options) -> int:
    """Copy the course, overwriting nothing, and open the copy in JupyterLab."""
    from flashlib.classroom.sharing import course, lab

    if not options.copy_only and (reasons := stack.why_no_jax()):
        raise OSError(" ".join(reasons))
    course.hand_out(course.notebooks() | course.pages(), options.directory)
    return 0 if options.copy_only else lab.serve(options.directory, options.ip)


def progress(options: Options) -> int:
    """Run your exercises under nbval, and list those that are left."""
    if not any((folder := options.directory / "exercises").glob("*.ipynb")):
        cure = "run `flashlib lab` first, or name your copy"
        if service := host.service():
            cure = f"on {service}, run each notebook of exercises, and its checks say what is left"
        raise FileNotFoundError(f"{folder} holds no notebooks; {cure}")
    with devices.leaving_the_chip_alone():
        from flashlib.classroom import progress

        return progress.progress(folder)


def compare(options: Options) -> int:
    """HBM and time of every version: measured on an attached TPU or GPU, else estimated."""
    chip, lengths, fresh, using = options.chip, options.lengths, options.fresh, options.using
    if options.load and (chip or lengths or fresh or using or options.json):
        raise ValueError("--load reports on files as they are; pass it alone, or with --plot")
    if fresh and using == "trace":
        raise ValueError("--fresh compiles, and --using trace does not; pass one of them")
    if options.plot and not (options.load and options.plot.suffix.lower() == ".png"):
        raise ValueError("--plot names the picture of --load; pass both, and end its name in .png")
    for flag, path in (("--json", options.json), ("--plot", options.plot)):
        if path and path.exists():
            raise FileExistsError(f"{path} exists already; name a new file for {flag}")
        if path and not path.parent.is_dir():
            raise OSError(f"{path.parent} is not a folder; make it, or name another for {flag}")

    if options.load:
        with devices.leaving_the_chip_alone():
            from flashlib.classroom.results import pooling

            return pooling.pool(options.load, options.plot or Path("comparison.png"))

    devices.take_the_chip(options.as_typed)
    from flashlib.classroom.results import comparing

    comparing.print_comparison(chip or "v5e", lengths, fresh, options.json, using)
    return 0


def export(options: Options) -> int:
    """Write notebooks for Colab and Kaggle that need nothing but themselves."""
    from flashlib.classroom.sharing import export
    from flashlib.classroom.sharing.repository import Repository

    repository = None
    if options.repo is not None:
        repository = Repository.holding(options.directory, options.repo, options.branch or "main")
    elif options.branch:
        raise ValueError("--branch is a branch of --repo; pass that too")
    export.export(options.directory, repository, not options.no_solutions, options.workshop)
    return 0


def grade(options: Options) -> int:
    """Mark notebooks. This runs their code, and is no sandbox."""
    with devices.leaving_the_chip_alone():
        from flashlib.classroom.grading import report, supervisor

        report.grade(options.paths, options.csv, supervisor.Limits(options.timeout, options.memory))
    return 0


def doctor(options: Options) -> int:
    """Say what is installed and attached, what is wrong, and what mends it."""
    from flashlib.classroom.setup import doctor

    return doctor.doctor()


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    options = build_parser().parse_args(arguments)
    options.as_typed = shlex.join(["flashlib", *arguments])
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot take ≥, or any name
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        return options.run(options)
    except (ValueError, OSError) as error:
        print(f"flashlib {options.command}: {error}", file=sys.stderr)
        return 2
    except ImportError as error:
        print(f"flashlib {options.command}: {error}. {_cure_for(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _cure_for(error: ImportError) -> str:
    package = (error.name or "").partition(".")[0]
    if package != "nbformat" and (reasons := stack.why_no_jax()):  # `export` needs that alone
        return " ".join(reasons)
    if package in ("nbformat", "nbval", "pytest"):  # no lesson needs these, so doctor passes them
        return f"To install it: pip install {package}"
    return "`flashlib doctor` says what to install."
