"""Finds the command that was asked for, runs it, and turns its errors into a line and a status."""

from __future__ import annotations

import argparse
import io
import shlex
import sys
from collections.abc import Sequence

from flashlib.cli import compare, doctor, export, grade, lab, progress
from flashlib.host import stack

COMMANDS = {
    "lab": lab,
    "progress": progress,
    "compare": compare,
    "export": export,
    "grade": grade,
    "doctor": doctor,
}
_FOR_A_PLAN = {
    "bs4": "beautifulsoup4",
    "jinja2": "jinja2",
    "latex2mathml": "latex2mathml",
    "markdown_it": "markdown-it-py",
    "mdit_py_plugins": "mdit-py-plugins",
    "pygments": "pygments",
    "sphinx-revealjs": "sphinx-revealjs",
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="flashlib", description="A course on FlashAttention for TPUs."
    )
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        about = command.run.__doc__
        command.add_arguments(subparsers.add_parser(name, help=about, description=about))
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    options = build_parser().parse_args(arguments)
    options.as_typed = shlex.join(["flashlib", *arguments])
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot take ≥, or any name
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        return COMMANDS[options.command].run(options)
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
    if package in _FOR_A_PLAN:
        return f"To install all that --plan needs: pip install {' '.join(_FOR_A_PLAN.values())}"
    if package != "nbformat" and (reasons := stack.why_no_jax()):  # `export` needs that alone
        return " ".join(reasons)
    if package == "nbformat":  # no lesson needs it, so doctor passes it
        return f"To install it: pip install {package}"
    return "`flashlib doctor` says what to install."
