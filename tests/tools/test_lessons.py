import copy
import re

import nbformat
import pytest

from flashlib.course.export import first_cell
from tools import lessons, record

every_lesson = pytest.mark.parametrize(
    "path", record.notebooks(), ids=lambda path: f"{path.parent.name}/{path.stem}"
)


@every_lesson
def test_is_stored_whole_and_in_normal_form(path):
    notebook = nbformat.read(path, as_version=4)
    normal = copy.deepcopy(notebook)
    lessons.normalise(normal)
    assert notebook == normal, "run `make lessons`"

    setup = first_cell.suited(first_cell.INSTALLED, notebook)
    assert notebook.cells[1].source == setup, "run `make lessons`"

    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    outputs = [output for cell in code for output in cell.outputs]
    assert not [output for output in outputs if output.get("name") == "stderr"]
    pictures = [output for output in outputs if "image/png" in output.get("data", {})]
    assert pictures or path.parent.name == "solutions"
    assert all(picture.metadata["image/png"]["alt"] for picture in pictures)


def test_every_link_within_the_project_leads_somewhere():
    pages = [
        path
        for pattern in (
            "*.md",
            "docs/*.md",
            "flashlib/*.md",
            "*/[0-9][0-9]_*.ipynb",
            "*/extras/*.ipynb",
            "workshops/*.ipynb",
        )
        for path in lessons.ROOT.glob(pattern)
    ]
    links = [
        page.parent / target
        for page in pages
        for target in re.findall(
            r"\]\((?!http)([\w./-]+\.\w+)[#)]", page.read_text(encoding="utf-8")
        )
    ]
    assert len(links) > 10
    assert [link for link in links if not link.exists()] == []


def test_every_file_that_the_docs_name_exists():
    folders = ("flashlib", "tests", "tools", "benchmarks", "rehearsals")
    files = [path for folder in folders for path in (lessons.ROOT / folder).rglob("*.*")]
    pages = [lessons.ROOT / "README.md", *lessons.ROOT.glob("docs/*.md")]
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    names = set(re.findall(r"`([\w/]+\.(?:py|toml|jsonl))`", text))
    real = {name for name in names if not re.search("NAME|FOLDER|dropout", name)}  # not examples
    assert real
    assert [name for name in real if not any(path.match(name) for path in files)] == []
