"""What the site changes in Sphinx: formulas, and the way from page to page."""

import re
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx

from tools.site import line_breaks


def _inline(writer: Any, node: nodes.math) -> None:
    writer.body.append(
        line_breaks.inline(node.astext(), node.get("before", ""), node.get("after", ""))
    )
    raise nodes.SkipNode


def _displayed(writer: Any, node: nodes.math_block) -> None:
    writer.body.append(line_breaks.displayed(node.astext()))
    raise nodes.SkipNode


def _glue_punctuation(_app: Sphinx, doctree: nodes.document, _page: str) -> None:
    """A browser would break the line between a formula and its comma."""
    for formula in list(doctree.findall(nodes.math)):
        siblings = formula.parent
        at = siblings.index(formula)
        for side, beside, pattern in (("before", at - 1, r"[(“‘]+$"), ("after", at + 1, r"^\S+")):
            text = siblings[beside] if 0 <= beside < len(siblings) else None
            if isinstance(text, nodes.Text) and (glued := re.search(pattern, text.astext())):
                formula[side] = glued[0]
                siblings[beside] = nodes.Text(re.sub(pattern, "", text.astext()))


def _step_over_solutions(
    app: Sphinx, page: str, _template: str, context: dict[str, Any], _doctree: object
) -> None:
    relations = app.builder.relations  # type: ignore[attr-defined]
    for side, at in (("prev", 1), ("next", 2)):  # a relation is [parent, previous, next]
        other = relations[page][at] if page in relations else None
        if other and other.startswith("solutions/") and other != "solutions/index":
            other = relations[other][at]
            context[side] = {
                "link": app.builder.get_relative_uri(page, other),
                "title": app.env.titles[other].astext(),
            }


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (_inline, None), (_displayed, None))
    app.connect("doctree-resolved", _glue_punctuation)
    app.connect("html-page-context", _step_over_solutions)
