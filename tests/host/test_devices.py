"""The commands, where a notebook or another process has the chip. No chip here is real."""

import os
import subprocess
import sys
import types

import jax
import pytest

from flashlib import start
from flashlib.cli.compare import printing
from flashlib.cli.main import main
from flashlib.host import problems
from tools.lessons import ROOT

COMPARE = ["compare", "--lengths", "512", "--json", "my file.json"]
TYPED = "flashlib compare --lengths 512 --json 'my file.json'"


@pytest.fixture
def compare(machine, monkeypatch, capsys):
    """Its status, whether it went on to the comparison, and its complaint."""
    monkeypatch.setattr(printing, "print_comparison", lambda *_, **__: print("the tables"))

    def compare():
        capsys.readouterr()
        status, (out, err) = main(COMPARE), capsys.readouterr()
        return status, "the tables" in out, err

    return compare


def start_a_notebook(monkeypatch, platform):
    chip = types.SimpleNamespace(platform=platform, device_kind="Chip")
    monkeypatch.setattr(jax, "local_devices", lambda: [chip])
    start()


def become_its_child(monkeypatch):
    child = os.getpid() + 1
    monkeypatch.setattr(os, "getpid", lambda: child)


@pytest.mark.parametrize("platform", ["tpu", "gpu"])
def test_compare_from_a_cell_names_two_ways_on_and_both_work(
    compare, platform, request, monkeypatch
):
    request.getfixturevalue(platform)
    start_a_notebook(monkeypatch, platform)
    assert compare() == (0, True, "")  # as `%run -m` runs it
    become_its_child(monkeypatch)
    status, went_on, complaint = compare()
    assert (status, went_on) == (2, False)
    assert "this notebook holds the chip" in complaint
    assert f"  %run -m {TYPED}\n" in complaint
    assert f"  !JAX_PLATFORMS=cpu {TYPED}\n" in complaint
    os.environ["JAX_PLATFORMS"] = "cpu"
    assert compare()[:2] == (0, True)


def test_the_doctor_does_not_tell_a_notebook_to_kill_itself(tpu, monkeypatch, capsys):
    probe = "import os; assert os.environ['JAX_PLATFORMS'] == 'cpu'; print('1 x cpu')"
    monkeypatch.setattr(problems, "PROBE", probe)
    start_a_notebook(monkeypatch, "tpu")
    become_its_child(monkeypatch)
    with tpu.open():
        assert main(["doctor"]) == 0
    assert "This notebook holds the chip" in capsys.readouterr().out


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_compare_names_another_process_that_holds_the_tpu(compare, tpu):
    with tpu.open() as chip:
        assert compare()[0] == 0  # its own hold is no obstacle
        holder = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stderr=chip)
    with holder:
        status, went_on, complaint = compare()
    assert (status, went_on) == (2, False)
    assert f"held by process {holder.pid} (cat)" in complaint


def test_compare_says_in_words_that_jax_did_not_start(compare, tpu, monkeypatch):
    def local_devices():
        raise RuntimeError("Unable to initialize backend 'tpu': already in use\nand much more")

    monkeypatch.setattr(jax, "local_devices", local_devices)
    status, went_on, complaint = compare()
    assert (status, went_on) == (2, False)
    assert "already in use)" in complaint and f"JAX_PLATFORMS=cpu {TYPED}" in complaint


@pytest.mark.parametrize("platform", ["tpu", "gpu"])
def test_compare_does_not_fall_back_on_estimates_in_silence(compare, platform, request):
    assert compare() == (0, True, "")
    request.getfixturevalue(platform)
    status, went_on, complaint = compare()
    assert (status, went_on) == (0, True)
    assert f"Nothing below is measured: JAX is not using the {platform.upper()}" in complaint


def test_progress_stays_off_the_chip(tpu, tmp_path, monkeypatch):
    (tmp_path / "exercises").mkdir()
    (tmp_path / "exercises/01.ipynb").touch()
    seen = []
    monkeypatch.setattr(
        "flashlib.course.progress.collect", lambda _: seen.append(os.getenv("JAX_PLATFORMS")) or {}
    )
    main(["progress", str(tmp_path)])
    assert (seen, os.getenv("JAX_PLATFORMS")) == (["cpu"], None)


def test_progress_on_a_host_does_not_send_the_learner_to_jupyterlab(machine, tmp_path, capsys):
    os.environ["COLAB_RELEASE_TAG"] = "x"
    assert main(["progress", str(tmp_path)]) == 2
    assert "on Colab, run each notebook" in capsys.readouterr().err


def test_the_first_cell_gives_jax_the_cpu_that_jax_platforms_left_out():
    code = """
import flashlib, jax
from jax._src import xla_bridge
xla_bridge.register_backend_factory("chip", xla_bridge.make_cpu_client)
jax.config.update("jax_platforms", "chip")
flashlib.start()
assert len(jax.devices("cpu")) == 8 and jax.devices("cpu")[0].client is not jax.devices()[0].client
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
