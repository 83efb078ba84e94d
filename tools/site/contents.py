"""Which pages there are, and their order. A page is named by its source's path."""

import re
from pathlib import PurePosixPath

from tools.site import ROOT

HOME = "README.md"
CHANGES = "CHANGELOG.md"
API = "api/index.md"
PARTS = {"00": "Part I: build it", "09": "Part II: use it"}  # by their first lessons
TO_LOOK_UP = ("docs/summary.md", "docs/glossary.md")
# The mutants are lines of the solutions, and the quiz has its key.
SPOILERS = ("solutions", "docs/quiz.md", "benchmarks/equivalent_mutants.toml")


def is_spoiler(source: str) -> bool:
    return any(PurePosixPath(source).is_relative_to(name) for name in SPOILERS)


def page(source: str) -> str:
    """Its address, without the suffix."""
    return re.sub(r"\.(ipynb|md)$", "", source.replace(HOME, "index.md"))


def number(source: str) -> str:
    return PurePosixPath(source).name[:2]


def notebooks(folder: str) -> list[str]:
    return [f"{folder}/{path.name}" for path in sorted(ROOT.glob(f"{folder}/*.ipynb"))]


def companions(lesson: str) -> list[str]:
    """Its exercises and its solutions, if it has them."""
    sources = [lesson.replace("notebooks/", folder, 1) for folder in ("exercises/", "solutions/")]
    return [source for source in sources if (ROOT / source).exists()]


def parts() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {title: [] for title in PARTS.values()}
    for lesson in notebooks("notebooks"):
        found[PARTS[max(first for first in PARTS if first <= number(lesson))]].append(lesson)
    return found


def manual() -> list[str]:
    """In the order of the README's table of them, then any that it leaves out, then the changes."""
    readme = (ROOT / HOME).read_text(encoding="utf-8")
    listed = re.findall(r"^\| \[[^\]]+\]\((docs/[^)#]+)\)", readme, flags=re.M)
    found = sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))
    in_order = dict.fromkeys([*listed, *found])
    pages = [source for source in in_order if source in found and source not in TO_LOOK_UP]
    return [*pages, CHANGES]
