"""The pages of a plan that are printed or sent: its timetable, note, summary and quiz."""

from __future__ import annotations

import re
from typing import NamedTuple

from flashlib.course import contents
from flashlib.course.export.kit import markup
from flashlib.course.plans import Plan

_QUESTION = re.compile(
    r"^## ([^\n]+)\n\nAfter: (\w+)\n(.*?)((?:^- \[.\] [^\n]+\n)+)([^#]*)", re.M | re.S
)
_CHOICE = re.compile(r"- \[(.)\] (.+)")


class Question(NamedTuple):
    title: str
    text: str
    choices: dict[str, str]  # by their letters
    letter: str
    reason: str


def timetable(plan: Plan, with_solutions: bool) -> str:
    return markup.filled("timetable.html", plan=plan, with_solutions=with_solutions)


def note(plan: Plan, handout: str, link: str | None) -> str:
    return markup.filled("note.txt", plan=plan, handout=handout, link=link)


def summary(plan: Plan) -> str:
    text = contents.text_of(f"workshops/summaries/{plan.name}.md")
    return markup.filled("summary.html", plan=plan, text=text)


def quiz(plan: Plan, is_key: bool) -> str:
    return markup.filled("quiz.html", plan=plan, questions=questions(plan), is_key=is_key)


def questions(plan: Plan) -> list[Question]:
    """Those that follow slides which the plan shows."""
    found = []
    for title, part, text, choices, why in _QUESTION.findall(contents.text_of("workshops/quiz.md")):
        if part in plan.parts:
            ticks, words = zip(*_CHOICE.findall(choices))  # noqa: B905, for Python 3.9
            lettered = {chr(ord("a") + n): choice for n, choice in enumerate(words)}
            found.append(Question(title, text, lettered, [*lettered][ticks.index("x")], why))
    return found
