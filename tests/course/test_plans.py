"""Each plan's timetable, handout and sheets, as `export --plan` writes them and `grade` marks."""

import os
import re
import shutil
import subprocess
import sys

import nbclient
import nbformat
import pytest

from flashlib.checks import catalogue
from flashlib.classroom import claims
from flashlib.cli.main import main
from flashlib.course import contents
from flashlib.course.export import kit
from flashlib.course.export.kit import sheets
from flashlib.course.plans import PLANS
from tests.cells import LESSONS, WORKSHOPS
from tests.course.grading import SOURCE, grade

LENGTHS = {"90-minute": [90], "half-day": [240], "two-day": [480, 480]}
# What the release's handouts assigned, which are still marked out of these.
RELEASED = {
    "90-minute": "naive_attention add_tile tiled_attention",
    "half-day": "naive_attention add_tile tiled_attention pallas_transpose prefill_attention",
    "two-day": """longest_sequence naive_attention attention_layer largest_chunk chunked_attention
        causal_chunks add_tile merge_finished streaming_attention visible_tiles tiled_attention
        windowed_tiles pallas_transpose pallas_row_sums pallas_softmax kernel_traffic
        prefill_attention softmax_backward attention_backward causal_backward median_time
        choose_blocks""",
}
every_plan = pytest.mark.parametrize("name", PLANS)
own_notebooks = pytest.mark.parametrize("name", [path.stem for path in WORKSHOPS])


@pytest.fixture(scope="module")
def kits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plans") / "l'atelier"
    for plan in PLANS.values():
        contents.hand_out(kit.export(plan, None, with_solutions=True, with_slides=False), folder)
    return folder


def handout(kits, name):
    return nbformat.read(kits / f"{name}_handout.ipynb", 4)


def text(notebook):
    """Without the set-up cell, which carries the package."""
    return "\n".join(cell.source for cell in [notebook.cells[0], *notebook.cells[2:]])


def answers(name):
    """By exercise, from the plan's own notebook if it has one."""
    if PLANS[name].lessons:
        return SOURCE
    cells = nbformat.v4.reads(contents.text_of(f"workshops/{name}.ipynb")).cells
    sources = [cell.source for cell in cells if "answer" in cell.metadata.get("tags", [])]
    return dict(zip(PLANS[name].exercises, sources, strict=True))


def answered(notebook, sources):
    for cell in notebook.cells:
        if stub := re.match(r"def (\w+)\(.*NotImplementedError", cell.source, re.S):
            cell.source = sources.get(stub[1], cell.source)
    return notebook


def run(notebook, folder):
    """Any cell that raises fails this. Returns what was printed."""
    client = nbclient.NotebookClient(
        notebook, timeout=900, resources={"metadata": {"path": folder}}
    )
    client.execute(env=os.environ | claims.STRICT)
    return "".join(o.get("text", "") for cell in notebook.cells for o in cell.get("outputs", []))


@every_plan
def test_the_printed_minutes_add_up_and_two_fifths_are_for_writing_code(name, kits):
    page = (kits / f"{name}_timetable.html").read_text(encoding="utf-8")
    row = r"<tr><td>(\d+):(\d\d)</td><td>(\d+)</td><td>.*?</td><td><code>(.*?)</code>"
    days = [rows for table in page.split("<table>") if (rows := re.findall(row, table))]
    assert [sum(int(minutes) for *_, minutes, _ in rows) for rows in days] == LENGTHS[name]
    for rows in days:
        starts = [60 * int(hour) + int(minute) for hour, minute, *_ in rows]
        ends = [start + int(row[2]) for start, row in zip(starts, rows, strict=True)]
        assert starts[1:] == ends[:-1]
    writing = sum(int(minutes) for rows in days for *_, minutes, names in rows if names)
    assert writing >= 0.4 * sum(LENGTHS[name])  # of all the time, breaks and lunch included
    assert f"for {writing} of the" in page


@every_plan
def test_it_assigns_what_the_released_plan_did(name):
    assert PLANS[name].exercises == RELEASED[name].split()


