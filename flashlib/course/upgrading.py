"""Brings a learner's copy up to date, without touching a file that they have changed.

A receipt in the copy holds a digest of each file as it was handed out. A file that still has
that digest holds nothing of the learner's, so it is the only kind that is ever replaced.
"""

from __future__ import annotations

import enum
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from flashlib.course import contents
from flashlib.host.writing import write_whole

RECEIPT = ".flashlib-receipt.json"
FORMAT = 1
BEFORE_RECEIPTS = Path(__file__).with_name("before_receipts.txt")


class Fate(enum.Enum):
    WRITTEN = enum.auto()
    CURRENT = enum.auto()
    REFRESHED = enum.auto()
    CHANGED = enum.auto()
    CHANGED_AND_OUTDATED = enum.auto()


_LISTED = {
    Fate.REFRESHED: "Brought up to date, since you had not changed them:",
    Fate.CHANGED: "Left alone, since you have changed them. The course has no newer version:",
    Fate.CHANGED_AND_OUTDATED: (
        "Left alone, since you have changed them. The course may have a newer version; "
        "to get it, rename yours and run this again:"
    ),
}


def update(files: Mapping[str, bytes], directory: Path) -> None:
    """Write the files that are missing, refresh those that are untouched, and say what was done."""
    digests, fates = _read_receipt(directory / RECEIPT), {}
    for name, content in files.items():
        fates[name] = _update_file(directory, name, content, digests.get(name))
        is_ours = fates[name] in (Fate.WRITTEN, Fate.CURRENT, Fate.REFRESHED)
        if is_ours and digests.get(name) != _digest(content):
            # At once, or after a kill a later release would take this file for the learner's work.
            digests[name] = _digest(content)
            receipt = json.dumps({"format": FORMAT, "files": digests}, indent=1)
            write_whole(directory / RECEIPT, receipt.encode(), replace=True)
    outcomes = list(fates.values())
    print(contents.tally(directory, outcomes.count(Fate.WRITTEN), outcomes.count(Fate.CURRENT)))
    for fate, heading in _LISTED.items():
        if paths := [f"  {directory / name}" for name in fates if fates[name] is fate]:
            print(heading, *paths, sep="\n")


def _update_file(directory: Path, name: str, content: bytes, handed_out: str | None) -> Fate:
    path = directory / name
    if contents.write_missing(path, content):
        return Fate.WRITTEN
    theirs = _digest(path.read_bytes()) if path.is_file() else "no file"
    if theirs == _digest(content):
        return Fate.CURRENT
    is_as_handed_out = theirs == handed_out or f"{name} {theirs}\n" in BEFORE_RECEIPTS.read_text()
    if is_as_handed_out and not path.is_symlink():
        write_whole(path, content, replace=True)
        return Fate.REFRESHED
    return Fate.CHANGED if handed_out == _digest(content) else Fate.CHANGED_AND_OUTDATED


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
    return files
