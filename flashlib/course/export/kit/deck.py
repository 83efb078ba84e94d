"""Puts a plan's slides in order, with those that set an exercise or call a break."""

from __future__ import annotations

from collections.abc import Iterator

from flashlib.course import outline
from flashlib.course.export.kit import excerpts, markup
from flashlib.course.export.kit.excerpts import Course
from flashlib.course.export.kit.listings import listing, listings
from flashlib.course.export.kit.markup import MARKDOWN
from flashlib.course.export.kit.slides import Slide, slides_of
from flashlib.course.plans import Pause, Quiz, SetUp, Teach, WorkshopPlan, Write

KEYS = "The arrow keys change the slide. N opens your notes in a second window. F fills the screen."
SET_UP = """\
1. Open your handout. On Colab or Kaggle, upload it if it is not there yet.
2. Run the set-up cell, which is the first.
3. While it installs, look up: we go over what you know."""
SET_UP_NOTES = [
    "Start this before you say anything else. A host installs JAX anew for each runtime.",
    "Anyone who is offered no TPU should take a CPU runtime and carry on. Nothing needs one.",
    "Pair anyone whose set-up fails with a neighbour, and mend it during the first exercise.",
]
WHILE_THEY_WRITE = [
    "Walk round. Ask anyone who is stuck to read you the check's message first.",
    "Ask those who finish to break their answer on purpose and predict the diagnosis, and then to "
    "help a neighbour.",
]
RECALL = "Blank the screen, and ask the class for these before you show them."
AFTER_A_PAUSE = "If your notebook loses its runtime meanwhile, run all the cells above your place."


def page(plan: WorkshopPlan, course: Course, with_solutions: bool) -> str:
    return markup.filled("slides.html", plan=plan, slots=list(slots(plan, course, with_solutions)))


def slots(
    plan: WorkshopPlan, course: Course, with_solutions: bool
) -> Iterator[tuple[str, list[Slide]]]:
    """For each slot of the timetable, when it is, and its slides."""
    yield "", [_card(plan.title, f"You will {plan.promise}.", KEYS)]
    for entry in plan.entries():
        slot = entry.slot
        if isinstance(slot, Teach):
            slides = _lesson(course, slot)
        elif isinstance(slot, Write):
            slides = [_task(course, slot), *(_solution(course, slot) if with_solutions else [])]
        elif isinstance(slot, SetUp):
            slides = [Slide("Set up", "exhibit", MARKDOWN.render(SET_UP), SET_UP_NOTES)]
            slides += _recalled(plan, course, entry.day)
        elif isinstance(slot, Quiz):
            task = f"{len(slot.questions)} questions, on paper, with the notebook closed."
            slides = [_card("Quiz", task, "Read out the key, then hand out the summary to keep.")]
        else:
            slides = [_pause(slot, entry._replace(start=entry.start + slot.minutes).clock)]
        yield f"from {plan.when(entry)}, for {slot.minutes} minutes", slides


def _card(title: str, text: str, *notes: str) -> Slide:
    return Slide(title, "card", MARKDOWN.render(text), list(notes))


def _pause(slot: Pause, until: str) -> Slide:
    return _card(slot.title, f"{slot.minutes} minutes.\n\n{AFTER_A_PAUSE}", f"Go on at {until}.")


def _lesson(course: Course, slot: Teach) -> list[Slide]:
    title = excerpts.opening(course, "notebooks", slot.lesson).title
    route = f"The sections: {'; '.join(slot.sections)}. The class runs each cell as you reach it."
    slides = [slide for section in excerpts.taught(course, slot) for slide in slides_of(section)]
    return [_card(title, excerpts.question(course, slot), route), *slides]


def _recalled(plan: WorkshopPlan, course: Course, day: int) -> list[Slide]:
    """To fill the wait: the pre-reading's predictions, or the last day's points."""
    if day == 1:
        slides = [slide for reading in plan.pre_reading for slide in _lesson(course, reading)]
        return [slide for slide in slides if slide.kind in ("predict", "answer")]
    taught = [_lesson(course, slot) for slot in plan.days[day - 2] if isinstance(slot, Teach)]
    return [Slide(first.title, last.kind, last.body, [RECALL]) for first, *_, last in taught]


def _task(course: Course, slot: Write) -> Slide:
    section = excerpts.exercise(course, "exercises", slot)
    task, stub = section.cells[:2]
    signature = stub.source.partition("    raise NotImplementedError")[0]
    body = MARKDOWN.render(task.source.partition("\n")[2]) + listing(signature)
    hint = f'`flashlib.hint("{slot.exercise}", 1)` gives a nudge. Level 3 is nearly the code.'
    return Slide(f"Your turn: {section.title}", "task", body, [*WHILE_THEY_WRITE, hint])


def _solution(course: Course, slot: Write) -> list[Slide]:
    section = excerpts.exercise(course, "solutions", slot)
    (answer,) = (cell.source for cell in section.cells if "answer" in outline.tags(cell))
    why = [cell.source for cell in section.cells if "explanation" in outline.tags(cell)]
    return [Slide(f"One answer: {section.title}", "code", code, why) for code in listings(answer)]
