"""`export --plan`: all that a teacher needs for one plan, made from the lessons as they stand."""

from __future__ import annotations

from flashlib.course.export import notebooks
from flashlib.course.export.kit import deck, handout, sheets
from flashlib.course.export.repository import Repository
from flashlib.course.plans import WorkshopPlan


def export(
    plan: WorkshopPlan, repository: Repository | None, with_solutions: bool
) -> dict[str, bytes]:
    """The files, by their names."""
    course, file = notebooks.read_course(with_solutions), f"{plan.name}_handout.ipynb"
    link = repository.on_colab(file) if repository else None
    pages = {
        "timetable.html": sheets.timetable(plan, with_solutions),
        "note.txt": sheets.note(plan, file, link),
        "slides.html": deck.page(plan, course, with_solutions),
        "summary.html": sheets.summary(),
        "quiz.html": sheets.quiz(plan, is_key=False),
    }
    for name, notebook in course.items():
        # As if each were the handout's only part, so that no link leads out of it.
        notebooks.relink(notebook, name, {name: file}, repository, with_solutions)
    books = {file: handout.for_learners(plan, course)}
    if with_solutions:
        pages["quiz_key.html"] = sheets.quiz(plan, is_key=True)
        books[f"{plan.name}_solutions.ipynb"] = handout.solutions(plan, course)
    others = {f"{plan.name}_{name}": text.encode() for name, text in pages.items()}
    return notebooks.for_a_host(books, repository) | others
