"""Machines for which no current jaxlib is built."""

import os
import platform
import subprocess
import sys
import sysconfig

import pytest

import flashlib
from flashlib.cli import lab
from flashlib.cli.main import main
from flashlib.host import problems, starting
from tools.lessons import ROOT

# platform.system(), machine() and version(), and the platform that Python was built for.
INTEL_MAC = ("Darwin", "x86_64", "xnu/RELEASE_X86_64", "macosx-10.13-universal2")
ROSETTA = ("Darwin", "x86_64", "xnu/RELEASE_ARM64_T6000", "macosx-10.13-universal2")
APPLE_SILICON = ("Darwin", "arm64", "xnu/RELEASE_ARM64_T6000", "macosx-10.13-universal2")
WINDOWS_ON_ARM = ("Windows", "ARM64", "10.0.26100", "win-arm64")
X64_ON_ARM = ("Windows", "ARM64", "10.0.26100", "win-amd64")


@pytest.fixture
def pretend(machine, monkeypatch):
    def pretend(system, processor, version, build):
        monkeypatch.setattr(platform, "system", lambda: system)
        monkeypatch.setattr(platform, "machine", lambda: processor)
        monkeypatch.setattr(platform, "version", lambda: version)
        monkeypatch.setattr(sysconfig, "get_platform", lambda: build)

    monkeypatch.setattr(lab, "serve", lambda *_: 0)
    machine.install(libtpu=None)
    return pretend


@pytest.mark.parametrize(
    ("kind", "cause", "cure"),
    [
        (INTEL_MAC, "for Intel Macs", "bin/python -m flashlib export"),
        (WINDOWS_ON_ARM, "for Windows on Arm", "Scripts\\python -m flashlib export"),
        (ROSETTA, "under Rosetta", "a Python for Apple silicon"),
    ],
)
def test_every_way_in_gives_the_cause_and_colab_and_no_hopeless_install(
    machine, pretend, kind, cause, cure, tmp_path, capsys, monkeypatch
):
    pretend(*kind)
    machine.install(jax="0.7.2", jaxlib="0.7.2")
    assert main(["doctor"]) == 1
    said = [capsys.readouterr().out]
    assert main(["lab", str(tmp_path / "copy")]) == 2
    said.append(capsys.readouterr().err)
    with pytest.raises(starting.NotReady) as stopped:
        flashlib.start()
    monkeypatch.setitem(sys.modules, "flashlib.api", None)
    with pytest.raises(ImportError) as failed:
        flashlib.attention  # noqa: B018
    monkeypatch.setitem(sys.modules, "jax", None)
    assert main(["compare"]) == 2
    for words in (*said, str(stopped.value), str(failed.value), capsys.readouterr().err):
        assert cause in words and cure in words and "Colab" in words
        assert "jax==" not in words and "Every lesson still runs" not in words


@pytest.mark.parametrize("kind", [APPLE_SILICON, X64_ON_ARM])
def test_a_python_that_can_have_jax_is_told_to_install_it(machine, pretend, kind):
    pretend(*kind)
    machine.install(jax=None, jaxlib=None)
    with pytest.raises(starting.NotReady, match='%pip install "jax=='):
        flashlib.start()


def test_whoever_has_found_a_jaxlib_is_let_be(pretend, tmp_path):
    pretend(*INTEL_MAC)
    flashlib.start()
    assert main(["lab", str(tmp_path / "copy")]) == 0


def test_an_emulated_jax_that_does_not_start_leads_to_colab(pretend, monkeypatch, capsys):
    pretend(*X64_ON_ARM)
    monkeypatch.setattr(problems, "PROBE", "raise RuntimeError('no AVX')")
    assert main(["doctor"]) == 1
    assert "Colab" in capsys.readouterr().out.split("no AVX")[1]


def test_export_needs_nothing_of_the_lessons_and_names_what_it_does_need(tmp_path):
    export = ["flashlib", "export", str(tmp_path / "out"), "--workshop", "01"]
    bare = subprocess.run(
        [sys.executable, "-S", "-E", "-m", *export], cwd=ROOT, capture_output=True, text=True
    )
    assert bare.returncode == 2 and bare.stderr.endswith("pip install nbformat\n")
    absent = ["jax", "jaxlib", "numpy", "matplotlib", "rich", "pydantic"]
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys; sys.modules.update(dict.fromkeys({absent}))"
    )
    settings = os.environ | {"PYTHONPATH": str(tmp_path)}
    subprocess.run([sys.executable, "-m", *export], cwd=ROOT, env=settings, check=True)
    assert (tmp_path / "out/workshop_01-01.ipynb").exists()
