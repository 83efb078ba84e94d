"""Each way of installing the course, used away from the checkout."""

import shutil
import subprocess
import sys

import pytest

from rehearsals.environments import (
    CAN_GET_LIBTPU,
    COMPILED,
    LESSON,
    PRICED,
    ROOT,
    TRACED,
    Environment,
    code,
    snapshot,
)
from tools.not_run_plugin import NOT_TRIED

ADD_THE_COMPILER = "jax[tpu]>=0.10.2"  # as docs/setup.md gives it
CONDA = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")


@pytest.fixture
def take_the_course(record_property):
    def take(environment):
        assert "libtpu" not in environment.versions()
        environment.run("flashlib", "lab", "mon cours", "--copy-only")
        copy = environment.home / "mon cours"
        assert len([*copy.glob("*/*.ipynb")]) == len([*ROOT.glob("*/[0-9][0-9]_*.ipynb")])
        lesson = code(copy / "notebooks" / LESSON)
        with environment.kernel(copy / "notebooks") as run:
            assert "from the recorded table" in run(*lesson, PRICED, TRACED)
        assert "pallas beats naive from N = 2,048" in environment.run("flashlib", "compare")
        assert "Nothing is wrong" in environment.run("flashlib", "doctor")
        assert "Upload" in environment.run("flashlib", "export", "exported")
        assert "Wrote 8 files" in environment.run("flashlib", "export", "--plan", "90-minute")

        if CAN_GET_LIBTPU:
            environment.pip("install", ADD_THE_COMPILER)
            with environment.kernel(copy / "notebooks") as run:
                assert "memory compiled for one." in run(*lesson, PRICED, COMPILED)
            assert "Nothing is wrong" in environment.run("flashlib", "doctor")
        else:
            record_property(NOT_TRIED, "adding the compiler, and compiling a new kernel")
        shutil.rmtree(environment.home / "env")

    return take


def test_a_wheel_built_from_the_sdist(tmp_path, take_the_course):
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    take_the_course(Environment.create(tmp_path, "3.13", wheel))


def test_a_git_url(tmp_path, take_the_course):
    take_the_course(Environment.create(tmp_path, "3.12", f"git+{snapshot(tmp_path / 'a.git')}"))


@pytest.mark.skipif(not CONDA, reason="needs micromamba, mamba or conda on the PATH")
def test_environment_yml(tmp_path, take_the_course):
    subprocess.run(["git", "clone", snapshot(tmp_path / "a.git"), tmp_path / "clone"], check=True)
    create = [CONDA, "env", "create", "--yes", "--prefix", tmp_path / "env"]
    subprocess.run([*create, "--file", "environment.yml"], cwd=tmp_path / "clone", check=True)
    take_the_course(Environment(tmp_path))
