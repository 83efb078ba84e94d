"""A code cell's outputs, with their pictures in files, and frames in place of a widget's still."""

import base64
import dataclasses
import hashlib
import json
import shutil
from html import escape
from pathlib import Path
from typing import Any

from nbformat import NotebookNode
from PIL import Image

from tools.site.frames import Frames
from tools.site.myst import raw
from tools.site.outline import PNG, is_picture, makes_a_widget

PICTURES = "_pictures"


@dataclasses.dataclass(frozen=True)
class Outputs:
    """Those of one notebook. Their pictures are written in `folder`."""

    folder: Path
    frames: Frames
    address: str = f"../{PICTURES}"  # of that folder, from the notebook's page

    def of(self, cell: NotebookNode, outputs: list[NotebookNode]) -> str:
        """`outputs` has all of the cell's pictures or none, since frames are found by counting."""
        parts, pictures = [], 0
        for output in outputs:
            if is_picture(output):
                parts.append(self._figure(output, cell, pictures))
                pictures += 1
            else:
                parts.append(_printed(output))
        return raw("\n".join(['<div class="output">', *parts, "</div>"])) if parts else ""

    def _figure(self, output: NotebookNode, cell: NotebookNode, picture: int) -> str:
        png = base64.b64decode(output.data[PNG])
        (path := self.folder / f"{hashlib.sha256(png).hexdigest()[:16]}.png").write_bytes(png)
        with Image.open(path) as file:
            size = f'width="{file.width}" height="{file.height}"'
        alt = output.metadata[PNG]["alt"]
        image = f'<img alt="{escape(alt)}" src="{self.address}/{path.name}" {size}>'
        if widget := self.frames.widget(cell.metadata["number"], picture, alt):
            return self._widget(widget, image)
        note = f"A still: in the notebook this picture has controls. {self.frames.why_a_still}"
        caption = f"<figcaption>{note}</figcaption>" if makes_a_widget(cell) else ""
        return f'<figure class="chart">{image}{caption}</figure>'

    def _widget(self, widget: dict[str, Any], still: str) -> str:
        assert self.frames.folder
        for frame in widget["frames"]:
            shutil.copy(self.frames.folder / frame["file"], self.folder)
            frame["file"] = f"{self.address}/{frame['file']}"
        data = json.dumps(widget, ensure_ascii=False).replace("<", "\\u003c")
        caption = f"<figcaption>{escape(widget['note'])}</figcaption>" if widget["note"] else ""
        script = f'<script type="application/json">{data}</script>'
        return f'<figure class="chart widget">{script}{still}{caption}</figure>'


def _printed(output: NotebookNode) -> str:
    data = output.get("data", {})
    if html := data.get("text/html"):
        html = html.replace("<table", '<div class="table-wrapper"><table')
        return html.replace("</table>", "</table></div>")
    text = output.get("text") or data.get("text/plain", "")
    return f'<pre class="printed">{escape(text.rstrip())}</pre>' if text else ""
