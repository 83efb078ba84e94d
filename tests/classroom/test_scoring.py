import dataclasses

import jax.numpy as jnp
import pytest

from flashlib import measure
from flashlib.classroom import Table, agree, comparison_table, figures, scoreboard
from flashlib.classroom.figures import results
from flashlib.measure import Quantity, Workload


@pytest.fixture(autouse=True)
def recorded_figures(monkeypatch):
    monkeypatch.setenv("FLASHLIB_COMPILER", "off")


def as_if_measured(row):
    time = Quantity(2 * row.reading.time.value, "seconds", "measured", "")
    reading = dataclasses.replace(
        row.reading, device="TPU v5 lite", time=time, estimate=row.reading
    )
    return dataclasses.replace(row, reading=reading)


def test_a_measurement_is_plotted_with_its_estimate_beside_it():
    rows = list(map(as_if_measured, measure.compare([Workload(512), Workload(1024)], ["pallas"])))
    measured, estimated = results._curves(rows, "time")
    assert (measured.source, estimated.source) == ("measured", "estimated")
    assert measured.points == {n: 2 * time for n, time in estimated.points.items()}
    assert figures.over_length("Title", rows, "time").png.startswith(b"\x89PNG")
    assert "(measured)" in repr(comparison_table(rows[:1]))


def test_running_out_of_hbm_is_plotted_at_the_compilers_figure():
    (curve,) = results._curves(
        measure.compare([Workload(8192), Workload(32768)], ["naive"]), "footprint"
    )
    assert list(curve.points) == [8192]
    assert curve.refused == {32768: 32.25 * 2**30}


def test_a_scoreboard_shows_a_changed_function_as_unavailable_and_does_not_stop(capsys):
    board = scoreboard(chunked=lambda q, k, v, **_: q)
    assert board["naive"].footprint
    assert board["chunked"].failure.kind == "unavailable"
    assert "not in the recorded table" in " ".join(capsys.readouterr().out.split())


def test_a_scoreboard_names_its_versions():
    with pytest.raises(ValueError, match="'naive', 'chunked'"):
        scoreboard(mine=print)


def test_a_table_shows_markup_as_text():
    table = Table(["a", "b"], [["<b>", "f32[bold]"], ["wide"]])
    assert "&lt;b&gt;" in table._repr_html_()
    assert 'colspan="2">wide' in table._repr_html_()
    assert "f32[bold]" in repr(table)


def test_agree_can_say_no():
    x = jnp.array([1.0, 2.0])
    assert agree((x, x), (x, x + 1e-6))
    assert not any(agree(wrong, x) for wrong in (x + 0.01, x[:, None], x * jnp.nan, (x, x)))
