"""Every lesson, extra and workshop, with each stand-in chip attached. Their figures are made up."""

import os

import nbclient
import nbformat
import pytest

from tests.cells import TAUGHT, WORKSHOPS
from tools import record

ATTACH = (
    "import sys; sys.path.insert(0, {root!r}); from tests.stand_in import attach; attach({kind!r})"
)
FAULTS = ("NoneType", "a number is missing", "Traceback")


@pytest.mark.parametrize("kind", ["v5e", "v6e", "unknown", "gpu", "t4"])
@pytest.mark.parametrize("path", TAUGHT + WORKSHOPS, ids=lambda path: path.stem)
def test_it_runs_to_the_end_with_no_figure_missing(path, kind, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.insert(
        2, nbformat.v4.new_code_cell(ATTACH.format(root=str(record.ROOT), kind=kind))
    )
    client = nbclient.NotebookClient(
        notebook, timeout=900, resources={"metadata": {"path": tmp_path}}
    )
    client.execute(env=os.environ | {"JAX_PLATFORMS": "cpu"})
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    texts = [o.get("text") or o.get("data", {}).get("text/plain", "") for o in outputs]
    print(*texts, sep="\n")
    faults = FAULTS if path.name.startswith("08") else (*FAULTS, "not priced")  # it has a budget
    assert not [text for text in texts if any(fault in text for fault in faults)]
