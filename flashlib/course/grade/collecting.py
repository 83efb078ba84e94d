"""Finds what a class handed in, names each file, and accounts for those that are not marked."""

import collections
import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

from flashlib.checks.catalogue import exercises
from flashlib.course import upgrade
from flashlib.course.grade.submission import NotANotebook, read_cells

# Made by tools, so that nobody would take one for a student's work.
_LITTER = re.compile(
    r"\._.*|\.ipynb_checkpoints|\.virtual_documents|\.git\w*|__pycache__|__MACOSX"
    r"|\.DS_Store|Thumbs\.db|desktop\.ini|\..*\.flashlib-receipt|\.flashlib-(\w+\.part|receipt\.json)"
)
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")


@dataclasses.dataclass
class HandedIn:
    names: dict[Path, str]  # of the files to mark
    passed_over: dict[Path, str]  # and why


def collect(paths: Sequence[Path]) -> HandedIn:
    """Files as they are named, whatever their names, and the submissions in folders."""
    found = HandedIn({}, {})
    bases, seen = _bases(paths), set()
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist; pass notebooks, or folders of them")
        for file in _search(path, found.passed_over) if path.is_dir() else [path]:
            if _whole(file) not in seen:
                seen.add(_whole(file))
                is_as_typed = file == path and not path.is_absolute()
                found.names[file] = file.as_posix() if is_as_typed else _name(file, bases)
    uses = collections.Counter(found.names.values())
    found.names |= {path: str(path) for path, name in found.names.items() if uses[name] > 1}
    for path in found.names:
        found.passed_over.pop(path, None)
    return found


def _bases(paths: Sequence[Path]) -> set[Path]:
    """Names start from these. Folders that lie side by side are students', so they are kept."""
    homes = {_whole(path if path.is_dir() else path.parent) for path in paths}
    parents = collections.Counter(home.parent for home in homes)
    return homes | {parent for parent, children in parents.items() if children > 1}


def _name(file: Path, bases: set[Path]) -> str:
    outermost = min(bases.intersection(_whole(file).parents), key=lambda base: len(base.parts))
    return _whole(file).relative_to(outermost).as_posix()


def _whole(path: Path) -> Path:
    """Absolute, but with a link still under the name that the teacher knows."""
    return Path(os.path.normpath(path.absolute()))


def _search(folder: Path, passed_over: dict[Path, str]) -> list[Path]:
    try:
        entries = sorted(path for path in folder.iterdir() if not _LITTER.fullmatch(path.name))
    except OSError as error:
        passed_over[folder] = f"the folder cannot be read ({error.strerror})"
        return []
    if not entries:
        passed_over[folder] = "the folder holds nothing to mark"
    files = []
    for path in entries:
        if reason := _why_not_marked(path):
            passed_over[path] = reason
        else:
            files += _search(path, passed_over) if path.is_dir() else [path]
    return files


def _why_not_marked(path: Path) -> str | None:
    suffix = path.suffix.lower()
    if path.is_dir():
        if path.is_symlink():
            return "it is a link to a folder; pass it as a PATH"
        is_environment = any(path.glob("pyvenv.cfg"))
        return "it is a Python environment" if is_environment else None
    if suffix in _ARCHIVES:
        return "it is an archive; unpack it"
    if suffix not in (".ipynb", ".py"):
        return "it is no .ipynb or .py file; if it is a notebook, pass it as a PATH"
    if upgrade.is_untouched_side_copy(path):
        return "`flashlib lab` put it beside the learner's own, and they have not changed it"
    if suffix == ".py" and not _may_hold_an_answer(path):
        return "it names no exercise, so it was not run"
    return None


def _may_hold_an_answer(script: Path) -> bool:
    """A teacher's own script may lie in the folder, and must not be run."""
    try:
        words = {word for cell in read_cells(script) for word in re.findall(r"\w+", cell.source)}
    except NotANotebook:
        return True  # so that its row gives the reason
    return not words.isdisjoint(exercises())
