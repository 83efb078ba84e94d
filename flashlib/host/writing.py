"""Writes each of a user's files in one step, since half a file would pass for their own work."""

import os
import shutil
import uuid
from pathlib import Path


def write_whole(path: Path, content: bytes, *, replace: bool = False) -> bool:
    """However the process ends, `path` is as it was or has all of `content`.

    Without `replace`, it writes nothing and returns False if something is there already.
    """
    if not replace and os.path.lexists(path):
        return False
    target = Path(os.path.realpath(path))  # a link to Drive stays a link
    draft = target.with_name(f".flashlib-{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        # A hard link would refuse a taken name by itself, but Drive and USB sticks have none.
        if not replace and os.path.lexists(path):
            return False
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error  # not the draft's name
    finally:
        if draft.exists():
            draft.unlink()
    return True
