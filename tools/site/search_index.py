"""The text of each section of the pages, which static/ranking.js looks through.

Sphinx's own search leads only to a page, ignores numbers, and from file:// cannot quote a line.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from bs4 import BeautifulSoup, Tag
from sphinx.application import Sphinx
from sphinx.search import IndexBuilder

from flashlib.course.formulas import RELATIONS, SIGNS
from tools.site import contents, glossary

# How far a match counts, by its page's folder. A reader most often wants the lesson.
WEIGHTS = {"notebooks": 1.0, "docs": 0.7, "api": 0.5, "exercises": 0.5, "solutions": 0.3}
OTHER_WEIGHT = 0.6
# Every lesson ends with these, which name its terms again and do not teach them.
CLOSING = {"Scoreboard", "Three things to remember", "Check yourself", "Exercises", "Sources"}
CLOSING_WEIGHT = 0.5
_NOT_INDEXED = re.compile(r"search$|files/|(api|notebooks|exercises|solutions)/index$")
_NOT_TEXT = "script, .headerlink, figcaption, .fold > summary"
_BLOCKS = ["p", "li", "td", "th", "dt", "dd", "pre", "div", "summary"]
_BETWEEN = {"msup": "^", "msub": "_", "msubsup": "_", "munder": "_", "mfrac": "/"}


def setup(app: Sphinx) -> None:
    sections: list[dict[str, Any]] = []

    def add(_app: Sphinx, page: str, _template: str, context: dict[str, Any], _: object) -> None:
        if not _NOT_INDEXED.match(page):
            sections.extend(_sections(page, context["body"]))

    def write(*_: object) -> None:
        """As a script, since a page on file:// may not fetch."""
        index = json.dumps({"sections": sections, "glossary": glossary.terms()}, ensure_ascii=False)
        (app.outdir / "searchindex.js").write_text(f"const INDEX = {index};\n", encoding="utf-8")

    app.connect("builder-inited", _keep_only_the_stemmer)
    app.connect("html-page-context", add)
    app.connect("build-finished", write)


def _keep_only_the_stemmer(app: Sphinx) -> None:
    """Of Sphinx's search. It writes that, and the stop words, in language_data.js."""
    app.builder.search = False  # type: ignore[attr-defined]
    app.config.html_context |= IndexBuilder(app.env, "en", {}, "").context_for_searchtool()


def _sections(page: str, body: str) -> Iterator[dict[str, Any]]:
    # Most tags are the spans that colour code, and parsing them would take most of the time.
    article = BeautifulSoup(re.sub(r"</?span\b[^>]*>", "", body), "html.parser")
    _flatten(article)
    title = _text(article.find_all("h1")[0])
    weight = WEIGHTS.get(page.partition("/")[0], OTHER_WEIGHT)
    for section in reversed(article.find_all("section")):  # inner ones first, and each only once
        heading = _text(section.extract().find_all(re.compile("^h[1-6]$"))[0].extract())
        yield {
            "page": f"{page}.html",
            "weight": CLOSING_WEIGHT * weight if heading in CLOSING else weight,
            "lesson": contents.number(page) if page.startswith("notebooks/") else None,
            "anchor": section["id"],
            "title": title,
            "heading": heading,
            "bold": [_text(term) for term in section.find_all("strong")],
            "text": _text(section),
        }


def _flatten(article: Tag) -> None:
    """Leave what reads well as a line of text."""
    for tag in article.select(_NOT_TEXT):
        tag.extract()
    for tag in article.find_all(_BLOCKS):
        tag.append(" ")
    for tag in article.find_all(list(_BETWEEN)):
        parts = tag.find_all(recursive=False)
        for part in parts if tag.name == "mfrac" else parts[1:2]:
            if part.mo:
                part.insert(0, "(")
                part.append(")")
        parts[0].insert_after(_BETWEEN[tag.name])
    for tag in article.find_all("mo", string=list(RELATIONS | SIGNS)):
        tag.string = f" {tag.string} "


def _text(tag: Tag) -> str:
    return " ".join(tag.get_text().split())
