"""Writes a file without ever replacing one, since that might be a learner's work."""

from pathlib import Path


def write_new(path: Path, content: bytes) -> bool:
    """False if something is there already."""
    try:
        file = path.open("xb")
    except (FileExistsError, IsADirectoryError):
        return False
    try:
        with file:
            file.write(content)
    except BaseException:
        path.unlink()  # or the next run would take half a file for the learner's own
        raise
    return True
