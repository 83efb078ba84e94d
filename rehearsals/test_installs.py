"""Each way of installing the course, used away from the checkout."""

import shutil
import subprocess
import sys

import pytest

from rehearsals.environments import LESSON, PROOF, ROOT, Environment, code, snapshot

CONDA = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")


def take_the_course(environment):
    environment.run("flashlib", "lab", "mon cours", "--copy-only")
    copy = environment.home / "mon cours"
    assert len([*copy.glob("*/*.ipynb")]) == len([*ROOT.glob("*/[0-9]*.ipynb")])
    with environment.kernel(copy / "notebooks") as run:
        assert "compiled and estimated" in run(*code(copy / "notebooks" / LESSON), PROOF)
    assert "pallas beats naive from N = 2,048" in environment.run("flashlib", "compare")
    assert "Nothing is wrong" in environment.run("flashlib", "doctor")
    assert "Upload" in environment.run("flashlib", "export", "exported")
    shutil.rmtree(environment.home / "env")


def test_a_wheel_built_from_the_sdist(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    take_the_course(Environment.create(tmp_path, "3.13", wheel))


def test_a_git_url(tmp_path):
    take_the_course(Environment.create(tmp_path, "3.12", f"git+{snapshot(tmp_path / 'a.git')}"))


@pytest.mark.skipif(not CONDA, reason="needs micromamba, mamba or conda on the PATH")
def test_environment_yml(tmp_path):
    subprocess.run(["git", "clone", snapshot(tmp_path / "a.git"), tmp_path / "clone"], check=True)
    create = [CONDA, "env", "create", "--yes", "--prefix", tmp_path / "env"]
    subprocess.run([*create, "--file", "environment.yml"], cwd=tmp_path / "clone", check=True)
    take_the_course(Environment(tmp_path))
