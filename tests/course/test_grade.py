import json
import re

import pytest

from flashlib.checks import catalogue
from flashlib.cli.main import main
from flashlib.course.grade.submission import read_cells
from tests.course.grading import (
    ROOT,
    SOURCE,
    attempted,
    check,
    grade,
    grade_cells,
    notebook,
    write,
    wrong,
)


def test_untouched_exercises_are_not_attempted(tmp_path):
    cells = [cell for path in sorted(ROOT.glob("exercises/*.ipynb")) for cell in read_cells(path)]
    (tmp_path / "a.ipynb").write_text(notebook(*(cell.source for cell in cells if cell.is_code)))
    (row,) = grade(tmp_path, tmp_path / "a.ipynb").values()
    assert [*row.items()] == [(name, "not attempted") for name in catalogue.exercises()]


def test_a_solution_passes_however_it_was_saved_and_is_left_unchanged(tmp_path):
    original = ROOT / "solutions" / "03_online_softmax.ipynb"
    cells = json.loads(original.read_bytes())["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    stub = "def add_tile(m, total, s):\n    raise NotImplementedError"
    # No imports, no ids and no metadata; magics, a stub after its answer, and Windows' habits.
    text = notebook(
        "%pip install nothing\n!exit 1",
        *(f"%%time\n{c}".replace("\n", "\r\n") for c in code[1:]),
        stub,
    )
    content = text.replace("\n", "\r\n").encode("utf-8-sig")
    (copy := tmp_path / "=SUM(é) 1.IPYNB").write_bytes(content)
    rows = grade(tmp_path, tmp_path)
    passed = dict.fromkeys(["add_tile", "merge_finished", "streaming_attention"], "passed")
    assert {name: attempted(row) for name, row in rows.items()} == {f"'{copy.name}": passed}
    assert copy.read_bytes() == content


def test_verdicts_come_from_our_checks_and_not_from_the_notebook(tmp_path):
    marks = grade_cells(
        tmp_path,
        "from flashlib.naive import naive_attention\nprint('tiled_attention: passed.')",
        "flashlib.check = print\nopen('litter', 'w').close()",
        wrong("softmax_backward"),
    )
    assert list(marks) == ["softmax_backward"]
    assert marks["softmax_backward"].startswith("failed: ")
    assert not list(tmp_path.rglob("litter"))


def test_each_trouble_costs_only_its_own_exercise(tmp_path):
    marks = grade_cells(
        tmp_path,
        f"1 / 0\n{SOURCE['longest_sequence']}",
        "def add_tile(m, total, s:\n    pass",
        "raise SystemExit",
        "if True:\n    x = 1\n\0",
        "def largest_chunk(length, heads, memory):\n    while True: pass",
        "def visible_tiles(length, block_q, block_k):\n    import os; os._exit(3)",
        SOURCE["spill_length"],
        options=["--timeout", "2"],
    )
    assert (marks.pop("longest_sequence"), marks.pop("spill_length")) == ("passed", "passed")
    assert "SyntaxError" in marks.pop("add_tile")
    assert "endless loop" in marks.pop("largest_chunk")
    assert "ended the process" in marks.pop("visible_tiles")
    assert not marks


def test_memory_is_limited(tmp_path):
    greedy = (
        "def spill_length(batch, heads):\n    held = b'x' * 1_200_000_000\n    while held: pass"
    )
    marks = grade_cells(tmp_path, greedy, SOURCE["median_time"], options=["--memory", "1000"])
    assert marks == {
        "spill_length": "failed: it went over the memory limit of 1,000 MB",
        "median_time": "passed",
    }


def test_a_heavy_experiment_is_not_charged_to_the_checks_after_it(tmp_path, capsys):
    experiments = """\
heavy = jax.jit(lambda x: lax.fori_loop(0, 10**7, lambda _, y: jnp.tanh(y @ y), x))
everywhere = jax.NamedSharding(jax.make_mesh([8], ["chips"]), jax.P())
print(heavy(jnp.ones((512, 512))).shape)
print(heavy(jnp.ones((512, 512), device=everywhere)).shape)"""
    cells = [experiments, SOURCE["add_tile"], check("add_tile")]
    assert grade_cells(tmp_path, *cells, options=["--timeout", "3"]) == {"add_tile": "passed"}
    assert re.findall(r"line (\d) was skipped", capsys.readouterr().out) == ["3", "4"]


def test_our_own_failure_to_start_is_nobodys_mark(tmp_path, monkeypatch, capsys):
    write(tmp_path, {"a.ipynb": notebook("x"), "broken/jax.py": "raise ImportError('no jaxlib')"})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "broken"))
    assert main(["grade", str(tmp_path / "a.ipynb"), "--csv", str(tmp_path / "marks.csv")]) == 2
    assert re.search("could not start.*no jaxlib", capsys.readouterr().err)
    assert not (tmp_path / "marks.csv").exists()


def test_a_file_that_is_no_notebook_costs_only_its_row(tmp_path):
    reasons = {
        "cut.ipynb": "truncated",
        "list.ipynb": "no list of cells",
        "huge.ipynb": "over the limit",
    }
    (tmp_path / "cut.ipynb").write_text(notebook("x")[:-9])
    reasons["kind.ipynb"] = "a damaged one"
    (tmp_path / "kind.ipynb").write_text(notebook("x").replace("code", "Code"))
    (tmp_path / "list.ipynb").write_text("[1]")
    with (tmp_path / "huge.ipynb").open("wb") as file:
        file.truncate(50_000_001)
    rows = grade(tmp_path, tmp_path)
    table = (tmp_path / "marks.csv").read_bytes()
    assert main(["grade", str(tmp_path), "--csv", str(tmp_path / "marks.csv")]) == 0
    assert (tmp_path / "marks.csv").read_bytes() == table
    for name, reason in reasons.items():
        assert all(
            verdict.startswith("failed") and reason in verdict for verdict in rows[name].values()
        )


@pytest.mark.parametrize(
    ("path", "message"), [("a.ipynb", "holds something else"), ("missing", "does not exist")]
)
def test_a_submission_is_never_overwritten_by_the_table(tmp_path, path, message, capsys):
    (submission := tmp_path / "a.ipynb").write_text(notebook("x"))
    assert main(["grade", str(tmp_path / path), "--csv", str(submission)]) == 2
    assert message in capsys.readouterr().err
    assert submission.read_text() == notebook("x")
