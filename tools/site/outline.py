"""What the site needs to know of a notebook's cells."""

import re

from nbformat import NotebookNode

PREDICT = "**Predict:**"
PNG = "image/png"
_MAKES_A_WIDGET = re.compile(r"\b(explore|xray)\(")


def is_prose(cell: NotebookNode) -> bool:
    return cell.cell_type == "markdown"


def tags(cell: NotebookNode) -> list[str]:
    return cell.metadata.get("tags", [])


def is_picture(output: NotebookNode) -> bool:
    return PNG in output.get("data", {})


def makes_a_widget(cell: NotebookNode) -> bool:
    """A stored lesson keeps only a widget's still, so the code has to tell."""
    return bool(_MAKES_A_WIDGET.search(cell.source))


def prediction(text: str) -> str | None:
    """The paragraph with which the text ends, if it asks the reader to predict."""
    last = text.rpartition("\n\n")[2]
    return last if PREDICT in last else None
