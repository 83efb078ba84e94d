"""No figure or table lets a bound pass for a result. The tests read the shapes that were drawn."""

import dataclasses
import functools

import numpy as np
import pytest
from matplotlib.patches import Rectangle

from flashlib import measure
from flashlib.classroom import comparison_table, figures
from flashlib.classroom.figures import bounds
from flashlib.classroom.figures.lengths import pooled
from flashlib.classroom.figures.scoreboard import scoreboard_bars
from flashlib.measure import Quantity, Workload
from tests.classroom.drawing import return_figures
from tests.stand_in import attached

PLAIN, KERNELS = ("naive", "tiled"), ("pallas", "jax flash")
LENGTHS = (2048, 8192)


@pytest.fixture(autouse=True)
def figures_as_they_are(monkeypatch):
    monkeypatch.setenv("FLASHLIB_COMPILER", "off")
    return_figures(monkeypatch)


@functools.cache
def estimated(versions=PLAIN + KERNELS, lengths=(8192,)):
    return measure.compare([Workload(n) for n in lengths], versions)


def times_of(rows):
    return {row.version: row.reading.time for row in rows}


def seconds(rows, versions):
    return sorted(row.reading.time.value for row in rows if row.version in versions)


def ranges(*panels):
    return [shape for panel in panels for shape in panel.patches if shape.get_gid() == bounds.RANGE]


def heights_on_lines(figure):
    return {y for panel in figure.axes for line in panel.lines for y in line.get_ydata()}


BAR_CHARTS = {  # the panel of times, and its units in a second
    "scoreboard": (lambda rows: scoreboard_bars(rows, rows).axes[2], 1),
    "time_bars": (lambda rows: figures.time_bars("", {"a": times_of(rows)}).axes[0], 1e3),
    "rivals": (lambda rows: figures.waterfall("", {}, times_of(rows), None, 0.1).axes[0], 1e3),
}


@pytest.mark.parametrize("name", BAR_CHARTS)
@pytest.mark.parametrize("versions", [PLAIN, PLAIN + KERNELS])
def test_a_bound_is_no_bar_but_a_band_from_the_bound_to_the_far_edge(name, versions):
    (draw, scale), rows = BAR_CHARTS[name], estimated(versions)
    panel = draw(rows)
    lengths = [bar.get_width() / scale for bar in panel.patches if isinstance(bar, Rectangle)]
    assert sorted(lengths) == pytest.approx(seconds(rows, KERNELS))
    spans = sorted((band.xy[:, 0].min(), band.xy[:, 0].max()) for band in ranges(panel))
    assert [start / scale for start, _ in spans] == pytest.approx(seconds(rows, PLAIN))
    assert {end for _, end in spans} == {panel.get_xlim()[1]}
    assert all(end >= 2 * start for start, end in spans)


def test_a_waterfall_claims_no_gain_or_loss_against_a_bound():
    times = times_of(estimated())
    steps = {name: times[name] for name in ("pallas", "tiled", "jax flash")}
    (panel,) = figures.waterfall("", steps, {}, None).axes
    assert len(ranges(panel)) == 1
    assert not any("%" in text.get_text() for text in panel.texts)


@pytest.mark.parametrize("versions", [PLAIN, ("tiled", "pallas"), PLAIN + KERNELS])
def test_a_bound_is_no_line_but_the_region_from_the_bound_to_the_top(versions):
    rows = estimated(versions, LENGTHS)
    figure = figures.over_length("", rows, "time")
    assert heights_on_lines(figure) == set(seconds(rows, KERNELS))
    edges = set()
    for panel in figure.axes:
        assert len(ranges(panel)) <= 1  # two would hide each other, and suggest an order
        for region in ranges(panel):
            *edge, top = sorted(set(region.xy[:, 1]))
            assert top == panel.get_ylim()[1] > 4 * max(edge)
            edges |= set(edge)
    assert edges == set(seconds(rows, PLAIN))


