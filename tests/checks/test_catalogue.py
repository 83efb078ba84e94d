import ast
import sys
from pathlib import Path

import pytest

from flashlib import checks
from flashlib.checks import catalogue, lessons
from flashlib.checks.words import SHARED
from tools import answers

every_lesson = pytest.mark.parametrize("lesson", catalogue.lessons(), ids=lambda x: x.number)
NEW_LESSON = """
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.verdict import Diagnosis

lesson, hints = Lesson("99"), Hints("a", "b", "c")

@lesson.exercise(NAME, arguments=("x",), look="it", hints=hints, diagnoses={"odd": "It is odd."})
def check(fn):
    if fn(1) % 2:
        raise Diagnosis("odd")
"""


@pytest.fixture
def add_a_lesson(tmp_path, monkeypatch):
    def forget():
        catalogue.lessons.cache_clear()
        catalogue.exercises.cache_clear()

    def add(name):
        (tmp_path / "lesson_99_new.py").write_text(NEW_LESSON.replace("NAME", repr(name)))
        monkeypatch.setattr(lessons, "__path__", [*lessons.__path__, str(tmp_path)])
        forget()

    yield add
    del sys.modules[f"{lessons.__name__}.lesson_99_new"]
    forget()


def test_one_new_file_adds_an_exercise_with_its_hints_and_its_words(add_a_lesson, capsys):
    add_a_lesson("doubled")
    checks.check("doubled", lambda x: 2 * x)
    checks.hint("doubled", 2)
    assert capsys.readouterr().out == "doubled: passed.\nb\n"
    with pytest.raises(checks.CheckFailed, match="doubled: It is odd"):
        checks.check("doubled", lambda x: x)


def test_a_name_that_is_taken_is_refused(add_a_lesson):
    add_a_lesson("tiled_attention")
    with pytest.raises(ValueError, match="lessons 04 and 99 both define"):
        catalogue.exercises()


@every_lesson
def test_a_lessons_imports_are_those_of_its_notebook(lesson):
    def from_lessons(source):
        nodes = [node for node in ast.parse(source).body if isinstance(node, ast.ImportFrom)]
        return {
            f"{node.module}.{alias.name}"
            for node in nodes
            for alias in node.names
            if node.module.startswith("flashlib.") and node.module != "flashlib.measure"
        }

    first_cell, _ = answers.cells("answer")[lesson.exercises[0].name]
    assert from_lessons("\n".join(lesson.imports)) == from_lessons(first_cell)


def test_every_diagnosis_is_named_by_some_check():
    own = {name for exercise in catalogue.exercises().values() for name in exercise.diagnoses}
    source = "".join(p.read_text("utf-8") for p in Path(checks.__file__).parent.rglob("*.py"))
    unused = [name for name in own - SHARED.keys() if source.count(f'"{name}"') < 2]
    assert unused + [name for name in SHARED if f'"{name}"' not in source] == []
