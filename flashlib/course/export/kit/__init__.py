"""`export --plan`: all that a teacher needs for one plan, from `workshops/`."""

from __future__ import annotations

from flashlib.course.export import notebooks
from flashlib.course.export.kit import handout, sheets
from flashlib.course.export.repository import Repository
from flashlib.course.plans import Plan


def export(
    plan: Plan, repository: Repository | None, with_solutions: bool, with_slides: bool
) -> dict[str, bytes]:
    """The files, by their names."""
    books = handout.books(plan, repository, with_solutions)
    file = next(iter(books))
    pages = {
        "timetable.html": sheets.timetable(plan, with_solutions),
        "note.txt": sheets.note(plan, file, repository.on_colab(file) if repository else None),
        "summary.html": sheets.summary(plan),
        "quiz.html": sheets.quiz(plan, is_key=False),
    }
    if with_solutions:
        pages["quiz_key.html"] = sheets.quiz(plan, is_key=True)
    if with_slides:
        from flashlib.course.export.kit import deck  # which alone needs JAX

        pages["slides.html"] = deck.page(plan, with_solutions)
    others = {f"{plan.name}_{name}": text.encode() for name, text in pages.items()}
    return notebooks.for_a_host(books, repository) | others
