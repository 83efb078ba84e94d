"""The CSV file of a class's marks, which is the teacher's as much as ours.

A receipt beside it holds each cell as we wrote it. A cell that differs is the teacher's.
"""

import csv
import dataclasses
import io
import json
import shutil
import tempfile
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from flashlib.checks.catalogue import exercises
from flashlib.course.grade.marks import NOT_ATTEMPTED, PASSED, MarkSheet
from flashlib.host.writing import write_whole

NAME_COLUMN, COUNT_COLUMN = "file", "passed"
_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")
_DELIMITERS = ",;\t"  # a spreadsheet saves with semicolons where the comma is the decimal point
_LONGEST_CELL = 2**31 - 1  # a verdict may quote a student's error, of any length


@dataclasses.dataclass
class MarksTable:
    title: list[list[str]]  # any rows above the header
    header: list[str]
    rows: list[list[str]]
    delimiter: str = ","

    @property
    def columns(self) -> list[str]:
        return list(map(_plain, self.header))

    def add_columns(self, assigned: Sequence[str]) -> None:
        lines = [self.header, *self.rows]
        width = max(map(len, lines))
        for line in lines:
            line += [""] * (width - len(line))
        if COUNT_COLUMN not in self.columns:  # as in the first release's tables
            for row in self.rows:
                row.append(self.count(row) if any(row) else "")
            self.header.append(COUNT_COLUMN)
        for name in assigned:
            if name not in self.columns:
                place = self.columns.index(COUNT_COLUMN)
                for line in lines:
                    line.insert(place, name if line is self.header else "")

    def row_for(self, name: str) -> list[str]:
        """A new one, at the end, if there is none."""
        place = self.columns.index(NAME_COLUMN)
        for row in self.rows:
            row[place] = _as_text(row[place])  # Google Sheets saves a name without its quote
        if found := [row for row in self.rows if _spelling(row[place]) == _spelling(name)]:
            return found[0]
        self.rows.append(row := [""] * len(self.header))
        row[place] = _as_text(name)
        return row

    def count(self, row: Sequence[str]) -> str:
        cells = zip(self.columns, map(_plain, row), strict=True)
        return str(sum(cell == PASSED.verdict for column, cell in cells if column in exercises()))

    def encode(self) -> bytes:
        text = io.StringIO()
        csv.writer(text, delimiter=self.delimiter).writerows([*self.title, self.header, *self.rows])
        return text.getvalue().encode("utf-8-sig")  # Excel needs the BOM


def check_destination(path: Path) -> None:
    """So that a table that cannot be read or written costs no marking."""
    if not path.parent.is_dir():
        raise FileNotFoundError(
            f"{path.parent} is not a folder; make it, or name another for --csv"
        )
    _read_table(path)
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
        if path.exists():
            path.open("a").close()
    except OSError as error:
        raise OSError(
            f"{path} cannot be written ({error.strerror}); close it, or name another for --csv"
        ) from error


def add_marks(path: Path, name: str, sheet: MarkSheet) -> list[str]:
    """Returns a remark for each cell that keeps something other than what we found."""
    table = _read_table(path)  # each time, since the teacher may have saved it meanwhile
    receipt_path = path.with_name(f".{path.name}.flashlib-receipt")
    receipt = _read_receipt(receipt_path) if table.rows else {}
    table.add_columns(list(sheet.marks))
    row, remarks = table.row_for(name), []

    def enter(column: str, new: str, replaceable: Sequence[str]) -> None:
        place = table.columns.index(column)
        if row[place].strip() in ("", *replaceable):
            row[place] = receipt[f"{name}:{column}"] = new
        elif _plain(row[place]) != _plain(new):
            remarks.append(
                f"the table keeps {row[place]!r} for {column}; to replace that, empty the cell "
                "and run this again"
            )

    count_before = table.count(row)
    for exercise, mark in sheet.marks.items():
        ours = receipt.get(f"{name}:{exercise}", NOT_ATTEMPTED.verdict)
        # Next week's notebook, or another student's, may come under the same name.
        may_renew = mark.is_attempt and ours != PASSED.verdict
        verdict = " ".join(mark.verdict.split()).encode(errors="replace").decode()
        enter(exercise, verdict, [ours] if may_renew else [])
    enter(COUNT_COLUMN, table.count(row), [count_before, receipt.get(f"{name}:{COUNT_COLUMN}", "")])
    write_whole(path, table.encode(), replace=True)
    write_whole(receipt_path, json.dumps(receipt).encode(), replace=True)
    shutil.copymode(path, receipt_path)  # it is as private as the marks
    return remarks


def _read_table(path: Path) -> MarksTable:
    if path.exists() and not path.is_file():
        raise FileExistsError(f"{path} is not a file; name a new file for --csv")
    try:
        text = path.read_bytes().decode("utf-8-sig") if path.exists() else ""
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not text in UTF-8; save it as CSV UTF-8, or name a new file for --csv"
        ) from error
    if not text.strip():
        return MarksTable([], [NAME_COLUMN], [])
    csv.field_size_limit(_LONGEST_CELL)
    for delimiter in _DELIMITERS:
        lines = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        if (start := next((n for n, line in enumerate(lines) if _is_header(line)), None)) is None:
            continue
        try:
            rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True))
        except csv.Error as error:
            raise ValueError(
                f"{path} is damaged ({error}); pair its quotation marks, or name a new file for "
                "--csv"
            ) from error
        return MarksTable(rows[:start], rows[start], rows[start + 1 :], delimiter)
    raise FileExistsError(
        f"{path} holds something else: no row has the heading {NAME_COLUMN!r} and an exercise's "
        "name; name a new file for --csv"
    )


def _read_receipt(path: Path) -> dict[str, str]:
    """Without one, every mark counts as the teacher's, so nothing is lost."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _is_header(line: Sequence[str]) -> bool:
    columns = set(map(_plain, line))
    return NAME_COLUMN in columns and not columns.isdisjoint(exercises())


def _plain(cell: str) -> str:
    return cell.strip().lower()


def _spelling(name: str) -> str:
    """macOS may store an accent apart from its letter."""
    return unicodedata.normalize("NFC", _as_text(name).strip())


def _as_text(name: str) -> str:
    return f"'{name}" if name.lstrip(" ").startswith(_STARTS_A_FORMULA) else name
