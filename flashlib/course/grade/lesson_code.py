"""Tells a workshop's lessons from the learner's work, though their titles may have been deleted.

The lessons define functions under the exercises' names, which must earn nothing, and take minutes
to run. But a learner may type an answer among them, and use their helpers.
"""

import ast
import collections
import dataclasses
import difflib
import functools
import re
from collections.abc import Sequence

from flashlib.checks.catalogue import exercises, lessons
from flashlib.course.contents import PACKAGE
from flashlib.course.grade.statements import CodeCell, Statement, body_of, parse_cell, reachable
from flashlib.course.grade.submission import SavedCell

_LESSON_TITLE = re.compile(r"# \d\d\. ")
_EXERCISES_TITLE = re.compile(r"# (Exercises|Solutions) \d\d: ")
# Every lesson begins by importing one of these from flashlib.classroom, and no exercise does.
_ONLY_LESSONS_IMPORT = {"figures", "scoreboard"}
# A function that keeps this share of a lesson's is still the lesson's, since learners edit cells.
_SHARE_OF_A_COPY = 0.75
_SHORTEST_MATCH_WORDS = 3  # shorter runs, such as "q, k", are in any answer


def learners_work(saved: Sequence[SavedCell]) -> tuple[list[CodeCell], list[str]]:
    """The code cells, with only as much of the lessons as the answers need; and any remarks."""
    cells: list[CodeCell] = []
    remarks: list[str] = []
    is_lesson = False
    # A check ends a lesson, unless a learner typed it there. Then these are still to come.
    awaited: set[str] = set()
    for is_code, source, tags in saved:
        if not is_code:
            if _LESSON_TITLE.match(source):
                is_lesson, awaited = True, set(_finished_functions())
            elif _EXERCISES_TITLE.match(source):
                is_lesson, awaited = False, set()
            continue
        cells.append(cell := parse_cell(source, len(cells) + 1))
        if any(map(_opens_a_lesson, cell.statements)):
            is_lesson, awaited = True, set(_finished_functions())
        cell.is_lesson = is_lesson or any(tag.startswith("module:") for tag in tags)
        for n, statement in enumerate(cell.statements):
            if (cell.is_lesson or statement.binds & awaited) and (taught := _copied(statement)):
                cell.statements[n] = taught.imported_in_place_of(statement)
                awaited.discard(taught.name)
                if taught.name in exercises() and _words(statement.node) != taught.words:
                    remarks.append(
                        f"{taught.name} in code cell {cell.number} is the lesson's own, "
                        "with small changes, so it was not marked"
                    )
        is_lesson = cell.is_lesson and not any(s.checks for s in cell.statements)
    _prune_lessons(cells)
    return cells, remarks


def _opens_a_lesson(statement: Statement) -> bool:
    is_classroom = getattr(statement.node, "module", None) == "flashlib.classroom"
    return is_classroom and bool(statement.binds & _ONLY_LESSONS_IMPORT)


@dataclasses.dataclass(frozen=True)
class FinishedFunction:
    """A lesson's function that does a whole exercise. Its cell is its module's source."""

    module: str
    name: str
    words: list[str]

    def imported_in_place_of(self, statement: Statement) -> Statement:
        """The checks refuse the module's function, but would take the cell's for the learner's."""
        (node,) = ast.parse(f"from flashlib.{self.module} import {self.name}").body
        return dataclasses.replace(statement, node=node)


@functools.cache
def _finished_functions() -> dict[str, FinishedFunction]:
    """From the modules, since the package that an exported notebook carries has no notebooks."""
    names = {*exercises(), *(name for lesson in lessons() for name in lesson.whole_answers)}
    return {
        node.name: FinishedFunction(path.stem, node.name, _words(node))
        for path in sorted(PACKAGE.glob("*.py"))
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.FunctionDef) and node.name in names
    }


def _copied(statement: Statement) -> FinishedFunction | None:
    node = statement.node
    if not isinstance(node, ast.FunctionDef) or node.name not in _finished_functions():
        return None
    taught = _finished_functions()[node.name]
    matcher = difflib.SequenceMatcher(None, taught.words, _words(node), autojunk=False)
    runs = [match.size for match in matcher.get_matching_blocks()]
    kept = sum(run for run in runs if run >= _SHORTEST_MATCH_WORDS)
    return taught if kept >= _SHARE_OF_A_COPY * len(taught.words) else None


def _words(function: ast.stmt) -> list[str]:
    assert isinstance(function, ast.FunctionDef)
    return re.findall(r"\w+", "\n".join(map(ast.unparse, body_of(function))))


def _prune_lessons(cells: Sequence[CodeCell]) -> None:
    statements = [statement for cell in cells for statement in cell.statements]
    imported = {name for s in statements if s.is_import for name in s.binds}

    def sets(statement: Statement) -> set[str]:
        return statement.binds | (statement.alters - imported)

    reads: dict[str, set[str]] = collections.defaultdict(set)
    for statement in statements:
        for name in sets(statement):
            reads[name] |= statement.reads
    needed = reachable((n for s in statements if _may_be_an_answer(s) for n in s.reads), reads)
    for cell in cells:
        if cell.is_lesson:
            cell.statements = [
                s for s in cell.statements if _may_be_an_answer(s) or sets(s) & needed
            ]


def _may_be_an_answer(statement: Statement) -> bool:
    """Or the check of one. No lesson has a magic, or imports `*`."""
    imports_all = statement.is_import and not statement.binds
    return bool(
        statement.binds & exercises().keys()
        or statement.checks
        or statement.is_magic
        or imports_all
    )
