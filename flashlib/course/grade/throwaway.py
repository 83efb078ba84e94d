"""A home and a Python environment for one notebook, so that what it writes there harms nobody."""

import os
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

from flashlib.host import system

_HOMES = ("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "PYTHONUSERBASE", "TMPDIR")
# As with `%pip`, nothing is fetched. Conda takes no other environment's path, so it only pretends.
_NO_INSTALLS = ("PIP_NO_INDEX", "UV_OFFLINE", "CONDA_DRY_RUN", "MAMBA_DRY_RUN")


def move_into(folder: Path) -> None:
    """From inside the process, whose own packages may have been found through the real home."""
    cache = system.cache_directory()  # these two take long to fill
    caches = {"FLASHLIB_CACHE": str(cache), "MPLCONFIGDIR": str(cache / "matplotlib")}
    (home := folder / "home").mkdir()
    venv.create(environment := folder / "python", symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", {"base": str(environment)})
    Path(paths["purelib"], "outer.pth").write_text("\n".join(sys.path), encoding="utf-8")
    sys.executable = str(Path(paths["scripts"], "python.exe" if os.name == "nt" else "python"))
    tempfile.tempdir = None
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_", "XDG_"))]:
        del os.environ[name]
    os.environ |= caches | dict.fromkeys(_HOMES, str(home)) | dict.fromkeys(_NO_INSTALLS, "true")
    os.environ |= dict.fromkeys(["PIP_PYTHON", "UV_PYTHON"], sys.executable)
    os.environ["VIRTUAL_ENV"] = str(environment)
    os.environ["PATH"] = os.pathsep.join([paths["scripts"], *os.get_exec_path()])
