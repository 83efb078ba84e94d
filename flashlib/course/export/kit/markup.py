"""Turns the course's Markdown, formulas and code into pages that need no network."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jinja2
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from flashlib.course import formulas


def coloured(code: str, language: str = "python", _attributes: str = "") -> str:
    return highlight(code, get_lexer_by_name(language or "text"), HtmlFormatter(nowrap=True))


def _formula(tex: str, options: Mapping[str, Any]) -> str:
    return str(formulas.mathml(tex, options["display_mode"]))


MARKDOWN = (
    MarkdownIt("commonmark", {"highlight": coloured})
    .enable("table")
    .use(dollarmath_plugin, renderer=_formula)
)
# A link is of no use on paper or on a wall, and those within the course would lead nowhere.
MARKDOWN.add_render_rule("link_open", lambda *_: "")
MARKDOWN.add_render_rule("link_close", lambda *_: "")

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=jinja2.select_autoescape(),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters.update(markdown=MARKDOWN.render, inline=MARKDOWN.renderInline)
_TEMPLATES.globals.update(code_colours=HtmlFormatter().get_style_defs("pre"))


def filled(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)
