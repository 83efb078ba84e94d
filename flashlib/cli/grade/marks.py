"""Marks every notebook, and reports to the terminal and to a CSV file."""

import csv
import textwrap
from collections.abc import Sequence
from pathlib import Path

from flashlib.checks.catalogue import exercises
from flashlib.cli.grade.submission import NotANotebook, find_notebooks, read_code
from flashlib.cli.grade.supervisor import StepLimits, mark

HEADER = ["file", *exercises()]
_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def grade(paths: Sequence[Path], table: Path | None, limits: StepLimits) -> None:
    notebooks = find_notebooks(paths)
    if table:
        _check_destination(table)
    names = [path.name for path in notebooks]
    rows = []
    for path in notebooks:
        name = path.name if names.count(path.name) == 1 else str(path)
        name = name.encode(errors="replace").decode()  # a name need not be valid Unicode
        try:
            verdicts = mark(read_code(path), limits)
        except NotANotebook as error:
            verdicts = dict.fromkeys(exercises(), f"failed: {error}")
        print(_summary(name, verdicts), flush=True)
        as_text = f"'{name}" if name.lstrip(" ").startswith(_STARTS_A_FORMULA) else name
        rows.append([as_text, *(" ".join(verdict.split()) for verdict in verdicts.values())])
    if table:
        with table.open("w", newline="", encoding="utf-8-sig") as file:  # Excel needs the BOM
            csv.writer(file).writerows([HEADER, *rows])


def _check_destination(table: Path) -> None:
    """Only an earlier table of ours may be replaced."""
    if not table.parent.is_dir():
        raise FileNotFoundError(
            f"{table.parent} is not a folder; make it, or name another for --csv"
        )
    if table.is_file() and table.stat().st_size:
        with table.open(encoding="utf-8-sig", errors="replace") as file:
            first, *columns = file.readline(10_000).strip().split(",")
        if first != "file" or not columns or not set(columns) <= set(exercises()):
            raise FileExistsError(f"{table} holds something else; name a new file for --csv")
    table.open("a").close()  # so that a file that cannot be written costs no marking


def _summary(name: str, verdicts: dict[str, str]) -> str:
    """The lessons in which something was attempted, in full."""
    if len(set(verdicts.values())) == 1 and "passed" not in verdicts.values():
        return f"{name}: {next(iter(verdicts.values()))}"
    lessons = {
        exercises()[n].lesson for n, verdict in verdicts.items() if verdict != "not attempted"
    }
    shown = {n: verdict for n, verdict in verdicts.items() if exercises()[n].lesson in lessons}
    lines = [textwrap.indent(f"{n}: {verdict}", "    ")[2:] for n, verdict in shown.items()]
    return "\n".join(
        [f"{name}: {list(shown.values()).count('passed')} of {len(shown)} passed", *lines]
    )
