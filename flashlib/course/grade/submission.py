"""Reads a notebook, a script or a zip, however it was saved. Nothing is written to it."""

import contextlib
import importlib.util
import json
import re
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from flashlib.checks.catalogue import exercises
from flashlib.course import upgrade
from flashlib.course.contents import EXTRAS

LARGEST_BYTES, LARGEST_UNPACKED_BYTES = 50_000_000, 2_000_000_000
LESSON_TITLE = re.compile(r"# \d\d\. ")
# How VS Code, Jupytext and nbconvert start a cell in a script.
_NEW_CELL = re.compile(r"^(?=# ?%%(?:\s|$)|# In\[)", re.M)


class Unreadable(ValueError):
    """The file cannot be marked, for the reason given."""


class SavedCell(NamedTuple):
    is_code: bool
    source: str
    tags: list[str]


def read_cells(path: Path) -> list[SavedCell]:
    """Stored outputs play no part."""
    try:
        if (size := path.stat().st_size) > LARGEST_BYTES:
            raise Unreadable(
                f"the file is {size / 1e6:.0f} MB, over the limit of 50; clear its outputs"
            )
        content = path.read_bytes()
    except OSError as error:
        raise Unreadable(f"the file cannot be read ({error.strerror})") from error
    is_renamed_notebook = content.lstrip().startswith(b"{")
    if path.suffix.lower() == ".py" and not is_renamed_notebook:
        return _script_cells(content)
    return _notebook_cells(content)


@contextlib.contextmanager
def unpacked(archive: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="flashlib-") as folder:
        try:
            with zipfile.ZipFile(archive) as bundle:
                if sum(member.file_size for member in bundle.infolist()) > LARGEST_UNPACKED_BYTES:
                    raise ValueError("it holds over 2 GB")
                for member in bundle.infolist():  # `extract` keeps even ../a within the folder
                    member.filename = member.filename.replace("\\", "/")
                    bundle.extract(member, folder)
        except Exception as error:  # each kind of compression has errors of its own
            cure = "get it again, or unpack it yourself"
            raise Unreadable(f"the zip cannot be opened ({error}); {cure}") from error
        yield Path(folder)


def why_left_out(path: Path, wants_solutions: bool) -> str | None:
    """Of something that was found in a folder."""
    if path.is_dir():
        if path.is_symlink():
            return "it is a link to a folder; pass it as a PATH"
        return "it is a Python environment" if any(path.glob("pyvenv.cfg")) else None
    if (suffix := path.suffix.lower()) not in (".ipynb", ".py", ".zip"):
        return "it is no .ipynb, .py or .zip file; if it is a notebook, pass it as a PATH"
    if upgrade.is_untouched_side_copy(path):
        return "`flashlib lab` put it beside the learner's own, and they have not changed it"
    try:
        cells = [] if suffix == ".zip" else read_cells(path)
    except Unreadable:
        return None  # its row will give the reason
    words = {word for cell in cells if cell.is_code for word in re.findall(r"\w+", cell.source)}
    if suffix == ".py" and words.isdisjoint(exercises()):  # it may be a teacher's own script
        return "it names no exercise, so it was not run"
    prose = [cell.source for cell in cells if not cell.is_code]
    if _is_a_solution(prose, path) and not wants_solutions:
        return "it is one of the course's own solutions; to mark it anyway, pass it as a PATH"
    is_lesson = path.parent.name == "notebooks" and any(map(LESSON_TITLE.match, prose))
    is_lesson |= path.parent.match(EXTRAS) and any(text.startswith("# Extra: ") for text in prose)
    return "it is a lesson" if is_lesson and "check" not in words else None


def _is_a_solution(prose: list[str], path: Path) -> bool:
    """By its words, which outlast any editor. The first release's have the exercises' titles."""
    is_titled = any(re.match(r"# Solutions( \d\d)?: ", text) for text in prose)
    is_named = path.parent.name == "solutions" or re.match(r"workshop_.*_solutions", path.name)
    return bool(is_titled or is_named) and any(t.startswith("**Why.**") for t in prose)


def _script_cells(content: bytes) -> list[SavedCell]:
    try:
        text = importlib.util.decode_source(content)
    except (SyntaxError, UnicodeDecodeError) as error:
        raise Unreadable(f"Python cannot read the file ({error}); save it as UTF-8") from error
    return [SavedCell(True, source, []) for source in _NEW_CELL.split(text) if source]


def _notebook_cells(content: bytes) -> list[SavedCell]:
    try:
        notebook = json.loads(content)  # from bytes, json finds the encoding and any BOM
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Unreadable(f"the file is truncated, or is not a notebook ({error})") from error
    is_code = {"code": True, "markdown": False, "raw": False}
    try:
        return [
            SavedCell(
                is_code[cell["cell_type"]],
                re.sub(r"\r\n?", "\n", "".join(cell.get("source") or "")),
                [str(tag) for tag in (cell.get("metadata") or {}).get("tags") or []],
            )
            for cell in notebook["cells"]
        ]
    except (KeyError, TypeError, AttributeError) as error:
        cure = "save it again from Jupyter"
        raise Unreadable(f"the file has no list of cells, or a damaged one; {cure}") from error
