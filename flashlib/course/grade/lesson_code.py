"""Tells a workshop's lessons from the learner's work, though their titles may have been deleted.

The lessons define functions under the exercises' names, which must earn nothing, and take minutes
to run. But a learner may type an answer among them, and use their helpers.
"""

import ast
import difflib
import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from flashlib.checks.catalogue import exercises, lessons
from flashlib.course.contents import PACKAGE
from flashlib.course.grade.statements import Statement, needed_by, parse_cell
from flashlib.course.grade.submission import LESSON_TITLE, SavedCell

_EXERCISES_TITLE = re.compile(r"# (Exercises|Solutions) \d\d: ")
# Every lesson begins by importing one of these, and no exercise does.
_LESSON_IMPORT = re.compile(
    r"^from flashlib\.classroom import [\w\s,(]*?\b(figures|scoreboard)\b", re.M
)
# A function that keeps this share of a lesson's is still the lesson's, since learners edit cells.
_SHARE_OF_A_COPY = 0.75
_SHORTEST_MATCH_WORDS = 3  # shorter runs, such as "q, k", are in any answer


class CodeCell(NamedTuple):
    statements: list[Statement]
    is_lesson: bool


def learners_work(saved: Sequence[SavedCell], remark: Callable[[str], None]) -> list[CodeCell]:
    """The code cells, with only as much of the lessons as the answers need."""
    cells: list[CodeCell] = []
    is_lesson = False
    for is_code, source, tags in saved:
        if not is_code and _EXERCISES_TITLE.match(source):
            is_lesson = False
        elif _LESSON_IMPORT.search(source) if is_code else LESSON_TITLE.match(source):
            is_lesson = True
        if is_code:
            statements = parse_cell(source, f"code cell {len(cells) + 1}")
            if is_lesson or any(tag.startswith("module:") for tag in tags):
                statements = [_imported_if_taught(s, remark) for s in statements]
            cells.append(CodeCell(statements, is_lesson))
    everything = [statement for cell in cells for statement in cell.statements]
    checked = [name for s in everything if s.checks for name in s.reads]
    needed = needed_by([*exercises(), *checked], everything)
    for cell in cells:
        if cell.is_lesson:
            cell.statements[:] = [s for s in cell.statements if s.binds & needed or _is_typed(s)]
    return cells


def body_of(node: ast.stmt) -> str:
    """A function's code, without its docstring. Any other statement has none."""
    if not isinstance(node, ast.FunctionDef):
        return ""
    return "\n".join(map(ast.unparse, node.body[ast.get_docstring(node) is not None :]))


def _is_typed(statement: Statement) -> bool:
    """No lesson has a check or a magic, or imports `*`."""
    imports_all = isinstance(statement.node, ast.ImportFrom) and not statement.binds
    return bool(statement.checks) or "get_ipython" in statement.reads or imports_all


def _imported_if_taught(statement: Statement, remark: Callable[[str], None]) -> Statement:
    """The checks refuse the module's function, but would take the cell's for the learner's."""
    if (name := getattr(statement.node, "name", "")) not in _finished_functions():
        return statement
    module, body = _finished_functions()[name]
    taught, typed = (re.findall(r"\w+", code) for code in (body, body_of(statement.node)))
    runs = difflib.SequenceMatcher(None, taught, typed, autojunk=False).get_matching_blocks()
    kept = sum(run.size for run in runs if run.size >= _SHORTEST_MATCH_WORDS)
    if kept < _SHARE_OF_A_COPY * len(taught):
        return statement
    if typed != taught and name in exercises():
        remark(f"{name} in {statement.cell} is the lesson's own, little changed, and earns nothing")
    (node,) = ast.parse(f"from flashlib.{module} import {name}").body
    return statement._replace(node=node, reads=set())


@functools.cache
def _finished_functions() -> dict[str, tuple[str, str]]:
    """Each one's module and body. The package that an exported notebook carries has no lessons."""
    names = {*exercises(), *(name for lesson in lessons() for name in lesson.whole_answers)}
    return {
        node.name: (path.stem, body_of(node))
        for path in sorted(PACKAGE.glob("*.py"))
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.FunctionDef) and node.name in names
    }
