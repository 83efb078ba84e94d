"""The link by which an exercise's page gives its notebook."""

import base64
from pathlib import PurePosixPath

from tools.site.myst import joined, raw


def offered(page: str, source: str, notebook: bytes) -> str:
    """The link holds the notebook: from file://, Chrome would show a linked file as raw JSON."""
    title, _, rest = page.partition("\n")
    address = f"data:application/x-ipynb+json;base64,{base64.b64encode(notebook).decode()}"
    offer = (
        f'<p class="download"><a download="{PurePosixPath(source).name}" href="{address}">'
        "Download the notebook</a> to write and check your answers. Upload it to Colab or Kaggle, "
        'or <a href="../docs/setup.html">set up your own machine</a>.</p>'
    )
    return joined([title, raw(offer), rest])
