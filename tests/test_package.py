import os
import shutil
import subprocess
import sys
from pathlib import Path

import grimp
import pytest

import flashlib
from tools import modules

PACKAGE = Path(flashlib.__file__).parent
SOURCES = sorted(PACKAGE.rglob("*.py"))


def test_importing_is_light_and_keeps_libtpu_off_the_network():
    code = (
        "import os, sys, flashlib; "
        "print({'jax', 'matplotlib', 'ipywidgets', 'flax'} & set(sys.modules), "
        "os.environ['TPU_SKIP_MDS_QUERY'])"
    )
    bare = {name: value for name, value in os.environ.items() if not name.startswith("TPU_")}
    if any(Path("/dev").glob("accel[0-9]*")) or any(Path("/dev").glob("vfio/[0-9]*")):
        bare["TPU_SKIP_MDS_QUERY"] = "1"  # on a TPU the package leaves it alone
    assert subprocess.check_output([sys.executable, "-c", code], env=bare, text=True) == "set() 1\n"


def lint_imports(folder):
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    settings = os.environ | {"PYTHONUTF8": "1"}
    return subprocess.run(command, cwd=folder, env=settings, capture_output=True, encoding="utf-8")


@pytest.fixture
def copy(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "flashlib", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(PACKAGE.parent / "pyproject.toml", tmp_path)
    return tmp_path


def test_imports_point_one_way(copy):
    result = lint_imports(copy)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("kernels/plan.py", "import flashlib.classroom"),
        ("kernels/plan.py", "from flashlib import naive"),
        ("host/system.py", "def later():\n    from flashlib.measure import chips"),
        ("classroom/tables.py", "from ..checks import catalogue"),
        ("measure/trace/work.py", "from flashlib.measure.compiler import hlo"),
        ("tiled.py", "from flashlib.kernels.plan import LANES"),
        ("a_new_lesson.py", "from flashlib import api"),
    ],
)
def test_an_import_planted_the_wrong_way_fails_the_lint(file, line, copy):
    with (copy / "flashlib" / file).open("a", encoding="utf-8") as source:
        print(line, file=source)
    result = lint_imports(copy)
    assert result.returncode == 1
    assert f"flashlib.{file.removesuffix('.py').replace('/', '.')} -> " in result.stdout


def test_no_lessons_module_imports_a_later_ones():
    graph = grimp.build_graph("flashlib", cache_dir=None)
    taught = [f"flashlib.{path.stem}" for path in modules.taught()]
    assert "flashlib.naive" in graph.find_modules_directly_imported_by(taught[1])
    for n, name in enumerate(taught):
        assert not graph.find_modules_directly_imported_by(name) & {*taught[n:]}, name
