"""Each release's solutions and documented examples, unchanged, against the package as it is now."""

import ast
import csv
import os
import re
import shlex
import shutil
import subprocess
import sys

import nbformat
import pytest
from nbclient.exceptions import CellExecutionError

from rehearsals.environments import ROOT, Environment, code

RELEASES = {"3404c48": 27, "c036dc3": 46}  # and how many exercises each has
IS_THIS_PACKAGE = f"import flashlib; assert flashlib.__file__.startswith({str(ROOT)!r})"
IMPORTS = """
flashlib.start()
import jax, jax.numpy as jnp
from flax import nnx
from flashlib import gpt, measure"""
_QKV = "query, key, value = jax.random.normal(jax.random.key(0), (3, 1, 1024, 2, 64))"
# By page, the names that its examples assume.
ASSUMED = {
    "docs/attention.md": f"{_QKV}\nq, k_cache, v_cache = query[:, 5:6], key, value",
    "docs/ring.md": _QKV,
    "docs/measuring.md": "x, kernels = measure.shaped(512, 128), [jnp.exp, jnp.tanh]",
    "docs/models.md": """
rngs = nnx.Rngs(0)
model, tokens = gpt.GPT(16, 8, 64, 2, 1), jnp.zeros((1, 8), int)
x, fill = jnp.ones((1, 1, 64)), 5
k_cache = v_cache = jnp.ones((1, 8, 2, 32), jnp.bfloat16)""",
}
# The page's `layer` is Flax's at first, and from this statement on it is ours.
ASSUMED_BEFORE = {
    "q, k, v = layer.split(x, start=fill)": "layer = flashlib.nn.Attention(64, 2, rngs=rngs)"
}
# Statements that no longer run: the words of the error, and of CHANGELOG.md's entry.
BREAKS = {
    "wrong = flashlib.attention(q, k_cache, v_cache, is_causal=True)": (
        "ValueError.*query_offset",
        "one query against many keys",
    ),
    "measure.from_one_source("
    "lambda using: [measure.estimate(f, x, using=using) for f in kernels])": (
        "AttributeError.*from_one_source",
        "`measure.from_one_source`",
    ),
}
PLACEHOLDERS = {
    "--json FILE": "--json new.json",
    "--csv FILE": "--csv marks.csv",
    "FILE...": "results.json",
    "PATH...": "my-course/exercises",
    "FOLDER": "my-course/exercises",
    "DIR": "my-course",
    "OWNER/NAME": "ada/course",
    "--plan NAME": "--plan 90-minute",
    "NAME...": "add_tile",
    "N...": "512",
    "compiler|trace": "trace",
}
_OPTIONAL = re.compile(r"\[((?:[^\[\]]|\[[^\]]*\])*)\]")


def git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout


def files(commit, *paths):
    return git("ls-tree", "--name-only", commit, *paths).decode().split()


def unpack(commit, folder, *paths):
    subprocess.run(["tar", "-x", "-C", folder], input=git("archive", commit, *paths), check=True)
    return folder


def user_pages(commit):
    names = [name for name in files(commit, "README.md", "docs/") if name.endswith(".md")]
    return {n: git("show", f"{commit}:{n}").decode() for n in names if n != "docs/developing.md"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.M | re.S)


def commands(page):
    """In prose, one with no placeholder is only a command's name, unless it needs no argument."""
    in_prose = re.findall(r"`flashlib (doctor|\w+ [^`]*[A-Z]{3}[^`]*)`", page)
    shell = "".join(blocks(page, "sh"))
    for synopsis in in_prose + re.findall(r"(?:^|/|-m )flashlib (\w+[^#\n]*)", shell, re.M):
        for placeholder, value in PLACEHOLDERS.items():
            synopsis = synopsis.replace(placeholder, value)
        bare = " ".join(_OPTIONAL.sub("", synopsis).split())
        yield bare
        for options in _OPTIONAL.findall(synopsis):
            yield from (
                f"{bare} {option}" for option in re.sub(r"[\[\]]", "", options).split(" | ")
            )


@pytest.fixture
def environment(tmp_path_factory):
    """The one that runs these tests, with a home and a cache of its own."""
    home = tmp_path_factory.mktemp("home")
    (home / "env").symlink_to(sys.prefix)
    return Environment(home, {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.fspath(ROOT)})


@pytest.mark.parametrize(
    ("commit", "notebook"), [(c, name) for c in RELEASES for name in files(c, "solutions/")]
)
def test_a_solution_runs_and_every_check_passes(commit, notebook, environment, tmp_path):
    cells = code(path := unpack(commit, tmp_path, notebook) / notebook)
    with environment.kernel(path.parent) as run:
        printed = run(IS_THIS_PACKAGE, *cells)
    assert printed.count(": passed") == "\n".join(cells).count("flashlib.check(") > 0


