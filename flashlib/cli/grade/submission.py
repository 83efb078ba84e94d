"""Finds notebooks and reads their code, however they were saved. Nothing is written to them."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

LARGEST_BYTES = 50_000_000
_LESSON_TITLE, _EXERCISES_TITLE = re.compile(r"# \d\d\. "), re.compile(r"# Exercises \d\d: ")


class NotANotebook(ValueError):
    """The file is no notebook that we can mark."""


def find_notebooks(paths: Sequence[Path]) -> list[Path]:
    """Files as they are named, whatever their names, and the notebooks in folders."""
    found = []
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist; pass notebooks, or folders of them")
        found += sorted(filter(_is_submission, path.rglob("*"))) if path.is_dir() else [path]
    if not found:
        raise FileNotFoundError(f"there is no .ipynb file in {', '.join(map(str, paths))}")
    return list(dict.fromkeys(found))


def _is_submission(path: Path) -> bool:
    is_litter = path.name.startswith("._") or ".ipynb_checkpoints" in path.parts
    return path.suffix.lower() == ".ipynb" and path.is_file() and not is_litter


def read_code(path: Path) -> list[list[str]]:
    """The source of each code cell, in one part for each set of exercises.

    A workshop also holds lessons. Their cells define functions with the exercises' names, which
    are not the learner's work, so they come back empty.
    """
    cells = _read_cells(path)
    prose = [source for is_code, source in cells if not is_code]
    if not (any(map(_EXERCISES_TITLE.match, prose)) and any(map(_LESSON_TITLE.match, prose))):
        return [[source for is_code, source in cells if is_code]]
    parts: list[list[str]] = [[]]
    is_lesson = False
    for is_code, source in cells:
        if is_code:
            parts[-1].append("" if is_lesson else source)
        elif _LESSON_TITLE.match(source) or _EXERCISES_TITLE.match(source):
            is_lesson = bool(_LESSON_TITLE.match(source))
            parts.append([])
    return parts


def _read_cells(path: Path) -> list[tuple[bool, str]]:
    """Whether each cell is code, and its source. Outputs and metadata play no part."""
    try:
        if (size := path.stat().st_size) > LARGEST_BYTES:
            raise NotANotebook(
                f"the file is {size / 1e6:.0f} MB, over the limit of 50; clear its outputs"
            )
        notebook = json.loads(path.read_bytes())  # from bytes, json finds the encoding and any BOM
    except OSError as error:
        raise NotANotebook(f"the file cannot be read ({error.strerror})") from error
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise NotANotebook(f"the file is truncated, or is not a notebook ({error})") from error
    try:
        is_code = {"code": True, "markdown": False, "raw": False}
        cells = [
            (is_code[c["cell_type"]], "".join(c.get("source") or "")) for c in notebook["cells"]
        ]
    except (KeyError, TypeError, AttributeError) as error:
        cure = "save it again from Jupyter"
        raise NotANotebook(f"the file has no list of cells, or a damaged one; {cure}") from error
    return [(kind, re.sub(r"\r\n?", "\n", source)) for kind, source in cells]
