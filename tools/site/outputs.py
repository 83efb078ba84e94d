"""A code cell's stored outputs as HTML, with frames in place of a widget's still."""

import base64
import dataclasses
import hashlib
import io
import json
import shutil
from html import escape
from pathlib import Path
from typing import Any

from nbformat import NotebookNode
from PIL import Image

from tools.site.frames import Frames, is_picture, shows_a_widget

PICTURES = "_pictures"


@dataclasses.dataclass(frozen=True)
class Outputs:
    """Those of one notebook. Their pictures are written under `site`."""

    site: Path
    frames: Frames

    def of(self, cell: NotebookNode, number: int) -> str:
        parts, pictures = [], 0
        for output in cell.outputs:
            data = output.get("data", {})
            if is_picture(output):
                parts.append(self._figure(output, cell, number, pictures))
                pictures += 1
            elif "text/html" in data:
                table = data["text/html"].replace("<table", '<div class="table-wrapper"><table')
                parts.append(table.replace("</table>", "</table></div>"))
            elif text := output.get("text") or data.get("text/plain"):
                parts.append(f"<pre>{escape(text.rstrip())}</pre>")
        return "\n".join(['<div class="output">', *parts, "</div>"])

    def _figure(self, output: NotebookNode, cell: NotebookNode, number: int, picture: int) -> str:
        alt = output.metadata["image/png"]["alt"]
        image = self._image(base64.b64decode(output.data["image/png"]), alt)
        if widget := self.frames.widget(number, picture, alt):
            return self._widget(widget, image)
        note = f"A still: in the notebook this picture has controls. {self.frames.excuse}"
        caption = f"<figcaption>{note}</figcaption>" if shows_a_widget(cell) else ""
        return f'<figure class="chart">{image}{caption}</figure>'

    def _image(self, png: bytes, alt: str) -> str:
        name = f"{hashlib.sha256(png).hexdigest()[:16]}.png"
        (self.site / PICTURES).mkdir(parents=True, exist_ok=True)
        (self.site / PICTURES / name).write_bytes(png)
        width, height = Image.open(io.BytesIO(png)).size
        size = f'width="{width}" height="{height}"'
        return f'<img src="../{PICTURES}/{name}" alt="{escape(alt)}" {size}>'

    def _widget(self, widget: dict[str, Any], still: str) -> str:
        assert self.frames.folder
        for frame in widget["frames"]:
            name = f"{PICTURES}/{frame['file']}"
            shutil.copyfile(self.frames.folder / frame["file"], self.site / name)
            frame["file"] = f"../{name}"
        data = json.dumps(widget, ensure_ascii=False).replace("<", "\\u003c")
        caption = f"<figcaption>{escape(widget['note'])}</figcaption>" if widget["note"] else ""
        script = f'<script type="application/json">{data}</script>'
        return f'<figure class="chart widget">{script}{still}{caption}</figure>'