def test_a_line_does_not_run_on_through_a_bound():
    short, long = estimated(("pallas",), LENGTHS)
    bound = Quantity(1e-6, "seconds", "estimated", "", is_bound=True)
    short = dataclasses.replace(short, reading=dataclasses.replace(short.reading, time=bound))
    figure = figures.over_length("", [short, long], "time")
    assert heights_on_lines(figure) == {long.reading.time.value}
    assert "more than a bound: pallas" in figure.axes[0].get_title("left")


def test_pooled_runs_have_no_dot_for_a_bound_and_say_so():
    rows = estimated(lengths=LENGTHS)
    figure = pooled(rows)
    assert heights_on_lines(figure) == set(seconds(rows, KERNELS))
    assert "only a bound: naive, tiled" in figure.axes[0].get_title("left")


def test_a_bound_on_every_line_greys_out_what_is_beneath_it():
    floor = figures.Curve("the roofline", {1: 1.0, 2: 2.0}, "bound")
    timed = figures.Curve("tiled", {1: 50.0, 2: 90.0}, "cited")
    figure = figures.lines("", [timed, floor], y="", unit="seconds")
    assert heights_on_lines(figure) == {50, 90}
    (panel,) = figure.axes
    (grey,) = panel.collections
    assert set(grey.get_paths()[0].vertices[:, 1]) == {panel.get_ylim()[0], 1, 2}


def dots(panel):
    return [line.get_ydata()[0] for line in panel.lines if line.get_marker() == "o"]


def test_on_a_roofline_a_bound_is_no_dot_but_a_band_down_to_the_bottom():
    rows, tera_flops = estimated(), Workload(8192).least.flops / 1e12
    (panel,) = figures.rooflines("", rows).axes
    bottom = panel.get_ylim()[0]
    assert sorted(tera_flops / y for y in dots(panel)) == pytest.approx(seconds(rows, KERNELS))
    tops = [tera_flops / band.xy[:, 1].max() for band in ranges(panel)]
    assert sorted(tops) == pytest.approx(seconds(rows, PLAIN))
    assert {band.xy[:, 1].min() for band in ranges(panel)} == {bottom}
    assert bottom < min(dots(panel)) / 4


def test_an_intensity_alone_gives_a_band_and_no_dot():
    (panel,) = figures.roofline({"slow": 1, "fast": 1024}).axes
    assert not dots(panel)
    assert [band.xy[:, 1].min() for band in ranges(panel)] == [panel.get_ylim()[0]] * 2


def test_a_grid_of_times_gives_a_bound_no_shade():
    tiled, pallas = (row.reading for row in estimated(("tiled", "pallas")))
    panel = figures.block_sizes({(128, 128): tiled, (128, 256): pallas}, 128, 256).axes[0]
    assert np.ma.getmaskarray(panel.images[0].get_array()).tolist() == [[True, False]]
    assert len(ranges(panel)) == 1


def test_a_table_gives_a_bound_no_share_of_the_peak():
    times = {row[0].strip("*"): row[3] for row in comparison_table(estimated()).rows}
    assert times["tiled"] == "unknown: ≥ 1.4 ms (estimated)"
    assert times["pallas"].endswith("% of peak")


def test_on_a_chip_every_time_is_a_plain_result():
    with attached("v5e"):
        rows = measure.compare([Workload(8192)], PLAIN + KERNELS)
    board, roof = scoreboard_bars(rows, rows), figures.rooflines("", rows)
    chart = figures.over_length("", rows, "time")
    assert not ranges(*board.axes, *roof.axes, *chart.axes)
    assert len(board.axes[2].patches) == len(dots(roof.axes[0])) == len(rows)
    assert heights_on_lines(chart) >= set(seconds(rows, PLAIN + KERNELS))
    assert "unknown" not in repr(comparison_table(rows))


@pytest.mark.parametrize(("versions", "is_said"), [(PLAIN, True), (PLAIN + KERNELS, False)])
def test_a_panel_of_bounds_alone_says_that_it_is_no_ranking(versions, is_said):
    title = BAR_CHARTS["scoreboard"][0](estimated(versions)).get_title()
    assert ("not a ranking" in title.replace("\n", " ")) == is_said
