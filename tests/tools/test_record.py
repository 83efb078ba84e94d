import json
import os
import shutil
import subprocess
import sys

import jax.numpy as jnp
import nbformat
import pytest

import flashlib
from flashlib import measure
from flashlib.host import stack
from flashlib.measure.compiler import recorded, worker
from flashlib.measure.compiler.report import Report
from tests.measure.compiling import on_the_reference_stack
from tools import lessons, modules, record

CELL = """
import jax.numpy as jnp
from flashlib import measure
x = measure.shaped(4096, 4096)
measure.estimate(jnp.matmul, x, x)"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A copy of the record, which the tools write in its place."""
    copy = shutil.copytree(recorded.FOLDER, tmp_path / "recorded")
    monkeypatch.setenv("FLASHLIB_COMPILER", "off")
    monkeypatch.setattr(recorded, "FOLDER", copy)
    monkeypatch.setattr(recorded, "table", recorded.table.__wrapped__)
    return copy


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def lesson(path, code):
    path.parent.mkdir(exist_ok=True)
    cells = [nbformat.v4.new_markdown_cell("# Title"), nbformat.v4.new_code_cell(code)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=lessons.METADATA), path)
    return path


@pytest.mark.parametrize("name", record.SCRIPTS)
def test_keeps_its_figures(name, monkeypatch):
    """tools/record_plugin.py does the same for each notebook."""
    monkeypatch.setenv("FLASHLIB_COMPILER", "off")
    entries = record.run_script(name)
    assert entries
    assert record.faults(name, entries) == []


def test_the_index_has_no_part_that_nothing_verifies():
    assert recorded.index().keys() <= {*record.SCRIPTS, *map(record.name_of, record.notebooks())}


def test_each_way_of_losing_a_figure_is_a_fault():
    (first, *rest) = entries = record.run_script("released")
    for changed, words in [
        ([first | {"is_recorded": False}, *rest], "no recorded figure: add(block=(8, 128))"),
        ([*entries, first | {"source": "renamed"}], "run `make record ONLY=released`"),
        ([first | {"program": rest[0]["program"]}, *rest], "the index is out of date"),
        (rest, "no longer priced: add(block=(8, 128))"),
    ]:
        assert words in record.faults("released", changed)[0]


@on_the_reference_stack
def test_only_a_program_that_calls_the_library_may_lack_a_row(monkeypatch):
    def script(_):
        x = measure.shaped(1, 136, 1, 8)
        return [measure.estimate(fn, x, x, x) for fn in (flashlib.attention, jnp.clip)]

    monkeypatch.setenv("FLASHLIB_COMPILER", "off")
    monkeypatch.setitem(record.SCRIPTS, "new", script)
    (fault,) = record.faults("new", record.run_script("new"))
    assert fault.startswith("no recorded figure: clip")


def test_a_lesson_whose_output_is_ignored_still_fails_without_its_figures(tmp_path):
    path = lesson(tmp_path / "notebooks/99_new.ipynb", CELL.replace("matmul", "subtract"))
    command = [sys.executable, "-m", "pytest", "-p", "tools.record_plugin", "--nbval-lax", path]
    environment = os.environ | {"FLASHLIB_COMPILER": "off"}
    result = subprocess.run(
        command, cwd=record.ROOT, env=environment, capture_output=True, text=True
    )
    assert "1 failed, 1 passed" in result.stdout
    assert "no recorded figure: subtract on 2 x bfloat16[4096,4096]; v5e" in result.stdout


@on_the_reference_stack
class TestMakeLessons:
    @pytest.fixture
    def make_lessons(self, folder, tmp_path, monkeypatch):
        (module := tmp_path / "module.py").write_text("as it was")
        monkeypatch.setattr(modules, "taught", lambda: {module: {}})
        monkeypatch.setattr(modules, "main", lambda: module.write_text("from the lesson"))

        def make_lessons(*paths):
            monkeypatch.setattr(sys, "argv", ["lessons", *map(str, paths)])
            lessons.main()

        return make_lessons

    def test_runs_without_the_compiler(self, make_lessons, folder, tmp_path):
        table = (folder / recorded.TABLE).read_bytes()
        make_lessons(path := lesson(tmp_path / "notebooks/98_kept.ipynb", CELL))
        assert "96 MiB  compiled" in path.read_text(encoding="utf-8")
        assert len(recorded.index()["notebooks/98_kept.ipynb"]) == 1
        assert (folder / recorded.TABLE).read_bytes() == table

    @pytest.mark.parametrize("use", ["", ".recorded.split()"], ids=["shown", "used"])
    def test_writes_nothing_if_a_program_is_missed(self, make_lessons, tmp_path, use):
        kept = lesson(tmp_path / "notebooks/98_kept.ipynb", CELL)
        lost = lesson(
            tmp_path / "notebooks/99_lost.ipynb", CELL.replace("matmul", "subtract") + use
        )
        before = contents(tmp_path)
        with pytest.raises(SystemExit, match=r"(?s)Nothing was written.*99_lost.*subtract on"):
            make_lessons(kept, lost)
        assert contents(tmp_path) == before


@on_the_reference_stack
def test_what_a_compiler_says_is_added_once_and_replaces_no_row(folder, monkeypatch):
    """The compiler is a stand-in, which gives whatever footprint it is told to."""
    table, x = folder / recorded.TABLE, measure.shaped(8, 128)
    before = table.read_text(encoding="utf-8")
    monkeypatch.setitem(record.SCRIPTS, "new", lambda _: measure.estimate(jnp.sinh, x))
    with monkeypatch.context() as compiling:
        compiling.setattr(stack, "has_compiler", lambda: True)
        compiling.setattr(recorded.metadata, "version", lambda _: "1")
        for footprint in (5, 5, 7):
            compiling.setattr(worker, "ask", lambda _, size=footprint: Report(size, 0))
            record.store({"new": record.run_script("new")})
    added = table.read_text(encoding="utf-8").removeprefix(before).splitlines()
    assert [json.loads(row)["report"]["footprint"] for row in added] == [5, 7]
    reading = measure.estimate(jnp.sinh, x, using="compiler")
    assert (reading.footprint.value, reading.recorded) == (7, "jax 1, libtpu 1")
