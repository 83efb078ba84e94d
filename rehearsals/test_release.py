"""Learners' copies of a release, unchanged, against the package as it is now."""

import csv
import json
import os
import subprocess
import sys

import pytest

from rehearsals.environments import ROOT, Environment, code

LISTINGS = {path.stem: path for path in sorted(ROOT.glob("tests/released/*.json"))}
IS_THIS_PACKAGE = f"import flashlib; assert flashlib.__file__.startswith({str(ROOT)!r})"


def git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout


def unpack(commit, folder, *paths):
    subprocess.run(["tar", "-x", "-C", folder], input=git("archive", commit, *paths), check=True)
    return folder


@pytest.fixture
def environment(tmp_path_factory):
    """The one that runs these tests, with a home and a cache of its own."""
    home = tmp_path_factory.mktemp("home")
    (home / "env").symlink_to(sys.prefix)
    return Environment(home, {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.fspath(ROOT)})


@pytest.mark.parametrize(
    ("commit", "notebook"),
    [
        (commit, name)
        for commit in LISTINGS
        for name in git("ls-tree", "--name-only", commit, "notebooks/", "solutions/")
        .decode()
        .split()
    ],
)
def test_a_notebook_runs_and_its_assertions_and_checks_pass(
    commit, notebook, environment, tmp_path
):
    cells = code(path := unpack(commit, tmp_path, notebook) / notebook)
    with environment.kernel(path.parent) as run:
        printed = run(IS_THIS_PACKAGE, *cells)
    assert printed.count(": passed") == "\n".join(cells).count("flashlib.check(")


@pytest.mark.parametrize("commit", LISTINGS)
@pytest.mark.parametrize("folder", ["solutions", "exercises"])
def test_the_solutions_get_every_mark_and_the_exercises_none(commit, folder, environment, tmp_path):
    names = json.loads(LISTINGS[commit].read_text(encoding="utf-8"))
    exercises = {name.split()[1] for name in names if name.startswith("exercise ")}
    notebooks = unpack(commit, tmp_path, folder) / folder
    table = tmp_path / "marks.csv"
    environment.run(environment.python, "-m", "flashlib", "grade", notebooks, "--csv", table)
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row.pop("file") for row in rows] == sorted(path.name for path in notebooks.iterdir())
    assert sum(int(row.pop("passed")) for row in rows) == (
        len(exercises) if folder == "solutions" else 0
    )
    attempted = {mark for row in rows for mark in row.items() if mark[1] != "not attempted"}
    assert attempted == {(name, "passed") for name in exercises if folder == "solutions"}


@pytest.mark.parametrize("commit", LISTINGS)
def test_the_listing_is_of_that_release(commit, environment, tmp_path):
    listed = environment.run(
        environment.python, ROOT / "tools/surface.py", unpack(commit, tmp_path)
    )
    assert listed == LISTINGS[commit].read_text(encoding="utf-8")
