"""What a notebook does to its Python, its home and JAX's settings harms nobody's marks or files."""

import os
import site
import subprocess
import sys
import sysconfig
import types
import venv
import zipfile
from pathlib import Path

import pytest

from tests.course.grading import ROOT, SOURCE, notebook, read_table, write

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the stand-ins are shell scripts")
WHEEL = {
    "intruder.py": "",
    "intruder-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: intruder\nVersion: 1\n",
    "intruder-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "intruder-1.dist-info/RECORD": "",
}
# Each finds its target as the real program does, and leaves a file there.
STAND_INS = {
    "uv": '#!/bin/sh\ntouch "$(dirname "${UV_PYTHON:-$VIRTUAL_ENV/bin/python}")/uv-intruder"',
    "conda": '#!/bin/sh\n[ "$CONDA_DRY_RUN" = true ] || touch "$CONDA_PREFIX/conda-intruder"',
}
INSTALLS = """
import os, subprocess, sys
subprocess.check_call([{python!r}, "-m", "pip", "install", "--no-index", {wheel!r}])
subprocess.check_call([sys.executable, "-c", "import intruder, flashlib, psutil"])
assert os.system("uv pip install intruder && conda install intruder") == 0
is_installed = True"""
WRITES_HOME = """
import pathlib, platformdirs
for folder in ("~", os.environ["USERPROFILE"], platformdirs.user_config_dir(ensure_exists=True)):
    pathlib.Path(folder, "notes.txt").expanduser().write_text("the student's")
is_written = True"""
ASKS_FOR_A_TPU = """
os.environ["JAX_PLATFORMS"] = "tpu"
jax.config.update("jax_platforms", "tpu")
jax.config.update("jax_platform_name", "tpu")
jax.clear_caches()
has_computed = float(jnp.ones(3).sum())"""


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """With a Python and a home of their own, so that a failure here harms neither of ours."""
    folder = tmp_path_factory.mktemp("teacher")
    venv.create(environment := folder / "python", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))
    (packages / "ours.pth").write_text("\n".join([str(ROOT), *site.getsitepackages()]))
    write(environment / "bin", STAND_INS)
    for name in STAND_INS:
        (environment / "bin" / name).chmod(0o755)
    with zipfile.ZipFile(wheel := folder / "intruder-1-py3-none-any.whl", "w") as bundle:
        for name, text in WHEEL.items():
            bundle.writestr(name, text)
    python, home = str(environment / "bin/python"), folder / "home"
    cells = [
        INSTALLS.format(python=python, wheel=str(wheel)),
        WRITES_HOME,
        ASKS_FOR_A_TPU,
        f"if is_installed:\n    exec({SOURCE['spill_length']!r})",
        f"if is_written:\n    exec({SOURCE['step_bytes']!r})",
        f"if has_computed:\n    exec({SOURCE['add_tile']!r})",
    ]
    write(folder, {"a.ipynb": notebook(*cells), "home/notes.txt": "the teacher's"})
    settings = dict.fromkeys(["HOME", "USERPROFILE", "XDG_CONFIG_HOME"], str(home))
    settings |= dict.fromkeys(["VIRTUAL_ENV", "CONDA_PREFIX"], str(environment))
    settings["PATH"] = os.pathsep.join([str(environment / "bin"), *os.get_exec_path()])
    command = [python, "-m", "flashlib", "grade", "a.ipynb", "--csv", "marks.csv"]
    subprocess.run(command, cwd=folder, env=os.environ | settings, check=True, stdout=sys.stderr)
    marks = dict(zip(*read_table(folder / "marks.csv"), strict=True))
    return types.SimpleNamespace(environment=environment, home=home, marks=marks)


def test_an_install_leaves_the_teachers_environment_alone(teacher):
    assert not [*teacher.environment.rglob("*intruder*")]
    assert teacher.marks["spill_length"] == "passed"


def test_a_notebook_has_a_home_of_its_own(teacher):
    assert {p.name: p.read_text() for p in teacher.home.iterdir()} == {"notes.txt": "the teacher's"}
    assert teacher.marks["step_bytes"] == "passed"


def test_a_notebook_that_asks_for_a_tpu_is_marked_on_the_cpu(teacher):
    assert teacher.marks["add_tile"] == "passed"
