"""Run lessons 00 to 08 on this machine, print their faults, and keep them with their outputs.

python -m benchmarks.gpu.lessons FILE.zip
"""

import re
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

import nbclient
import nbformat
from nbclient.exceptions import DeadKernelError

from tools.sockets_plugin import use_socket_files

LESSONS = sorted((Path(__file__).parents[2] / "notebooks").glob("0[0-8]_*.ipynb"))


def run(notebook: nbformat.NotebookNode) -> list[str]:
    """Its errors, and its claims that fail."""
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for cell in code:
        cell.outputs = []  # one that stayed would pass for this machine's
    with tempfile.TemporaryDirectory() as folder:
        try:
            nbclient.execute(notebook, cwd=folder, allow_errors=True)
        except DeadKernelError as error:
            return [str(error)]
    return [f"cell {c.execution_count}: {fault}" for c in code for fault in _faults(c.outputs)]


def _faults(outputs: list[nbformat.NotebookNode]) -> Iterator[str]:
    for output in outputs:
        if output.output_type == "error":
            yield f"{output.ename}: {output.evalue[:400]}"
        yield from re.findall("^The text says .*", output.get("text", ""), re.MULTILINE)


def main(archive: str) -> int:
    use_socket_files()
    failed = 0
    for path in LESSONS:
        notebook, start = nbformat.read(path, as_version=4), time.monotonic()
        errors = run(notebook)
        failed += bool(errors)
        print(f"{path.stem}: {time.monotonic() - start:.0f} s", *errors, sep="\n  ")
        with zipfile.ZipFile(archive, "a", zipfile.ZIP_DEFLATED) as saved:  # whole after each
            saved.writestr(path.name, nbformat.writes(notebook))
    return failed


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
