"""`grade --csv` on a table that is there already."""

import csv
import io
import os

import pytest

from flashlib.cli.grade import report
from flashlib.cli.main import main
from flashlib.course.grade.marks import Mark, MarkSheet
from tests.course.grading import notebook, read_table

HEADER = ["file", "spill_length", "add_tile", "passed"]
CLASS = [[f"zoë {n}.ipynb", "passed", 'failed: a, "b"; c', "1"] for n in range(27)]


@pytest.fixture
def table(tmp_path):
    return tmp_path / "marks.csv"


@pytest.fixture
def grade(tmp_path, table, monkeypatch):
    """Marks files in turn, each with these verdicts. `meanwhile` is called as each is marked."""

    def grade(*names, meanwhile=lambda name: None, **verdicts):
        def mark(cells, assigned, limits):
            meanwhile(cells[0].source)
            return MarkSheet({name: Mark(verdicts[name]) for name in assigned})

        monkeypatch.setattr(report, "mark", mark)
        for name in names:
            (tmp_path / name).write_text(notebook(name))
        paths = [str(tmp_path / name) for name in names]
        return main(["grade", *paths, "--exercises", *verdicts, "--csv", str(table)])

    return grade


def save(table, rows, encoding="utf-8-sig", **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    table.write_bytes(text.getvalue().encode(encoding))


@pytest.mark.parametrize("has_count", [True, False])
def test_a_late_file_joins_a_table_of_either_released_form(grade, table, has_count):
    save(table, [row if has_count else row[:-1] for row in [HEADER, *CLASS]])
    assert grade("late.ipynb", add_tile="passed") == 0
    assert read_table(table) == [HEADER, *CLASS, ["late.ipynb", "", "passed", "1"]]


@pytest.mark.parametrize(
    ("encoding", "dialect"),
    [
        ("utf-8", {"lineterminator": "\n", "quoting": csv.QUOTE_ALL}),
        ("utf-8-sig", {"delimiter": ";"}),
        ("utf-8", {"delimiter": "\t"}),
    ],
)
def test_what_a_teacher_added_stays_where_it_is(grade, table, encoding, dialect):
    rows = [
        ["Autumn term"],
        ["id", "File ", "add_tile", "passed", "comment", ""],
        ["007", "zoë.ipynb", "Passed", "1,5", "two\r\nlines", "=B3"],
        ["", "", "", "", "", ""],
        ["008", "long.ipynb", "failed: " + "x" * 140_000, "0", "", ""],
    ]
    save(table, rows, encoding, **dialect)
    assert grade("zoë.ipynb", add_tile="failed: no", spill_length="passed") == 0
    for row, cell in zip(rows[1:], ["spill_length", "passed", "", ""], strict=True):
        row.insert(3, cell)
    with table.open(newline="", encoding="utf-8-sig") as file:
        assert list(csv.reader(file, delimiter=dialect.get("delimiter", ","))) == rows


@pytest.mark.parametrize("correction", ["passed", "failed: copied", "not attempted", "half"])
def test_a_correction_outlasts_every_later_run(grade, table, correction, capsys):
    grade("a.ipynb", add_tile="failed: no")
    save(table, [["file", "add_tile", "passed"], ["a.ipynb", correction, "0"]])
    for verdict in ("passed", "failed: no", "failed: still no"):
        assert grade("a.ipynb", add_tile=verdict) == 0
        assert read_table(table)[1] == ["a.ipynb", correction, str(int(correction == "passed"))]
    assert f"the table keeps {correction!r} for add_tile" in capsys.readouterr().out


def test_marking_again_renews_our_own_verdicts_and_lowers_none(grade, table):
    for verdict, held in [
        ("not attempted", "not attempted"),
        ("failed: one", "failed: one"),
        ("not attempted", "failed: one"),
        ("failed: two", "failed: two"),
        ("passed", "passed"),
        ("failed: three", "passed"),
    ]:
        grade("a.ipynb", add_tile=verdict)
        assert read_table(table)[1:] == [["a.ipynb", held, str(int(held == "passed"))]]


def test_in_a_table_from_elsewhere_only_cells_with_no_mark_are_filled(grade, table):
    rows = [["a.ipynb", "not attempted", "failed: copied", "0"], ["b.ipynb", "", "", ""]]
    save(table, [HEADER, *rows])
    grade("a.ipynb", "b.ipynb", spill_length="passed", add_tile="passed")
    assert read_table(table)[1:] == [
        ["a.ipynb", "passed", "failed: copied", "1"],
        ["b.ipynb", "passed", "passed", "2"],
    ]


def test_ctrl_c_keeps_the_old_rows_the_new_and_what_was_saved_meanwhile(grade, table):
    def meanwhile(name):
        if name == "b.ipynb":
            save(table, [*read_table(table), ["on paper", "passed", "", "1"]])
        if name == "c.ipynb":
            raise KeyboardInterrupt

    save(table, [HEADER, *CLASS])
    assert grade("a.ipynb", "b.ipynb", "c.ipynb", meanwhile=meanwhile, add_tile="passed") == 130
    rows = read_table(table)
    assert rows[:28] == [HEADER, *CLASS]
    assert [row[0] for row in rows[28:]] == ["a.ipynb", "on paper", "b.ipynb"]


def test_ctrl_c_with_no_row_finished_leaves_the_table(grade, table, capsys):
    def interrupt(_):
        raise KeyboardInterrupt

    save(table, [HEADER, *CLASS])
    before = table.read_bytes()
    assert grade("a.ipynb", meanwhile=interrupt, add_tile="passed") == 130
    assert "Nothing was written" in capsys.readouterr().out
    assert table.read_bytes() == before


def test_ctrl_c_in_the_middle_of_a_write_leaves_the_table(grade, table, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    save(table, [HEADER, *CLASS])
    monkeypatch.setattr(os, "fsync", interrupt)
    assert grade("a.ipynb", add_tile="passed") == 130
    assert read_table(table) == [HEADER, *CLASS]


def test_a_name_stays_text_and_keeps_its_row_when_sheets_drops_the_quote(grade, table):
    save(table, [["file", "add_tile"], ["=1.ipynb", ""], ["'@a.ipynb", ""], ["+b.ipynb", ""]])
    grade("=1.ipynb", "@a.ipynb", add_tile="passed")
    assert [row[0] for row in read_table(table)[1:]] == ["'=1.ipynb", "'@a.ipynb", "'+b.ipynb"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"name,add_tile,passed", "holds something else"),
        (b"file", "holds something else"),
        (b"file,passed", "holds something else"),
        ("file,add_tile\nzoë.ipynb,passed".encode("cp1252"), "CSV UTF-8"),
        ("file\tadd_tile".encode("utf-16"), "CSV UTF-8"),
        (b'file,add_tile\na.ipynb,"failed\nb.ipynb,passed\n', "quotation marks"),
    ],
)
def test_any_other_file_is_refused_before_any_marking(grade, table, content, words, capsys):
    table.write_bytes(content)
    assert grade("a.ipynb", meanwhile=pytest.fail, add_tile="passed") == 2
    assert words in capsys.readouterr().err
    assert table.read_bytes() == content


def test_a_folder_is_refused_before_any_marking(grade, table):
    table.mkdir()
    assert grade("a.ipynb", meanwhile=pytest.fail, add_tile="passed") == 2


def test_a_name_keeps_its_row_however_its_accents_are_stored(grade, table):
    save(table, [["file", "add_tile"], ["zoe\u0308.ipynb", ""]])
    grade("zo\u00eb.ipynb", add_tile="passed")
    assert read_table(table)[1:] == [["zoe\u0308.ipynb", "passed", "1"]]
