"""Gives each notebook its own set-up cell, links that work on a host, and a request for a TPU."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping

import nbformat
from nbformat import NotebookNode

from flashlib.course import contents
from flashlib.course.export import first_cell, workshop
from flashlib.course.export.repository import Repository

ASK_FOR_A_TPU = {
    "accelerator": "TPU",
    "colab": {"gpuType": "V5E1", "toc_visible": True},
    "kaggle": {"accelerator": "tpuV5e8", "isInternetEnabled": True, "isGpuEnabled": False},
}
FOLDED = {"cellView": "form", "_kg_hide-input": True, "jupyter": {"source_hidden": True}}
_LINK = re.compile(r"\[([^\]]+)\]\(([\w./]+\.(?:ipynb|md))(?:#[\w-]+)?\)")
_NEXT_LESSON = re.compile(r"\s*^Next: .*", re.M)
_ABOUT_SOLUTIONS = re.compile(r" The \[solutions\]\([^)]*\)[^.]*\.")


def export(
    repository: Repository | None, with_solutions: bool, lessons: str | None
) -> dict[str, bytes]:
    """The files, by their paths."""
    if lessons is not None:
        numbers = workshop.lesson_range(lessons)
        stem = f"workshop_{numbers[0]}-{numbers[-1]}"
        files = (f"{stem}.ipynb", f"{stem}_solutions.ipynb")
        return for_a_host(joined(numbers, files, repository, with_solutions), repository)
    notebooks = _read_course(with_solutions)
    homes = {name: name for name in notebooks}
    for name, notebook in notebooks.items():
        _relink(notebook, name, homes, repository, with_solutions)
    return for_a_host(notebooks, repository)


def joined(
    numbers: list[str], files: tuple[str, str], repository: Repository | None, with_solutions: bool
) -> dict[str, NotebookNode]:
    """Some lessons with their exercises in the first file, and any solutions in the second."""
    notebooks = _read_course(with_solutions)
    parts = {
        files[0]: workshop.parts(numbers, notebooks, "notebooks", "exercises"),
        files[1]: workshop.parts(numbers, notebooks, "solutions"),
    }
    homes = {name: file for file, names in parts.items() for name in names}
    for name in homes:
        _relink(notebooks[name], name, homes, repository, with_solutions)
    return {
        file: workshop.joined({name: notebooks[name] for name in names})
        for file, names in parts.items()
        if names
    }


def _read_course(with_solutions: bool) -> dict[str, NotebookNode]:
    return {
        name: nbformat.v4.reads(content.decode())
        for name, content in contents.notebooks().items()
        if with_solutions or not name.startswith("solutions/")
    }


def for_a_host(
    notebooks: Mapping[str, NotebookNode], repository: Repository | None
) -> dict[str, bytes]:
    setup = (
        first_cell.from_repository(repository.name, repository.branch)
        if repository
        else first_cell.embedded()
    )
    files = {}
    for file, notebook in notebooks.items():
        if repository:
            title = notebook.cells[0]
            first_line, _, rest = title.source.partition("\n")
            title.source = f"{first_line}\n\n{repository.badges(file)}\n{rest}"
        files[file] = _finished(notebook, setup, is_folded=repository is None)
    return files


def _relink(
    notebook: NotebookNode,
    name: str,
    homes: Mapping[str, str],
    repository: Repository | None,
    with_solutions: bool,
) -> None:
    """A relative link leads nowhere on Colab or Kaggle: give an address, or the file's name."""

    def replacement(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(name), link[2]))
        if target in contents.PAGES:
            return f"{link[1]} (`{target}`)"
        home = homes.get(target)
        if home in (None, homes[name]):
            return link[1]
        return (
            f"[{link[1]}]({repository.on_colab(home)})" if repository else f"{link[1]} (`{home}`)"
        )

    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            text = cell.source if with_solutions else _ABOUT_SOLUTIONS.sub("", cell.source)
            text = text if homes[name] == name else _NEXT_LESSON.sub("", text)
            cell.source = _LINK.sub(replacement, text)


def _finished(notebook: NotebookNode, setup: str, is_folded: bool) -> bytes:
    notebook.metadata.update(ASK_FOR_A_TPU)
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
        if cell.cell_type == "code":  # Kaggle refuses a notebook of over 1 MB
            cell.outputs, cell.execution_count = [], None
        if first_cell.TAG in cell.metadata.get("tags", []):
            cell.source = first_cell.suited(setup, notebook)
            cell.metadata.update(FOLDED if is_folded else {})
    return f"{nbformat.v4.writes(notebook)}\n".encode()