def test_two_days_give_each_lesson_and_exercise_the_minutes_that_it_asks_for():
    course = {name: content.decode() for name, content in contents.notebooks().items()}
    exercises = "".join(text for name, text in course.items() if name.startswith("exercises/"))
    slots = PLANS["two-day"].slots
    for slot in slots:
        before = [exercises.partition(f'"def {name}(')[0] for name in slot.exercises.split()]
        assert slot.minutes >= sum(int(re.findall(r"(\d+) minutes\.\*", t)[-1]) for t in before)
    for path in LESSONS.glob("0[0-8]_*.ipynb"):
        (slot,) = (slot for slot in slots if slot.title.startswith(path.name[:2]))
        assert slot.minutes >= int(re.findall(r"about (\d+) minutes", path.read_text("utf-8"))[0])


@every_plan
def test_the_handout_has_no_answer_or_dead_link_and_ends_with_what_was_won(name, kits):
    notebook, assigned = handout(kits, name), PLANS[name].exercises
    nbformat.validate(notebook)
    checked = dict.fromkeys(re.findall(r'flashlib\.check\("(\w+)"', text(notebook)))
    assert [exercise for exercise in checked if exercise in assigned] == assigned
    assert not [exercise for exercise in assigned if answers(name)[exercise] in text(notebook)]
    prose = "".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert "**Why.**" not in prose
    assert not re.findall(r"\]\((?!http)[^)]*\)", prose)
    assert re.match("#+ What you won", notebook.cells[-1].source)
    assert (kits / f"{name}_handout.ipynb").stat().st_size < 1e6  # Kaggle's limit


def test_the_longest_handout_has_all_the_code_of_part_one(kits):
    whole, paths = text(handout(kits, "two-day")), [*LESSONS.glob("0[0-8]_*.ipynb")]
    cells = [cell for path in paths for cell in nbformat.read(path, 4).cells[2:]]
    assert len(paths) == 9
    assert not [c.source for c in cells if c.cell_type == "code" and c.source not in whole]


@own_notebooks
def test_a_handout_names_no_lesson_and_its_hints_and_answers_use_only_what_came_before(name, kits):
    whole = text(handout(kits, name))
    assert not re.findall(r"(?i)lesson|pre-reading", whole)
    from_the_course = r"\b(?:lesson|scan|merge|summarise|is_visible|partial|logsumexp|vmap)\b"
    for exercise, answer in answers(name).items():
        before = whole.partition(f'flashlib.check("{exercise}"')[0]
        said = "\n".join([*catalogue.exercises()[exercise].hints, answer])
        used = re.findall(rf"\b(?:jnp|jax|lax|pl|pltpu)\.\w+|{from_the_course}", said)
        assert used and not [word for word in used if word not in before], exercise


@pytest.mark.slow
@pytest.mark.parametrize("name", ["half-day", "two-day"])  # the shortest is the half day's start
def test_a_handout_runs_past_right_wrong_and_missing_answers(name, kits, tmp_path):
    sources = {n: answers(name)[n] for n in ("naive_attention", "add_tile", "pallas_transpose")}
    sources["add_tile"] = re.sub(
        r"(keep|jnp.exp\(m - new_m\)) \* total", "total", sources["add_tile"]
    )
    printed = run(answered(handout(kits, name), sources), tmp_path)
    assert {*re.findall(r"^(\w+): passed", printed, re.M)} == sources.keys() - {"add_tile"}
    missing = {*re.findall(r"^(\w+): Not attempted.*\n(?!Hint)", printed, re.M)}
    assert missing >= {*PLANS[name].exercises} - sources.keys()
    assert re.search("CheckFailed: add_tile: .*rescale", printed)


