"""The pages of a plan that are printed or sent: its timetable, note, summary and quiz."""

from __future__ import annotations

import re
from typing import NamedTuple

from flashlib.course import contents
from flashlib.course.export.kit import markup
from flashlib.course.plans import Pause, Quiz, SetUp, Teach, WorkshopPlan, Write

_QUESTION = re.compile(
    r"^## ([^\n]+)\n(.*?)<details><summary>Answer</summary>(.*?)</details>", re.M | re.S
)


class Question(NamedTuple):
    title: str
    text: str
    answer: str


def timetable(plan: WorkshopPlan, with_solutions: bool) -> str:
    return markup.filled(
        "timetable.html", plan=plan, in_words=_in_words, with_solutions=with_solutions
    )


def _in_words(slot: Teach | Write | SetUp | Quiz | Pause) -> str:
    if isinstance(slot, Teach):
        return f"Lesson {slot.lesson}: {'; '.join(slot.sections)}"
    if isinstance(slot, Write):
        return f"**They write** `{slot.exercise}`"
    if isinstance(slot, SetUp):
        return "Everyone runs the set-up cell. While it installs, go over what they know"
    return slot.title if isinstance(slot, Pause) else "The quiz"


def note(plan: WorkshopPlan, handout: str, link: str | None) -> str:
    return markup.filled("note.txt", plan=plan, handout=handout, link=link)


def summary() -> str:
    return markup.filled("summary.html", text=contents.text_of("docs/summary.md"))


def quiz(plan: WorkshopPlan, is_key: bool) -> str:
    known = {q[0]: Question(*q) for q in _QUESTION.findall(contents.text_of("docs/quiz.md"))}
    questions = [known[title] for title in plan.questions]
    return markup.filled("quiz.html", plan=plan, questions=questions, is_key=is_key)
