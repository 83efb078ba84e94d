"""An IPython whose magics can define an answer, but start no program and install nothing."""

import importlib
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


def start_shell(scratch: Path) -> InteractiveShell:
    """`scratch` is the working folder, where `%%writefile` writes and `import` looks."""
    sys.path.insert(0, str(scratch))
    sys.dont_write_bytecode = True  # or a module written twice in a second would seem unchanged
    settings = Config({"HistoryManager": {"enabled": False}})
    shell = MarkingShell.instance(config=settings, ipython_dir=str(scratch / ".ipython"))
    for name in _MAY_DEFINE_AN_ANSWER:
        shell.find_magic(name)  # if it were loaded later, the magics beside it would come back
    for magics in shell.magics_manager.magics.values():
        magics.update(dict.fromkeys(magics.keys() - _MAY_DEFINE_AN_ANSWER, lambda *_: None))
    _keep_files_within(scratch, shell)
    return shell


def _keep_files_within(scratch: Path, shell: Any) -> None:
    """A path such as /content/answers.py is of another machine, or is a learner's own file."""
    write, run = OSMagics(shell).writefile, shell.find_line_magic("run")
    moved: dict[str, str] = {}

    def write_within(line: str, cell: str) -> None:
        words = line.strip().split(maxsplit=1)
        append = words.pop(0) if words[0] in ("-a", "--append") else ""
        typed = " ".join(words).strip("\"'")
        path = (scratch / Path(typed).expanduser()).resolve()
        if not path.is_relative_to(scratch.resolve()):
            moved[typed], path = path.name, scratch / path.name
        path.parent.mkdir(parents=True, exist_ok=True)  # since `!mkdir` did nothing
        write(f'{append} "{path}"', cell)
        importlib.invalidate_caches()

    def run_within(line: str) -> None:
        for typed, name in moved.items():
            line = line.replace(typed, name)
        run(line)

    for name in ("writefile", "file"):
        shell.register_magic_function(write_within, "cell", name)
    shell.register_magic_function(run_within, "line", "run")
