"""Reports on each submission as it is marked, to the terminal and to a CSV file."""

from collections.abc import Sequence
from pathlib import Path

from flashlib.cli.grade import summaries
from flashlib.course.grade import spreadsheet
from flashlib.course.grade.collecting import collect
from flashlib.course.grade.marks import Mark, MarkSheet
from flashlib.course.grade.supervisor import StepLimits, mark


def grade(
    paths: Sequence[Path], assigned: Sequence[str], table: Path | None, limits: StepLimits
) -> None:
    handed_in = collect(paths)
    if table:
        spreadsheet.check_destination(table)
    if not any(item.is_work for item in handed_in.values()):
        reasons = "; ".join(f"{item.path}: {item.why_not}" for item in handed_in.values())
        raise FileNotFoundError(f"there is no .ipynb file, and no .py file of answers. {reasons}")
    rows = {name: item for name, item in handed_in.items() if item.has_row}
    for item in handed_in.values():
        if not (item.has_row or (table and item.path.resolve() == table.resolve())):
            print(f"{_printable(str(item.path))}: not marked: {item.why_not}")
    sheets: dict[str, MarkSheet] = {}
    try:
        for name, item in rows.items():
            if item.why_not:
                sheet = MarkSheet(dict.fromkeys(assigned, Mark(f"failed: {item.why_not}")))
            else:
                sheet = mark(item.cells, assigned, limits)
            if table:
                kept = spreadsheet.add_marks(table, _printable(name), sheet)
                sheet = sheet._replace(remarks=[*sheet.remarks, *kept])
            sheets[name] = sheet
            print(summaries.of_one_file(_printable(name), sheet), flush=True)
    except KeyboardInterrupt:
        print(f"\nStopped after {len(sheets)} of {len(rows)} files.")
        if table:
            print(f"Their rows are in {table}." if sheets else f"Nothing was written to {table}.")
        raise
    finally:
        if sheets:
            print(f"\n{summaries.of_the_class(sheets)}")


def _printable(name: str) -> str:
    """A file's name need not be valid Unicode."""
    return name.encode(errors="replace").decode()
