"""The CSV file of a class's marks."""

import csv
from collections.abc import Sequence
from pathlib import Path

from flashlib.checks.catalogue import exercises
from flashlib.cli.grade.supervisor import MarkSheet

FIRST_COLUMN, LAST_COLUMN = "file", "passed"
_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


class Spreadsheet:
    """Each row is written when it is ready, and an earlier table stays until the first is."""

    def __init__(self, path: Path, assigned: Sequence[str]) -> None:
        _check_destination(path)
        self.path, self.header = path, [FIRST_COLUMN, *assigned, LAST_COLUMN]
        self.is_begun = False

    def add(self, name: str, sheet: MarkSheet) -> None:
        as_text = f"'{name}" if name.lstrip(" ").startswith(_STARTS_A_FORMULA) else name
        verdicts = [" ".join(mark.verdict.split()) for mark in sheet.marks.values()]
        row = [as_text, *verdicts, str(sheet.passes)]
        # Excel needs the BOM, which belongs at the start alone.
        mode, encoding = ("a", "utf-8") if self.is_begun else ("w", "utf-8-sig")
        with self.path.open(mode, newline="", encoding=encoding, errors="replace") as file:
            csv.writer(file).writerows([row] if self.is_begun else [self.header, row])
        self.is_begun = True


def _check_destination(path: Path) -> None:
    """Only an earlier table of ours may be replaced."""
    if not path.parent.is_dir():
        raise FileNotFoundError(
            f"{path.parent} is not a folder; make it, or name another for --csv"
        )
    if path.is_file() and path.stat().st_size and not _is_our_table(path):
        raise FileExistsError(f"{path} holds something else; name a new file for --csv")
    is_new = not (path.exists() or path.is_symlink())
    path.open("a").close()  # so that a file that cannot be written costs no marking
    if is_new:
        path.unlink()


def _is_our_table(path: Path) -> bool:
    """The first form of the table has no column for the number passed."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        header = file.readline(10_000).strip()
    first, *columns = header.removesuffix(f",{LAST_COLUMN}").split(",")
    return first == FIRST_COLUMN and bool(columns) and set(columns) <= set(exercises())
