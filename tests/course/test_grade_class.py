"""What a teacher gets for a whole class: the files, the totals, the table and the mistakes."""

import contextlib
import io
import re

import pytest

from flashlib.checks import catalogue
from flashlib.cli.main import main
from tests.course.grading import SOURCE, calling, notebook, read_table, right, write

UNSCALED = """def naive_attention(q, k, v):
    s = q @ k.T
    weights = jnp.exp(s - s.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True) @ v"""
SCRIPT = [right("spill_length", "kernel"), calling("spill_length", "kernel"), "kernel = None"]
FILES = {
    "alice.ipynb": notebook(UNSCALED.replace("q @ k.T", "q @ k.T; return"), SOURCE["step_bytes"]),
    "bob.ipynb": notebook(UNSCALED, SOURCE["longest_sequence"]),
    "carol/Untitled.ipynb": notebook(UNSCALED),
    "dan.py": "!pip --version\n" + "\n# %%\n".join(SCRIPT),
    "carol/plot.png": "",
    "carol/tidy.py": "",
    "carol/venv/pyvenv.cfg": "",
    "carol/venv/lib/a.py": SOURCE["spill_length"],
    "erin.zip": "",
    "frank.ipynb.txt": notebook(),
    ".ipynb_checkpoints/bob-checkpoint.ipynb": notebook(),
}


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    write(folder := tmp_path_factory.mktemp("class [2026]"), FILES)
    (folder / "gina").mkdir()
    (table := folder / "marks.csv").write_text("", "utf-8-sig")
    options = ["--exercises", "spill_length", "--lessons", "1", "--csv", str(table)]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(["grade", str(folder), *options]) == 0
    return read_table(table), printed.getvalue()


def test_everyone_is_marked_out_of_what_was_assigned(marked):
    (header, *rows), printed = marked
    first_lesson = [exercise.name for exercise in catalogue.lessons()[0].exercises]
    assert header == ["file", *first_lesson, "spill_length", "passed"]
    totals = {"alice.ipynb": "0", "bob.ipynb": "1", "carol/Untitled.ipynb": "0", "dan.py": "1"}
    totals |= dict.fromkeys(["erin.zip", "frank.ipynb.txt", "gina"], "0")
    assert {row[0]: row[-1] for row in rows} == totals
    assert dict(re.findall(r"^(\S+): (\d) of 5 passed", printed, re.M)) == totals


def test_each_file_that_is_not_marked_is_named_with_the_reason(marked):
    reasons = dict(re.findall(r"([\w.]+): not marked: (.*)", marked[1]))
    assert list(reasons) == ["plot.png", "tidy.py", "venv"]
    assert "names no exercise" in reasons["tidy.py"]
    verdicts = {name: verdict for name, verdict, *_ in marked[0]}
    assert verdicts["erin.zip"].startswith("failed: the zip cannot be opened")
    assert verdicts["frank.ipynb.txt"].startswith("failed: it is no .ipynb")
    assert verdicts["gina"] == "failed: it holds nothing to mark"


def test_the_summary_ends_with_the_commonest_mistakes_in_words(marked):
    heading, first, second = marked[1].splitlines()[-3:]
    assert heading == "Commonest mistakes:"
    assert re.match(r"  2 of 7, in naive_attention \(\w+\): .*scale", first)
    assert second.startswith("  1 of 7, in naive_attention (")


def test_with_nothing_assigned_everyone_is_marked_out_of_the_course(tmp_path, capsys):
    write(tmp_path, {"a.ipynb": "{"})
    assert main(["grade", str(tmp_path)]) == 0
    totals = re.findall(r": \d of (\d+) passed", capsys.readouterr().out)
    assert totals == [str(len(catalogue.exercises()))]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--lessons", "01", "99"], "'99'; pass lessons with exercises, from 01"),
        (["--lessons", "00"], "from 01"),
        (["--lessons", "04-02"], "01-04"),
        (["--exercises", "add_tiles"], "the nearest are add_tile"),
    ],
)
def test_an_unknown_assignment_is_refused_before_any_work(options, message, tmp_path, capsys):
    write(tmp_path, {"a.ipynb": notebook()})
    assert main(["grade", str(tmp_path), *options, "--csv", str(tmp_path / "marks.csv")]) == 2
    out, err = capsys.readouterr()
    assert message in err
    assert not out and not (tmp_path / "marks.csv").exists()
