"""The one notebook that a class works in, and the notebook of its solutions."""

from __future__ import annotations

import nbformat
from nbformat import NotebookNode

from flashlib.course import contents, stubs
from flashlib.course.export import notebooks, workshop
from flashlib.course.export.repository import Repository
from flashlib.course.plans import Plan


def books(
    plan: Plan, repository: Repository | None, with_solutions: bool
) -> dict[str, NotebookNode]:
    """By their files' names, with the handout first."""
    file, answers = f"{plan.name}_handout.ipynb", f"{plan.name}_solutions.ipynb"
    if plan.lessons:
        numbers = workshop.lesson_range(plan.lessons)
        found = notebooks.joined(numbers, (file, answers), repository, with_solutions)
        won = contents.text_of(f"workshops/summaries/{plan.name}.md")
        found[file].cells.append(nbformat.v4.new_markdown_cell(won))
        return found
    solved = nbformat.v4.reads(contents.text_of(f"workshops/{plan.name}.ipynb"))
    handout = stubs.unsolved(solved)
    workshop.keep_going_past_checks(handout.cells)
    # By this title `grade` knows that they are no student's work.
    solved.cells[0].source = solved.cells[0].source.replace("# ", "# Solutions: ", 1)
    solved.cells = [cell for cell in solved.cells if "starter" not in cell.metadata.get("tags", [])]
    return {file: handout} | ({answers: solved} if with_solutions else {})
