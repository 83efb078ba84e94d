"""The runs that wait for a GPU, as far as a CPU can try them."""

import functools
import io
import json
import os

import jax
import nbformat
import numpy as np
import pytest

import flashlib
from benchmarks.gpu import __main__ as driver
from benchmarks.gpu import entrants, gradients, lessons, race
from flashlib.classroom import claims
from flashlib.kernels import xla
from tests.cases import Case

PLAIN = {"jax.nn": entrants.ENTRANTS["jax.nn"]}


def test_without_a_gpu_nothing_runs_unless_it_is_a_rehearsal(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(driver, "_has_a_gpu", lambda _: False)
    with pytest.raises(SystemExit):
        driver.main([str(tmp_path / "results")])
    assert "--rehearse" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_a_step_that_fails_costs_no_other_and_the_log_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "steps", lambda *_: {"bad": ["no_such_module"], "good": ["this"]})
    assert driver.main([str(tmp_path), "--rehearse"]) == 1
    log = (tmp_path / "log.txt").read_text()
    assert "The Zen of Python" in log and "bad: FAILED" in log and "good: done" in log


def test_a_step_that_is_out_of_time_ends_with_its_children(tmp_path):
    (tmp_path / "stuck.py").write_text("import os\nos.system('sleep 20; echo survived')")
    log, environment = io.StringIO(), os.environ | {"PYTHONPATH": str(tmp_path)}
    assert driver.run_step(["stuck"], environment, 2, log).startswith("OUT OF TIME")
    assert "survived" not in log.getvalue()


def test_the_race_saves_each_time_and_each_refusal(tmp_path):
    others = entrants.ENTRANTS.keys() - {"flashlib, cudnn", "jax.nn"}
    race.main([str(tmp_path / "race.jsonl"), "--masks", "lengths", "--without", *others])
    rows = list(map(json.loads, (tmp_path / "race.jsonl").read_text().splitlines()))
    assert [(row["device"], row["gradients"]) for row in rows[::2]] == [
        ("cpu", False),
        ("cpu", True),
    ]
    assert all("no NVIDIA GPU" in row["failure"] and "seconds" not in row for row in rows[::2])
    assert all(row["seconds"] > 0 for row in rows[1::2])


@pytest.mark.parametrize("mask", race.MASKS)
def test_the_peers_whole_mask_is_the_one_that_the_options_mean(mask):
    options = race.options_of(mask, 2, 64)
    wanted = Case(64, 64, batch=2, options=options).visible()
    np.testing.assert_array_equal(*np.broadcast_arrays(entrants.visible(options, 64), wanted))
    assert wanted.all() == (mask == "none")


def test_the_loops_take_the_tile_that_is_asked_for_and_then_their_own():
    arrays = Case(256, 256).arrays()[0][:3]
    found = entrants.attempts(
        {n: entrants.loops_of(n) for n in (128, 256)}, arrays, {}, lambda runner: runner.temporaries
    )
    small, large = (size for _, size, _ in found)
    assert small < large and xla.BLOCK == 512


def test_the_gradients_verdicts_tell_wrong_from_right():
    def without_dq(q, k, v, **options):
        return flashlib.attention(jax.lax.stop_gradient(q), k, v, implementation="xla", **options)

    ours = functools.partial(flashlib.attention, implementation="xla")
    field = PLAIN | {"ours": entrants.in_jax(ours), "no dQ": entrants.in_jax(without_dq)}
    assert gradients.judge(field, "no mask", {}, ["ordinary", "200 added to K"]) == {
        "jax.nn",
        "ours",
    }


@pytest.mark.slow
def test_a_lesson_goes_on_past_an_error_and_its_faults_are_reported(monkeypatch):
    monkeypatch.delenv(claims.VARIABLE, raising=False)
    sources = "1 / 0", "from flashlib.classroom import claim; claim('1 is 2', 1 == 2)", "print(7)"
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    error, false_claim = lessons.run(notebook)
    assert error == "cell 1: ZeroDivisionError: division by zero"
    assert false_claim.startswith("cell 2: The text says that 1 is 2.")
