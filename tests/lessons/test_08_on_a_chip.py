"""Lesson 08 and `flashlib compare`, from end to end on stand-in devices.

Every measurement here is made up: a stand-in takes a fixed multiple of the estimate.
"""

import ast
import contextlib
import dataclasses
import io
import re
import sys
from pathlib import Path

import IPython.display
import nbformat
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from flashlib import measure
from flashlib.classroom import Table, claims, scoreboards
from flashlib.cli.main import main
from flashlib.measure import CHIPS, Workload
from flashlib.measure.comparison import results_file
from flashlib.measure.comparison.correctness import ValueCheck
from flashlib.measure.comparison.versions import COMPARED
from tests.classroom.drawing import words
from tests.stand_in import KINDS, attached
from tools import record

LESSON = nbformat.read(record.ROOT / "notebooks/08_measurements.ipynb", as_version=4)
CELLS = [cell.source for cell in LESSON.cells[2:] if cell.cell_type == "code"]
# These are the same whatever is attached, so one kind runs them.
ALWAYS_ESTIMATED = ("figures.ladder(", "one_head = ")
ONLY_ON_THE_CPU = "agree(ours"
TPUS = ["v5e", "v6e", "eight v5e", "unknown"]
OUR_CHIPS = TPUS[:3]
FIRST_CHART, SWEEP_FILE = "whoever holds", "flashlib-sweep.json"


@dataclasses.dataclass
class Shown:
    """What a cell showed, and the stand-in's clock when it ended."""

    text: str
    tables: list[Table]
    figures: list[Figure]
    seconds: float


@contextlib.contextmanager
def watching(host):
    """Figures are kept as matplotlib made them, and never rendered."""
    shown, printed = Shown("", [], [], 0), io.StringIO()

    def display(*things):
        shown.tables += [thing for thing in things if isinstance(thing, Table)]
        print(*(thing for thing in things if thing is not None), sep="\n")

    def keep(canvas, *_, **__):
        shown.figures.append(canvas.figure)

    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(printed):
        patch.setattr(FigureCanvasAgg, "print_png", keep)
        for module, name in [(IPython.display, "display"), (scoreboards, "display")]:
            patch.setattr(module, name, display)
        patch.setattr(sys, "displayhook", display)
        patch.delenv(claims.VARIABLE, raising=False)
        yield shown, display
    shown.text, shown.seconds = printed.getvalue(), host.now


class LessonRun:
    """The lesson's own cells, in a fresh runtime whose disk is `folder`."""

    def __init__(self, kind, folder, minutes="2", skipped=ALWAYS_ESTIMATED):
        self.kind, self.folder, self.names, self.shown = KINDS[kind], folder, {}, {}
        cells = [c for c in CELLS if not any(text in c for text in (*skipped, ONLY_ON_THE_CPU))]
        with attached(kind) as self.host, contextlib.chdir(folder):
            for cell in cells:
                *body, last = ast.parse(cell.replace("minutes=2,", f"minutes={minutes},")).body
                with watching(self.host) as (self.shown[cell], self.names["display"]):
                    exec(compile(ast.Module(body, []), "lesson 08", "exec"), self.names)
                    exec(compile(ast.Interactive([last]), "lesson 08", "single"), self.names)
        self.rows = self.names["rows"]

    def __getitem__(self, text):
        (shown,) = (shown for cell, shown in self.shown.items() if text in cell)
        return shown


@pytest.fixture(scope="module")
def lesson_on(tmp_path_factory):
    made = {}

    def run_once(kind):
        if kind not in made:
            skipped = () if kind == "v6e" else ALWAYS_ESTIMATED
            made[kind] = LessonRun(kind, tmp_path_factory.mktemp("disk"), skipped=skipped)
        return made[kind]

    return run_once


def points(panel, marker, style=None):
    lines = [line for line in panel.lines if line.get_marker() == marker]
    lines = [line for line in lines if style in (None, line.get_linestyle())]
    return {(x, y) for line in lines for x, y in line.get_xydata()}


def estimate(kind, version, workload):
    options = {"chip": kind.model, "fresh": False, "use_device": False}
    with attached(kind):
        return measure.price_version(version, workload, **options).reading


@pytest.mark.parametrize("kind", TPUS)
def test_the_first_chart_comes_in_three_minutes_with_every_version_and_the_cross(kind, lesson_on):
    lesson = lesson_on(kind)
    chart = lesson[FIRST_CHART]
    assert chart.seconds < 180
    (figure,) = chart.figures
    assert figure.get_suptitle() == "Forward: whoever holds the scores runs out of HBM"
    assert set(COMPARED) <= {text.get_text() for text in figure.axes[0].texts}
    assert {n for n, _ in points(figure.axes[0], "x")} == {32768}
    assert f"HBM: {measure.format_bytes(lesson.kind.hbm_bytes)}" in words(figure)
    assert f"on {lesson.kind.device_kind}" in words(figure)
    assert {device for device, _ in lesson.host.calls} == {0}


