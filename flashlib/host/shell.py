"""Lets a notebook's cell run `!flashlib doctor`, whether or not the course was installed."""

import atexit
import functools
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path


def offer_the_command() -> None:
    """An exported notebook installs no script, and `make lab` leaves its own off the PATH."""
    folder, path = _folder_with_the_script(), os.environ.get("PATH", os.defpath)
    if folder not in path.split(os.pathsep):
        os.environ["PATH"] = os.pathsep.join([folder, path])


@functools.cache
def _folder_with_the_script() -> str:
    folder = tempfile.mkdtemp(prefix="flashlib-command-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    if os.name == "nt":
        script, text = Path(folder, "flashlib.cmd"), f'@"{sys.executable}" -P -m flashlib %*\n'
        script.write_text(text, encoding="oem", errors="replace")
    else:
        script, python = Path(folder, "flashlib"), shlex.quote(sys.executable)
        script.write_bytes(os.fsencode(f'#!/bin/sh\nexec {python} -P -m flashlib "$@"\n'))
        script.chmod(0o700)
    return folder
