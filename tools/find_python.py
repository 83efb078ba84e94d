"""Print the path of the newest Python that constraints.txt supports. Runs on older Pythons too.

python3 tools/find_python.py [3.11]     # with an argument, that version alone
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SUPPORTED = range(11, 15)  # minor versions of Python 3
PROBE = "import ensurepip, sys, venv; print(sys.version_info[1], sys.version_info[2])"
JAXLIB_PROBE = "from flashlib.host import system; print(*system.why_no_jaxlib() or '', end='')"


def candidates() -> list[str]:
    on_path = [shutil.which(f"python3.{minor}") for minor in SUPPORTED]
    # pyenv's shims fail for any version that is not selected, so look behind them.
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    installed = map(str, sorted(pyenv.glob("versions/3.1*[0-9]/bin/python3")))
    return [path for path in [*on_path, sys.executable, *installed] if path]


def version(python: str) -> tuple[int, ...]:
    """Its minor and patch numbers, or zeros if it cannot make a virtual environment."""
    try:
        output = subprocess.run([python, "-c", PROBE], capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return (0, 0)
    return tuple(map(int, output.split()))


def obstacle(python: str) -> str:
    """Why it cannot have JAX, if it cannot. Each is asked: a Mac may hold both kinds of Python."""
    command = [python, "-c", JAXLIB_PROBE]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout


def newest(pythons: list[str]) -> str:
    versions = {python: version(python) for python in pythons}
    obstacles = {python: obstacle(python) for python in pythons if versions[python][0]}
    usable = [p for p in pythons if versions[p][0] in SUPPORTED and not obstacles[p]]
    if not usable:
        if reason := next(filter(None, obstacles.values()), None):
            raise SystemExit(reason)  # since a newer Python of the same kind would be no cure
        raise SystemExit(
            f"flashlib needs Python 3.{SUPPORTED[0]} to 3.{SUPPORTED[-1]} with its venv module "
            "(on Debian and Ubuntu: apt install python3-venv). Install one, or name it: "
            "make lab PYTHON=/path/to/python"
        )
    return max(usable, key=lambda python: versions[python])


def exactly(name: str) -> str:
    found = [python for python in candidates() if f"3.{version(python)[0]}" == name]
    if not found:
        raise SystemExit(f"this needs Python {name} with its venv module; install it")
    return found[0]


if __name__ == "__main__":
    print(exactly(sys.argv[1]) if sys.argv[1:] else newest(candidates()))
