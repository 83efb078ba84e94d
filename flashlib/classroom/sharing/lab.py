"""Opens the learner's copy of the course in JupyterLab."""

import os
import subprocess
import sys
from pathlib import Path

from flashlib.classroom.sharing.course import FIRST_LESSON


def serve(directory: Path, ip: str) -> int:
    """Jupyter's token stays on, whatever the address."""
    options = [f"--ip={ip}", f"--LabApp.default_url=/lab/tree/{FIRST_LESSON}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.append("--allow-root")  # as in a container, where Jupyter would refuse
    with subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=directory) as server:
        while server.returncode is None:
            try:
                server.wait()
            except KeyboardInterrupt:  # Jupyter hears it too, and asks before it stops
                continue
    return server.returncode
