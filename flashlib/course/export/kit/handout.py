"""The one notebook that a class works in, and the notebook of its solutions."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell

from flashlib.course.export import workshop
from flashlib.course.export.kit import excerpts
from flashlib.course.export.kit.excerpts import Course
from flashlib.course.plans import Teach, WorkshopPlan, Write

OPENING = """\
# {plan.title}

You will {plan.promise}.

**Before you come,** run the set-up cell below with Shift+Enter. Then read and run the parts \
marked *Pre-reading*, which take about {plan.minutes_beforehand} minutes. You need no TPU.

**In the room,** run the set-up cell again, since Colab and Kaggle forget what they have \
installed. After any restart, run all the cells above your place. An exercise that is still to do \
will not stop them.

Where the text says **Predict**, settle on an answer before you run the next cell.

These are excerpts from a longer course, and keep its numbers. Where one mentions a lesson or a \
section that is not here, you can read on without it."""
HOW_TO_ANSWER = (
    "Write each answer in its cell, keep its name and its arguments, and run the check beneath it. "
    "A check that fails tells you what it thinks went wrong. If you are stuck, "
    '`flashlib.hint("{name}", 1)` gives a nudge, level 2 the approach, and level 3 nearly the code.'
)


def for_learners(plan: WorkshopPlan, course: Course) -> NotebookNode:
    cells = [
        cell
        for slot in plan.pre_reading
        for cell in _lesson(course, slot, f"Pre-reading, about {slot.minutes} minutes.")
    ]
    latest = ""  # the lesson whose exercises came last
    for entry in plan.entries():
        slot, when = entry.slot, f"In class, from {plan.when(entry)}."
        if isinstance(slot, Teach):
            cells += _lesson(course, slot, when)
        elif isinstance(slot, Write):
            if slot.lesson != latest:
                how = HOW_TO_ANSWER.format(name=slot.exercise)
                cells += _exercises_opening(course, "exercises", slot, f"*{when}*", how)
            cells += excerpts.exercise(course, "exercises", slot).cells
            latest = slot.lesson
    workshop.keep_going_past_checks(cells)
    return _notebook(course, OPENING.format(plan=plan), cells)


def solutions(plan: WorkshopPlan, course: Course) -> NotebookNode:
    cells, latest = [], ""
    for *_, slot in plan.entries():
        if isinstance(slot, Write):
            if slot.lesson != latest:
                cells += _exercises_opening(course, "solutions", slot)
            cells += excerpts.exercise(course, "solutions", slot).cells
            latest = slot.lesson
    return _notebook(course, f"# {plan.title}: the solutions", cells)


def _lesson(course: Course, slot: Teach, when: str) -> Iterator[NotebookNode]:
    opening = excerpts.opening(course, "notebooks", slot.lesson)
    yield new_markdown_cell(f"# {opening.title}\n\n*{when}*\n\n{excerpts.question(course, slot)}")
    yield from opening.cells[1:]
    for section in excerpts.taught(course, slot):
        yield from section.cells


def _exercises_opening(
    course: Course, folder: str, slot: Write, *paragraphs: str
) -> list[NotebookNode]:
    opening = excerpts.opening(course, folder, slot.lesson)
    return [new_markdown_cell("\n\n".join([f"# {opening.title}", *paragraphs])), *opening.cells[1:]]


def _notebook(course: Course, opening: str, cells: Iterable[NotebookNode]) -> NotebookNode:
    any_lesson = copy.deepcopy(next(iter(course.values())))
    notebook = nbformat.v4.new_notebook(metadata=any_lesson.metadata)
    notebook.cells = [new_markdown_cell(opening), any_lesson.cells[1], *cells]
    return notebook
