"""An IPython whose magics can define an answer, but start no program and install nothing."""

import importlib
import re
import sys
from pathlib import Path
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magics import OSMagics
from traitlets.config import Config

# Any other magic does nothing. The `load_ext` is for `autoreload`.
_MAY_DEFINE_AN_ANSWER = {"time", "prun", "capture", "run", "env", "set_env", "load_ext"}


class MarkingShell(InteractiveShell):
    def system(self, *_: object, **__: object) -> None:
        """`!command`, and aliases such as `%rm`."""

    def getoutput(self, *_: object, **__: object) -> list[str]:
        """`lines = !command`."""
        return []


def start_shell(folder: Path) -> InteractiveShell:
    """`%%writefile` writes only within `folder`."""
    sys.path.insert(0, str(Path.cwd()))
    sys.dont_write_bytecode = True  # or a module written twice in a second would seem unchanged
    settings = Config({"HistoryManager": {"enabled": False}})
    shell: Any = MarkingShell.instance(config=settings, ipython_dir=str(folder / "ipython"))
    for name in _MAY_DEFINE_AN_ANSWER:
        shell.find_magic(name)  # if it were loaded later, the magics beside it would come back
    for magics in shell.magics_manager.magics.values():
        magics.update(dict.fromkeys(magics.keys() - _MAY_DEFINE_AN_ANSWER, lambda *_: None))
    write, run = OSMagics(shell).writefile, shell.find_line_magic("run")

    def within(typed: str) -> Path:
        """A path such as /content/answers.py is of another machine, or is a learner's own file."""
        path = Path(typed.strip("\"' ")).expanduser().resolve()
        return path if path.is_relative_to(folder.resolve()) else Path(path.name)

    def write_within(line: str, cell: str) -> None:
        typed, appends = re.subn(r"^\s*(-a|--append)\s", "", line)
        (path := within(typed)).parent.mkdir(parents=True, exist_ok=True)  # `!mkdir` did nothing
        write(f'{"-a" * appends} "{path}"', cell)
        importlib.invalidate_caches()

    def run_within(line: str) -> None:
        run(re.sub(r"""(".+\.py"|'.+\.py'|\S+\.py\b)""", lambda m: f'"{within(m[0])}"', line))

    for name in ("writefile", "file"):
        shell.register_magic_function(write_within, "cell", name)
    shell.register_magic_function(run_within, "line", "run")
    return shell
