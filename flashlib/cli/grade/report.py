"""Reports on each submission as it is marked, to the terminal and to a CSV file."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from flashlib.cli.grade import summaries
from flashlib.course.grade import spreadsheet
from flashlib.course.grade.collecting import collect
from flashlib.course.grade.supervisor import MarkSheet, StepLimits, mark


def grade(
    paths: Sequence[Path], assigned: Sequence[str], table: Path | None, limits: StepLimits
) -> None:
    handed_in = collect(paths)
    if table:
        spreadsheet.check_destination(table)
    for path, reason in handed_in.passed_over.items():
        if not (table and path.resolve() == table.resolve()):
            print(f"{_printable(str(path))}: not marked: {reason}")
    if not handed_in.names:
        raise FileNotFoundError(
            f"there is no .ipynb file in {', '.join(map(str, paths))}, and no .py file of answers"
        )
    sheets: dict[str, MarkSheet] = {}
    try:
        for path, name in handed_in.names.items():
            sheet = mark(path, assigned, limits)
            if table:
                kept = spreadsheet.add_marks(table, _printable(name), sheet)
                sheet = dataclasses.replace(sheet, remarks=[*sheet.remarks, *kept])
            sheets[name] = sheet
            print(summaries.of_one_file(_printable(name), sheet), flush=True)
    except KeyboardInterrupt:
        print(f"\nStopped after {len(sheets)} of {len(handed_in.names)} files.")
        if table:
            print(f"Their rows are in {table}." if sheets else f"Nothing was written to {table}.")
        raise
    finally:
        if sheets:
            print(f"\n{summaries.of_the_class(sheets)}")


def _printable(name: str) -> str:
    """A file's name need not be valid Unicode."""
    return name.encode(errors="replace").decode()
