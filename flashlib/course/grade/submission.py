"""Reads the cells of a notebook or a script, however it was saved. Nothing is written to it."""

import importlib.util
import json
import re
from pathlib import Path
from typing import NamedTuple

LARGEST_BYTES = 50_000_000
# How VS Code, Jupytext and nbconvert start a cell in a script.
_NEW_CELL = re.compile(r"^(?=# ?%%(?:\s|$)|# In\[)", re.M)


class NotANotebook(ValueError):
    """The file is no notebook that we can mark."""


class SavedCell(NamedTuple):
    is_code: bool
    source: str
    tags: list[str]


def read_cells(path: Path) -> list[SavedCell]:
    """Stored outputs play no part."""
    try:
        if (size := path.stat().st_size) > LARGEST_BYTES:
            raise NotANotebook(
                f"the file is {size / 1e6:.0f} MB, over the limit of 50; clear its outputs"
            )
        content = path.read_bytes()
    except OSError as error:
        raise NotANotebook(f"the file cannot be read ({error.strerror})") from error
    is_renamed_notebook = content.lstrip().startswith(b"{")
    if path.suffix.lower() == ".py" and not is_renamed_notebook:
        return _script_cells(content)
    return _notebook_cells(content)


def _script_cells(content: bytes) -> list[SavedCell]:
    try:
        text = importlib.util.decode_source(content)
    except (SyntaxError, UnicodeDecodeError) as error:
        raise NotANotebook(f"Python cannot read the file ({error}); save it as UTF-8") from error
    return [SavedCell(True, source, []) for source in _NEW_CELL.split(text) if source]


def _notebook_cells(content: bytes) -> list[SavedCell]:
    try:
        notebook = json.loads(content)  # from bytes, json finds the encoding and any BOM
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise NotANotebook(f"the file is truncated, or is not a notebook ({error})") from error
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
        raise NotANotebook(f"the file has no list of cells, or a damaged one; {cure}") from error
