"""Brings a learner's copy up to date, without touching a file that they have changed.

A receipt in the copy holds a digest of each file as it was handed out. A file that still has
that digest holds nothing of the learner's, so it is the only kind that is ever replaced. Any
other stays, and a version that they have not yet had goes beside it, as a side copy.
"""

from __future__ import annotations

import enum
import hashlib
import itertools
import json
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from flashlib.course import contents
from flashlib.host.writing import write_whole

RECEIPT = ".flashlib-receipt.json"
FORMAT = 1
_SIDE_COPY = re.compile(r"\.new(-\d+)?(?=\.\w+$)")


class Status(enum.Enum):
    WRITTEN = enum.auto()
    CURRENT = enum.auto()
    REFRESHED = enum.auto()
    CHANGED = enum.auto()
    BESIDE = enum.auto()


def update(files: Mapping[str, bytes], directory: Path) -> dict[Path, Status]:
    """What became of each file. If a side copy was written, it is listed in the file's place."""
    receipt, statuses = _read_receipt(directory / RECEIPT), {}
    for original, content in files.items():
        handed_out = {x for name, x in receipt.items() if _SIDE_COPY.sub("", name) == original}
        name, status = original, _write(directory / original, content, handed_out)
        if status is Status.CHANGED and _digest(content) not in handed_out:
            name, status = _write_beside(directory, original, content, handed_out), Status.BESIDE
        statuses[directory / name] = status
        if status is not Status.CHANGED and receipt.get(name) != _digest(content):
            # At once, or after a kill a later release would take this file for the learner's work.
            receipt[name] = _digest(content)
            text = json.dumps({"format": FORMAT, "files": receipt}, indent=1)
            write_whole(directory / RECEIPT, text.encode(), replace=True)
    return statuses


def is_untouched_side_copy(path: Path) -> bool:
    """If its receipt cannot be read, it may hold the learner's work."""
    if not _SIDE_COPY.search(path.name):
        return False
    try:
        receipt = _read_receipt(path.resolve().parent.parent / RECEIPT)
        return _digest(path.read_bytes()) in receipt.values()
    except (ValueError, OSError):
        return False


def _write(path: Path, content: bytes, handed_out: set[str]) -> Status:
    if contents.write_missing(path, content):
        return Status.WRITTEN
    theirs = _digest(path.read_bytes()) if path.is_file() else "no file"
    if theirs == _digest(content):
        return Status.CURRENT
    if theirs in handed_out and not path.is_symlink():
        write_whole(path, content, replace=True)
        return Status.REFRESHED
    return Status.CHANGED


def _write_beside(directory: Path, original: str, content: bytes, handed_out: set[str]) -> str:
    """Under the first name that holds nothing of the learner's, which it returns."""
    path = PurePosixPath(original)
    marks = itertools.chain([".new"], (f".new-{n}" for n in itertools.count(2)))
    names = (str(path.with_suffix(mark + path.suffix)) for mark in marks)
    return next(n for n in names if _write(directory / n, content, handed_out) != Status.CHANGED)


def _digest(content: bytes) -> str:
    """Git on Windows changes the ends of lines, and that is no work of the learner's."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def _read_receipt(path: Path) -> dict[str, str]:
    if not path.exists():
        return {}
    cure = "Delete it and run this again; no file that you have changed will be replaced"
    try:
        receipt = json.loads(path.read_bytes())
        version, files = receipt["format"], dict(receipt["files"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged ({error}). {cure}") from error
    if version != FORMAT:
        raise ValueError(f"{path} has format {version!r}, perhaps from a later flashlib. {cure}")
    return {str(name): str(digest) for name, digest in files.items()}