@pytest.mark.parametrize("kind", TPUS)
def test_solid_lines_are_what_the_device_took_and_nothing_else(kind, lesson_on):
    lesson = lesson_on(kind)
    taken = {round(seconds, 9) for _, seconds in lesson.host.calls}
    for figure, gradients in zip(lesson["Each version's time"].figures, (False, True), strict=True):
        (panel,) = figure.axes
        ran = [r for r in lesson.rows if r.reading.times and r.workload.gradients == gradients]
        solid = points(panel, "o", "-")
        assert solid == {(row.workload.length, row.reading.time.value) for row in ran}
        assert len(solid) > 12 and {round(seconds, 9) for _, seconds in solid} <= taken
        assert bool(points(panel, "o", "--")) == (kind in OUR_CHIPS)
    left_out = [row for row in lesson.rows if not row.reading.is_priced]
    assert not any(row.reading.time or row.reading.footprint for row in left_out)
    assert f"The other {len(left_out)} were not measured" in lesson["run_sweep("].text


@pytest.mark.parametrize("kind", TPUS)
def test_the_tables_of_both_passes_are_this_devices(kind, lesson_on):
    lesson = lesson_on(kind)
    tables = lesson["def at_length("].tables + lesson["took = "].tables
    for table, gradients in zip(tables, (False, True), strict=True):
        assert f"on {lesson.kind.device_kind}" in table.caption
        cells = {row[0]: dict(zip(table.header, row, strict=False)) for row in table.rows}
        expected = estimate(lesson.kind, "pallas", Workload(8192, gradients=gradients))
        seconds = lesson.kind.slowdown * expected.time.value
        assert cells["pallas"]["HBM footprint"] == str(expected.footprint)
        share = expected.flops / CHIPS[lesson.kind.model].peak_flops / seconds
        of_peak = f", {share:.0%} of peak" if kind in OUR_CHIPS else ""
        assert cells["pallas"]["time"] == f"{measure.format_seconds(seconds)} (measured){of_peak}"


@pytest.mark.parametrize("kind", TPUS)
def test_the_measured_peak_holds_the_scores_and_the_kernels_is_not_hidden(kind, lesson_on):
    lesson = lesson_on(kind)
    readings = {(row.version, row.workload): row.reading for row in lesson.rows}
    size = estimate(lesson.kind, "naive", Workload(16384)).footprint
    assert size.value > Workload(16384).score_bytes
    assert str(readings["naive", Workload(16384)].device_peak) == f"{size.amount} (measured)"
    assert readings["pallas", Workload(32768)].device_peak.label == "measured"
    assert "measured HBM peak" in lesson["took = "].tables[0].header


@pytest.mark.parametrize("kind", KINDS)
def test_the_race_is_measured_on_the_device_and_a_kernel_enters_only_on_a_tpu(kind, lesson_on):
    lesson = lesson_on(kind)
    runners = ["naive", "chunked", "tiled", *(["pallas"] if kind in TPUS else [])]
    for table, name in zip(lesson["runners = "].tables, ("Forward", "With gradients"), strict=True):
        dtype = "float16" if kind == "t4" else "bfloat16"
        assert table.caption == f"{name}, in {dtype}, on {lesson.kind.device_kind}."
        assert [row[0] for row in table.rows] == runners
        assert all(row[-1].endswith("(measured)") for row in table.rows)


def test_without_a_chip_no_cell_is_empty():
    cells = [cell for cell in LESSON.cells[3:] if cell.cell_type == "code"]
    assert all(cell.outputs for cell in cells)
    assert not re.search("not priced|Nothing was", repr([cell.outputs for cell in cells]))


@pytest.mark.parametrize("kind", TPUS)
def test_both_of_the_lessons_files_load_and_one_has_the_values(kind, lesson_on):
    lesson = lesson_on(kind)
    swept, saved = (
        results_file.load_results(lesson.folder / n) for n in (SWEEP_FILE, "flashlib-results.json")
    )
    assert set(swept.rows) == set(saved.rows) == {r for r in lesson.rows if r.reading.is_priced}
    assert (swept.chip, swept.versions) == (lesson.kind.device_kind, saved.versions)
    assert {check.version for check in saved.values} == set(COMPARED)


def test_the_measured_crossover_and_the_verdict_on_the_values_are_printed(lesson_on):
    cells = lesson_on("v6e")
    verdict = "On TPU v6 lite, forward, your kernel wins from 2,048 tokens (measured)."
    assert verdict in cells["def first_win"].text
    assert "values were right on TPU v6 lite" in cells["save_results("].text


def test_wrong_values_are_named_when_results_are_saved(tmp_path, monkeypatch, capsys):
    with attached("v5e"):
        rows = measure.compare([measure.Workload(512)], ["pallas"])
        wrong = ValueCheck("pallas", is_causal=True, array="dQ", error=0.5, allowed=0.01)
        monkeypatch.setattr(results_file, "verify_versions", lambda *_: [wrong])
        results_file.save_results(rows, tmp_path / "results.json")
        monkeypatch.undo()
    assert capsys.readouterr().out.startswith(
        "The values of pallas, causal: WRONG: dQ is out by 50"
    )