@pytest.mark.parametrize("commit", RELEASES)
@pytest.mark.parametrize("folder", ["solutions", "exercises"])
def test_grade_gives_solutions_every_mark_and_exercises_none(commit, folder, environment, tmp_path):
    notebooks = sorted(unpack(commit, tmp_path, folder).glob("*/*.ipynb"))
    exercises = set(re.findall(r'flashlib\.check\("(\w+)"', str([*map(code, notebooks)])))
    assert len(exercises) == RELEASES[commit]
    table = tmp_path / "marks.csv"
    environment.run(environment.python, "-m", "flashlib", "grade", *notebooks, "--csv", table)
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    expected = {(name, "passed") for name in exercises if folder == "solutions"}
    assert [row.pop("file") for row in rows] == [path.name for path in notebooks]
    assert sum(int(row.pop("passed")) for row in rows) == len(expected)
    assert {mark for row in rows for mark in row.items() if mark[1] != "not attempted"} == expected


@pytest.mark.parametrize("commit", RELEASES)
def test_grade_finds_only_the_learners_work_in_a_copy_and_a_handout(commit, environment, tmp_path):
    release, handed_in = unpack(commit, tmp_path), tmp_path / "class"
    export = [sys.executable, "-m", "flashlib", "export", handed_in / "bob", "--workshop", "01-07"]
    subprocess.run(export, cwd=release, check=True)
    for folder in ("notebooks", "solutions"):
        shutil.copytree(release / folder, handed_in / "alice" / folder)
    (handed_in / "alice/exercises").mkdir()
    shutil.copy(release / "exercises/01_naive_attention.ipynb", handed_in / "alice/exercises")
    table = tmp_path / "marks.csv"
    environment.run(environment.python, "-m", "flashlib", "grade", handed_in, "--csv", table)
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = {row.pop("file"): {*row.values()} for row in csv.DictReader(file)}
    names = ["alice/exercises/01_naive_attention.ipynb", "bob/workshop_01-07.ipynb"]
    assert rows == {name: {"not attempted", "0"} for name in names}


@pytest.mark.parametrize("plan", ["90-minute", "half-day", "two-day"])
def test_a_released_handout_is_marked_out_of_the_same_exercises(plan, environment, tmp_path):
    release, kit = unpack("c036dc3", tmp_path), tmp_path / "kit"
    export = [sys.executable, "-m", "flashlib", "export", kit, "--plan", plan]
    subprocess.run(export, cwd=release, check=True)
    handout, solved = (
        nbformat.read(kit / f"{plan}_{n}.ipynb", 4) for n in ("handout", "solutions")
    )
    answers = [cell.source for cell in solved.cells if "answer" in cell.metadata.get("tags", [])]
    stubs = [cell for cell in handout.cells if "raise NotImplementedError" in cell.source]
    for stub, answer in zip(stubs, answers, strict=True):
        stub.source = answer
    nbformat.write(handout, kit / "mine.ipynb")
    table = tmp_path / "marks.csv"
    grade = ["grade", kit / f"{plan}_handout.ipynb", kit / "mine.ipynb", "--plan", plan]
    environment.run(environment.python, "-m", "flashlib", *grade, "--csv", table)
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = {row.pop("file"): {*row.values()} for row in csv.DictReader(file)}
    assert rows == {
        f"{plan}_handout.ipynb": {"not attempted", "0"},
        "mine.ipynb": {"passed", str(len(answers))},
    }


@pytest.mark.parametrize("commit", RELEASES)
def test_the_python_examples_run(commit, environment, tmp_path):
    examples = {name: blocks(page, "python") for name, page in user_pages(commit).items()}
    assert examples["README.md"]
    with environment.kernel(tmp_path) as run:
        run(IS_THIS_PACKAGE, IMPORTS)
        for name, sources in examples.items():
            run(ASSUMED.get(name, "") if sources else "")
            for statement in map(ast.unparse, ast.parse("".join(sources)).body):
                if statement in BREAKS:
                    error, entry = BREAKS[statement]
                    assert entry in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
                    with pytest.raises(CellExecutionError, match=error):
                        run(statement)
                else:
                    run(ASSUMED_BEFORE.get(statement, ""), statement)


@pytest.mark.parametrize(
    "command",
    sorted({c for commit in RELEASES for p in user_pages(commit).values() for c in commands(p)}),
)
def test_a_documented_command_runs(command, environment):
    home, arguments = environment.home, shlex.split(command)
    unpack("3404c48", home, "exercises/01_naive_attention.ipynb")
    (home / "my-course").mkdir()
    (home / "exercises").rename(home / "my-course/exercises")
    shutil.copy(ROOT / "tests/measure/comparison/format_1.json", home / "results.json")
    if arguments[0] == "lab":
        arguments.append("--copy-only")  # or it would serve until it is stopped
    if arguments[0] == "compare" and not {"--lengths", "--load"} & {*arguments}:
        arguments += ["--lengths", "512"]  # the whole sweep takes minutes
    result = subprocess.run(
        [environment.python, "-m", "flashlib", *arguments],
        cwd=home,
        env=environment.environ,
        capture_output=True,
        text=True,
    )
    assert result.returncode == (1 if arguments[0] == "progress" else 0), result  # some are left
    assert result.stdout and "Traceback" not in result.stderr
