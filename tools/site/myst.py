"""The pieces of MyST that the pages are written in."""

import re
from collections.abc import Iterable


def fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def raw(html: str) -> str:
    return fenced(html, "{raw} html")


def toctree(pages: Iterable[str], caption: str = "") -> str:
    """Entries for the contents beside the page."""
    options = [":hidden:", f':caption: "{caption}"'] if caption else [":hidden:"]
    return fenced("\n".join([*options, "", *(f"/{page}" for page in pages)]), "{toctree}")


def joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks))
