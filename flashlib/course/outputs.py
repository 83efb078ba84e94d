"""A cell's stored outputs as HTML. For the slides and the site."""

from __future__ import annotations

from html import escape

from nbformat import NotebookNode

PNG, HTML = "image/png", "text/html"


def is_picture(output: NotebookNode) -> bool:
    return PNG in output.get("data", {})


def is_table(output: NotebookNode) -> bool:
    return HTML in output.get("data", {}) and not is_picture(output)


def alt_text(picture: NotebookNode) -> str:
    return picture.metadata[PNG]["alt"]


def as_html(output: NotebookNode, image_attributes: str = "") -> str:
    """A picture carries its own bytes, unless `image_attributes` gives it a `src`."""
    if is_picture(output):
        source = image_attributes or f'src="data:{PNG};base64,{output.data[PNG].strip()}"'
        return f'<img alt="{escape(alt_text(output))}" {source}>'
    if is_table(output):
        return output.data[HTML]
    text = output.get("text") or output.get("data", {}).get("text/plain", "")
    return f'<pre class="printed">{escape(text.rstrip())}</pre>' if text else ""