@pytest.mark.slow
@own_notebooks
def test_the_answers_get_full_marks_and_a_copy_of_the_solutions_none(name, kits, tmp_path):
    (folder := tmp_path / "class").mkdir()
    nbformat.write(answered(handout(kits, name), answers(name)), folder / "mine.ipynb")
    blank, solutions = kits / f"{name}_handout.ipynb", kits / f"{name}_solutions.ipynb"
    shutil.copy(solutions, folder / "copied.ipynb")
    marks = grade(tmp_path, folder, blank, solutions, "--plan", name, "--timeout", "120")
    assert all("the course's own solutions" in mark for mark in marks.pop("copied.ipynb").values())
    assert marks == {
        "mine.ipynb": dict.fromkeys(PLANS[name].exercises, "passed"),
        solutions.name: dict.fromkeys(PLANS[name].exercises, "passed"),
        blank.name: dict.fromkeys(PLANS[name].exercises, "not attempted"),
    }


@every_plan
def test_the_quiz_has_a_line_for_a_name_and_only_its_key_has_the_letters(name, kits):
    sheet, key = ((kits / f"{name}_{f}.html").read_text("utf-8") for f in ("quiz", "quiz_key"))
    letters = re.findall(r'class="answer"><b>\((.)\)', key)
    assert "Name:" in sheet and 'class="answer"' not in sheet and "[x]" not in sheet
    assert sheet.count("<h2>") == sheet.count("<li>(d) ") == len(letters) >= 5
    assert {*letters} == {*"abcd"}
    assert ", ".join(f"{n}{letter}" for n, letter in enumerate(letters, 1)) in key
    assert f"<li>({letters[0]}) 16 GiB</li>" in sheet


def test_every_question_is_asked_and_only_of_those_who_were_taught_it(kits):
    titles = re.findall("^## (.*)", source := contents.text_of("workshops/quiz.md"), re.M)
    assert [question.title for question in sheets.questions(PLANS["two-day"])] == titles
    assert source.count("- [x]") == len(titles)
    for sheet in ("quiz", "summary"):
        pages = [(kits / f"{name}_{sheet}.html").read_text("utf-8") for name in PLANS]
        assert ["BlockSpec" in page for page in pages] == [False, True, True]
        assert ["backward" in page for page in pages] == [False, False, True]


def test_a_teachers_changes_are_left_alone_and_named(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["export", "--plan", "90-minute"]) == 0
    mine = [tmp_path / f"workshop-90-minute/90-minute_{f}" for f in ("note.txt", "handout.ipynb")]
    for path in mine:
        path.write_text("mine")
    capsys.readouterr()
    assert main(["export", "--plan", "90-minute"]) == 0
    assert [path.read_text() for path in mine] == ["mine", "mine"]
    named = re.findall(r"^  \S+_(\S+)$", capsys.readouterr().out, re.M)
    assert named == ["handout.ipynb", "note.txt"]


def test_without_jax_or_solutions_the_rest_is_written_and_the_note_links_to_it(tmp_path):
    (tmp_path / ".git").mkdir()
    script = "import sys; sys.modules['jax'] = None; from flashlib.cli.main import main; main()"
    options = ["--plan", "half-day", "--no-solutions", "--repo", "ada/course"]
    command = [sys.executable, "-c", script, "export", tmp_path / "a", *options]
    assert "pictures need JAX" in subprocess.check_output(command, text=True)
    kinds = sorted(path.stem.removeprefix("half-day_") for path in tmp_path.glob("a/*"))
    assert kinds == ["handout", "note", "quiz", "summary", "timetable"]
    timetable = (tmp_path / "a/half-day_timetable.html").read_text(encoding="utf-8")
    assert {*re.findall(r'href="half-day_(\w+)', timetable)} == {*kinds, "slides"} - {"timetable"}
    note = (tmp_path / "a/half-day_note.txt").read_text(encoding="utf-8")
    assert "ada/course/blob/main/a/half-day_handout.ipynb" in note


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["grade", ".", "--plan", "week"], "90-minute, half-day, two-day"),
        (["export"], "DIR"),
        (["export", "a", "--title", "Mine"], "pass --plan too"),
        *[(["export", "--plan", "half-day", "--title", t], "1 to 100") for t in (" ", "a" * 101)],
    ],
)
def test_bad_input_names_the_cure(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 2
    assert message in capsys.readouterr().err
    assert not [*tmp_path.iterdir()]
