"""Make the exercise notebooks from the solutions."""

from pathlib import Path
from typing import Any

import nbformat

from flashlib.course import stubs
from tools.lessons import ROOT, normalise

OPENING = (
    "{title}\n\nThese follow [lesson {name:.2}](../notebooks/{name}). Write each answer in its "
    "cell, keep its name and its arguments, and run the check beneath it. A check that fails tells "
    'you what it thinks went wrong. If you are stuck, `flashlib.hint("name", 1)` gives a nudge, '
    "level 2 the approach, and level 3 nearly the code. The [solutions](../solutions/{name}) say "
    "why each answer is as it is."
)


def exercise_from(solution: Any, name: str) -> Any:
    notebook = stubs.unsolved(solution)
    title = notebook.cells[0].source.splitlines()[0].replace("Solutions", "Exercises")
    notebook.cells[0].source = OPENING.format(title=title, name=name)
    normalise(notebook)
    return notebook


def generated() -> dict[Path, Any]:
    solutions = sorted((ROOT / "solutions").glob("*.ipynb"))
    return {
        ROOT / "exercises" / p.name: exercise_from(nbformat.read(p, as_version=4), p.name)
        for p in solutions
    }


def main() -> None:
    for path, notebook in generated().items():
        nbformat.write(notebook, path)


if __name__ == "__main__":
    main()
