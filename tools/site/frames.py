"""Runs a lesson as far as its last widget, and keeps the frames for the next build."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import nbclient
import nbformat
from nbformat import NotebookNode
from tqdm import tqdm

from flashlib.classroom.widgets import WIDGET
from tools.site import ROOT, outline
from tools.sockets_plugin import use_socket_files

CACHE = ROOT / ".site-frames"
NOT_DRAWN = "This copy of the site was built without its frames."
NO_MODEL = "Its frames need DistilGPT2, which could not be downloaded when the site was built."
# No picture depends on these. The record's index changes whenever any lesson is stored.
_NOT_IN_THE_KEY = re.compile(r"^(cli|course|checks)/|__pycache__|sources\.json$|\.md$")


class Frames(NamedTuple):
    """One lesson's. Without a folder, or without a widget's file in it, the still has to do."""

    folder: Path | None = None
    lacks_model: bool = False

    def widget(self, cell: int, picture: int, alt: str) -> dict[str, Any] | None:
        """`cell` counts only code cells, so that an edit to the prose moves nothing."""
        if not self.folder or not (path := self.folder / f"{cell}-{picture}.json").exists():
            return None
        widget = json.loads(path.read_text(encoding="utf-8"))
        # A stand-in for the model may draw something other than what the prose describes.
        is_other = self.lacks_model and alt not in [frame["alt"] for frame in widget["frames"]]
        return None if is_other else widget

    @property
    def why_a_still(self) -> str:
        return NO_MODEL if self.lacks_model else NOT_DRAWN


def frames_of(name: str, notebook: NotebookNode, cache: Path) -> Frames:
    """From the cache, or drawn now. Raises nbclient's CellExecutionError if the lesson fails."""
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    while cells and not _shows_a_widget(cells[-1]):
        cells.pop()
    if not cells:
        return Frames()
    home = cache / name
    if not (home / _key(cells)).is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            (fresh := Path(scratch, "frames").resolve()).mkdir()
            _draw(name, cells, fresh)
            shutil.rmtree(home, ignore_errors=True)
            home.mkdir()
            fresh.rename(home / _key(cells))  # a new key, if the run fetched the model
    return Frames(home / _key(cells), _lacks_model(cells))


def _shows_a_widget(cell: NotebookNode) -> bool:
    return outline.makes_a_widget(cell) and any(map(outline.is_picture, cell.outputs))


def _key(cells: list[NotebookNode]) -> str:
    versions = [metadata.version(name) for name in ("jax", "matplotlib")]
    inputs = [versions, [cell.source for cell in cells], _lacks_model(cells)]
    digest = hashlib.sha256(json.dumps(inputs).encode())
    digest.update(Path(__file__).with_name("widgets.py").read_bytes())
    for path in sorted((package := ROOT / "flashlib").rglob("*")):
        if path.is_file() and not _NOT_IN_THE_KEY.search(path.relative_to(package).as_posix()):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _lacks_model(cells: list[NotebookNode]) -> bool:
    if not any("load_gpt2(" in cell.source for cell in cells):
        return False
    from huggingface_hub import try_to_load_from_cache

    return not isinstance(try_to_load_from_cache("distilbert/distilgpt2", "model.safetensors"), str)


def _draw(name: str, cells: list[NotebookNode], folder: Path) -> None:
    use_socket_files()
    notebook = nbformat.v4.new_notebook()
    # With the compiler off, every machine draws the recorded numbers that the stored lesson shows.
    variables = {"JAX_PLATFORMS": "cpu", "FLASHLIB_COMPILER": "off", "PYTHONPATH": str(ROOT)}
    client = nbclient.NotebookClient(
        notebook, timeout=None, resources={"metadata": {"path": str(folder.parent)}}
    )

    def run(source: str) -> list[NotebookNode]:
        notebook.cells.append(cell := nbformat.v4.new_code_cell(source))
        return client.execute_cell(cell, len(notebook.cells) - 1).outputs

    with client.setup_kernel(env=os.environ | variables):
        for number, cell in enumerate(tqdm(cells, f"Drawing {name}", unit="cell")):
            pictures = 0
            for output in run(cell.source):
                if view := output.get("data", {}).get(WIDGET):
                    path = str(folder / f"{number}-{pictures}.json")
                    run(f"import tools.site.widgets as _w; _w.save({view['model_id']!r}, {path!r})")
                pictures += outline.is_picture(output)