@pytest.mark.parametrize("kind", KINDS)
def test_no_claim_is_held_against_a_device_that_the_text_does_not_describe(kind, lesson_on):
    assert not any("The text says" in shown.text for shown in lesson_on(kind).shown.values())


def test_a_new_runtime_finishes_the_sweep_from_the_downloaded_file(lesson_on, tmp_path):
    first = lesson_on("v5e")
    (tmp_path / SWEEP_FILE).write_bytes((first.folder / SWEEP_FILE).read_bytes())
    second = LessonRun("v5e", tmp_path, minutes="None")
    done = [row for row in first.rows if row.reading.is_priced]
    assert set(done) < set(second.rows) and all(row.reading.is_priced for row in second.rows)
    race, by_hand = 8, 4  # the programs before the sweep
    assert len(second.host.compiled) == race + by_hand + 162 - len(done)
    assert {n for n, _ in points(second[FIRST_CHART].figures[0].axes[0], "x")} == {
        2**15,
        2**16,
        2**17,
    }


@pytest.mark.parametrize("minutes", ["0", "0.1"])
def test_with_next_to_nothing_measured_every_cell_runs_and_no_title_claims_more(minutes, tmp_path):
    lesson = LessonRun("v5e", tmp_path, minutes)
    for cell in (FIRST_CHART, "recompute survive"):
        assert lesson[cell].figures[0].get_suptitle() == "Each version's footprint"
    assert "not priced" in lesson["save_results("].text
    assert ("Saved in" in lesson["save_results("].text) == (minutes != "0")


@pytest.mark.parametrize("kind", ["gpu", "t4"])
def test_on_a_gpu_the_kernels_are_estimates_and_say_so(kind, lesson_on):
    lesson = lesson_on(kind)
    assert not [r for r in lesson.rows if r.reading.failure and r.reading.failure.kind == "refused"]
    for row in (row for row in lesson.rows if row.reading.time):
        is_plain = row.version in ("naive", "chunked", "tiled", "jax.nn", "flashlib")
        expected = (lesson.kind.device_kind, "measured") if is_plain else ("v5e", "estimated")
        assert (row.reading.device, row.reading.time.label) == expected
    assert "are estimates for a TPU" in lesson["run_sweep("].text
    assert "measured" not in lesson["def first_win"].text


def test_the_command_saves_on_each_kind_and_pools_the_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for kind in TPUS:
        with attached(kind) as host, watching(host) as (shown, _):
            assert main(["compare", "--lengths", "8192", "32768", "--json", f"{kind}.json"]) == 0
        assert shown.text.count(f"on {host.kind.device_kind}") == 4
        assert len(re.findall(r"^naive +out of HBM", shown.text, re.M)) == 2
        assert "Forward, by the times above, pallas beats naive from N = 8,192." in shown.text
        saved = results_file.load_results(Path(f"{kind}.json"))
        assert (saved.chip, len(saved.rows), len(saved.values)) == (host.kind.device_kind, 36, 18)
    with watching(host) as (shown, _):
        assert main(["compare", "--load", *(f"{kind}.json" for kind in TPUS)]) == 0
    errors = re.findall(r"^(TPU.*?) +pallas +forward +the trace +(\d) +(\S+)", shown.text, re.M)
    assert errors == [("TPU v5 lite", "4", "-20.0%"), ("TPU v6 lite", "2", "-20.0%")]
    titles = [panel.get_title(loc="left") for panel in shown.figures[0].axes]
    devices = [re.search(r"on (TPU v\d( lite)?)", title)[1] for title in titles]
    assert devices == 2 * ["TPU v5 lite"] + 2 * ["TPU v6 lite"] + 2 * ["TPU v3"]


def names_a_stand_in(text):
    """Our estimates say "v5e". Only a reading from a device has the name that JAX gives it."""
    return any(kind.device_kind in text for kind in KINDS.values())


def test_nothing_that_we_ship_holds_a_stand_ins_figures(lesson_on):
    for kind in KINDS:  # it would be seen
        assert names_a_stand_in(lesson_on(kind)["run_sweep("].text)
    for path in record.notebooks():
        outputs = [cell.get("outputs") for cell in nbformat.read(path, as_version=4).cells]
        assert not names_a_stand_in(repr(outputs)), path
        assert "stand_in" not in path.read_text(encoding="utf-8"), path
    folders = ("flashlib", "notebooks", "exercises", "solutions", "docs", "benchmarks")
    data = [p for name in folders for p in (record.ROOT / name).rglob("*.*")]
    data = [path for path in data if path.suffix in (".json", ".jsonl", ".csv", ".toml")]
    assert len(data) > 5
    assert [path for path in data if names_a_stand_in(path.read_text(encoding="utf-8"))] == []
