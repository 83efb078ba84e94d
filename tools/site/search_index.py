"""The text of each section of the built pages, which static/search.js looks through.

Sphinx's own search leads only to a page, and from file:// it cannot quote a line of it.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bs4 import BeautifulSoup, SoupStrainer, Tag

from tools.site.formulas import RELATIONS, SIGNS

# How far a match counts, by its page's folder. A reader most often wants the lesson.
WEIGHTS = {"notebooks": 1.0, "docs": 0.7, ".": 0.6, "api": 0.5, "exercises": 0.5, "solutions": 0.3}
_NOT_TEXT = "script, .headerlink, figcaption, .fold > summary"
_BLOCKS = "p, li, td, th, pre, div, summary"
_BETWEEN = {"msup": "^", "msub": "_", "msubsup": "_", "munder": "_", "mfrac": "/"}


def write(site: Path) -> None:
    """As a script, since a page on file:// may not fetch."""
    paths = [path.relative_to(site) for path in sorted(site.rglob("*.html"))]
    sections = [
        section | {"weight": WEIGHTS[path.parent.as_posix()]}
        for path in paths
        if path.parent.as_posix() in WEIGHTS and not _is_only_a_list(path)
        for section in _sections(site, path)
    ]
    index = json.dumps(sections, ensure_ascii=False)
    (site / "searchindex.js").write_text(f"const SECTIONS = {index};\n", encoding="utf-8")


def _is_only_a_list(path: Path) -> bool:
    return path.name == "search.html" or (path.name == "index.html" and len(path.parts) > 1)


def _sections(site: Path, path: Path) -> Iterator[dict[str, Any]]:
    text = (site / path).read_text(encoding="utf-8")
    soup = BeautifulSoup(text, "html.parser", parse_only=SoupStrainer("article"))
    article = soup.select("article")[0]
    _flatten(article)
    title = _text(article.select("h1")[0])
    for section in reversed(article.select("section")):  # inner ones first, and each only once
        heading = section.extract().select("h1, h2, h3, h4, h5, h6")[0].extract()
        yield {
            "page": path.as_posix(),
            "anchor": section["id"],
            "title": title,
            "heading": _text(heading),
            "terms": [_text(term) for term in section.select("strong")],
            "text": _text(section),
        }


def _flatten(article: Tag) -> None:
    """Leave what reads well as a line of text."""
    for tag in article.select(_NOT_TEXT):
        tag.extract()
    for tag in article.select(_BLOCKS):
        tag.append(" ")
    for tag in article.select(", ".join(_BETWEEN)):
        parts = tag.find_all(recursive=False)
        for part in parts if tag.name == "mfrac" else parts[1:2]:
            if part.select("mo"):
                part.insert(0, "(")
                part.append(")")
        parts[0].insert_after(_BETWEEN[tag.name])
    for tag in article.find_all("mo", string=list(RELATIONS | SIGNS)):
        tag.string = f" {tag.string} "


def _text(tag: Tag) -> str:
    return " ".join(tag.get_text().split())
