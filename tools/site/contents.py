"""Which pages there are, and their order. A page is named by its source's path."""

import re
from pathlib import PurePosixPath

from flashlib.course.contents import EXTRAS, PAGES
from tools.site import ROOT

HOME = "README.md"
CHANGES = "CHANGELOG.md"
API = "api/index.md"
PARTS = {"00": "Part I: build it", "09": "Part II: use it"}  # by their first lessons
# The mutants are lines of the solutions, and the workshops have their answers.
SPOILERS = ("solutions", "workshops", "benchmarks/equivalent_mutants.toml")


def is_spoiler(source: str) -> bool:
    return any(PurePosixPath(source).is_relative_to(name) for name in SPOILERS)


def staged(source: str) -> str:
    """The file that Sphinx reads for it."""
    return re.sub(r"\.ipynb$", ".md", source.replace(HOME, "index.md"))


def number(source: str) -> str:
    """A lesson's, as `--frames` takes it. The extras go by one name."""
    return "extras" if source.startswith(EXTRAS) else PurePosixPath(source).name[:2]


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
    return found | {"Extras": notebooks(EXTRAS)}


def taught() -> list[str]:
    """The lessons, and then the extras."""
    return [*notebooks("notebooks"), *notebooks(EXTRAS)]


def manual() -> list[str]:
    """In the order of the README's table of them, then any that it leaves out, then the changes."""
    readme = (ROOT / HOME).read_text(encoding="utf-8")
    listed = re.findall(r"^\| \[[^\]]+\]\(([^)#]+\.md)", readme, flags=re.M)
    paths = sorted([*ROOT.glob("docs/**/*.md"), *ROOT.glob("flashlib/*.md")])
    found = [path.relative_to(ROOT).as_posix() for path in paths]
    in_order = dict.fromkeys([*listed, *found])
    pages = [source for source in in_order if source in found and source not in PAGES]
    return [*pages, CHANGES]
