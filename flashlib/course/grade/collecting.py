"""Finds what a class handed in, names each file, and accounts for those that are not marked."""

import collections
import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

from flashlib.course.grade import submission
from flashlib.course.grade.submission import SavedCell, Unreadable

DEEPEST_ZIP = 4  # a zip can be made to hold itself
# Made by tools, so that nobody would take one for a student's work.
_LITTER = re.compile(
    r"\._.*|\.ipynb_checkpoints|\.virtual_documents|\.git\w*|__pycache__|__MACOSX"
    r"|\.DS_Store|Thumbs\.db|desktop\.ini|\..*\.flashlib-receipt|\.flashlib-(\w+\.part|receipt\.json)"
)
_OF_A_LESSON = re.compile(r"\d\d_[a-z_]+\.")  # several files with such names are one student's
_NO_STUDENT = re.compile(r"\.csv$|\.new(-\d+)?\.ipynb$")  # a table of marks, or a side copy


@dataclasses.dataclass
class HandedIn:
    path: Path  # which may lead through zips
    cells: Sequence[SavedCell] = ()
    why_not: str = ""  # if it cannot be marked
    is_work: bool = False  # a notebook or a script of a student's, even a damaged one
    has_row: bool = False


def collect(paths: Sequence[Path]) -> dict[str, HandedIn]:
    """By the names of their rows. A file that is named is marked, whatever it is."""
    homes = {_whole(path if _is_folder(path) else path.parent) for path in paths}
    parents = collections.Counter(home.parent for home in homes)
    # Names start from these. Folders that lie side by side are students', so they are kept.
    bases = homes | {parent for parent, children in parents.items() if children > 1}
    found: dict[Path, HandedIn] = {}
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist; pass notebooks, or folders of them")
        is_class = _whole(path).parent not in bases
        for item in _search(path, path, is_class) if _is_folder(path) else [_read(path, path)]:
            item.has_row |= item.path == path
            if not found.setdefault(_whole(item.path), item).is_work:
                found[_whole(item.path)] = item
    names = {whole: _name(item.path, paths, bases) for whole, item in found.items()}
    uses = collections.Counter(names.values())
    return {names[w] if uses[names[w]] == 1 else str(item.path): item for w, item in found.items()}


def _name(file: Path, paths: Sequence[Path], bases: set[Path]) -> str:
    if file in paths and not file.is_absolute():
        return file.as_posix()
    above = bases.intersection(_whole(file).parents) or {_whole(file).parent}
    return _whole(file).relative_to(min(above, key=lambda base: len(base.parts))).as_posix()


def _whole(path: Path) -> Path:
    """Absolute, but with a link still under the name that the teacher knows."""
    return Path(os.path.normpath(path.absolute()))


def _is_folder(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".zip"


def _search(folder: Path, shown: Path, is_class: bool, is_named: bool = True) -> list[HandedIn]:
    """A folder with no work in it is one item. In a class's folder, every item is a student's."""
    try:
        if not folder.is_dir():
            if sum(part.lower().endswith(".zip") for part in shown.parts) > DEEPEST_ZIP:
                raise Unreadable("it lies inside too many zips; unpack them")
            with submission.unpacked(folder) as inside:
                return _search(inside, shown, is_class, is_named=False)
        entries = sorted(path for path in folder.iterdir() if not _LITTER.fullmatch(path.name))
    except (Unreadable, OSError) as error:
        return [HandedIn(shown, why_not=str(error))]
    found: list[HandedIn] = []
    students = 0
    for path in entries:
        name = shown / path.name
        if reason := submission.why_left_out(path, is_named and _whole(folder).name == "solutions"):
            items = [HandedIn(name, why_not=reason)]
        elif _is_folder(path):  # a zip often wraps the whole class in one folder
            items = _search(path, name, is_class and len(entries) == 1, is_named=False)
        else:
            items = [_read(path, name)]
        found += items
        students += any(item.is_work for item in items) and not _OF_A_LESSON.match(path.name)
    if not any(item.is_work for item in found):
        held = "".join(f" ({item.path.name}: {item.why_not})" for item in found[:1])
        return [HandedIn(shown, why_not=f"it holds nothing to mark{held}")]
    is_a_copy = {"exercises", "notebooks"} <= {path.name for path in entries}  # of the course
    if (is_class or students > 1) and not is_a_copy:
        for item in found:
            item.has_row |= item.path.parent == shown and not _NO_STUDENT.search(item.path.name)
    return found


def _read(file: Path, shown: Path) -> HandedIn:
    try:
        return HandedIn(shown, submission.read_cells(file), is_work=True, has_row=True)
    except Unreadable as error:
        return HandedIn(shown, why_not=str(error), is_work=True, has_row=True)
