"""Marks a learner's own exercises as `grade` would, and finds which are left."""

import contextlib
import functools
import shutil
from pathlib import Path

from flashlib.checks.catalogue import exercises
from flashlib.course.grade.collecting import collect
from flashlib.course.grade.marks import NOT_ATTEMPTED
from flashlib.course.grade.submission import LARGEST_BYTES
from flashlib.course.grade.supervisor import StepLimits, mark


def what_is_left(folder: Path, limits: StepLimits) -> tuple[dict[str, str], list[str]]:
    """Why each exercise that is left has not passed; and any other troubles."""
    best, troubles = dict.fromkeys(exercises(), NOT_ATTEMPTED), []
    for file, item in collect([folder]).items():
        if item.path.suffix.lower() != ".ipynb" or not item.path.parent.is_dir():
            continue  # a script or a zip
        if item.why_not:
            troubles.append(f"{file}: {item.why_not}")
            continue
        furnish = functools.partial(_copy_neighbours, item.path.parent)
        sheet = mark(item.cells, list(best), limits, furnish)
        troubles += [f"{file}: {trouble}" for trouble in [*sheet.remarks, *sheet.errors]]
        # A spare copy of a notebook takes nothing away from the one that was worked in.
        best |= {n: m for n, m in sheet.marks.items() if m.is_attempt and not best[n].is_pass}
    left = {name: found.verdict for name, found in best.items() if not found.is_pass}
    return {n: v.removeprefix("failed: ").partition("\n")[0] for n, v in left.items()}, troubles


def _copy_neighbours(folder: Path, scratch: Path) -> None:
    """The notebook may import or read these, and whatever it writes changes only the copies."""
    with contextlib.suppress(OSError):  # a file that is missing matters only if it is used
        shutil.copytree(folder.resolve(), scratch, ignore=_too_big, dirs_exist_ok=True)
    for module in folder.parent.glob("*.py"):
        with contextlib.suppress(OSError):
            shutil.copy(module, scratch.parent)


def _too_big(parent: str, names: list[str]) -> list[str]:
    if "pyvenv.cfg" in names or Path(parent).name == ".git" or Path(parent).is_symlink():
        return names
    return [n for n in names if Path(parent, n).lstat().st_size > LARGEST_BYTES]
