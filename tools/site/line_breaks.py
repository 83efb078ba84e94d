"""Cuts a formula where a typesetter would break it, since a browser never breaks MathML."""

import functools
from html import escape

from bs4 import Tag

from flashlib.course.formulas import CLOSING, OPENING, RELATIONS, SIGNS, mathml, symbol

WIDE_GAPS = ("1em", "2em")  # \quad and \qquad
SHORT = 24  # an inline formula of no more letters of TeX is kept whole


@functools.cache  # a lesson names the same few symbols again and again
def inline(tex: str, before: str = "", after: str = "") -> str:
    """`before` and `after` are the punctuation that must stay on the formula's line."""
    items = _items(tex, is_displayed=False)
    pieces = _cut(items, RELATIONS | SIGNS, after=True) if len(tex) > SHORT else [items]
    maths = [_math(piece) for piece in pieces]
    maths[0] = escape(before) + maths[0]
    maths[-1] += escape(after)
    return "".join(_span("formula", [math]) for math in maths)


def displayed(tex: str) -> str:
    """It wraps first at its wide gaps, then at its relations, and last at its sums."""
    clauses: list[list[Tag]] = [[]]
    for item in _items(tex, is_displayed=True):
        if item.name == "mspace" and item.get("width") in WIDE_GAPS:
            clauses.append([])
        else:
            clauses[-1].append(item)
    rows = [_span("clause", [_side(side) for side in _cut(c, RELATIONS)]) for c in clauses if c]
    return f'<div class="formula displayed">{_span("clauses", rows)}</div>'


def _side(items: list[Tag]) -> str:
    return _span("side", [_math(term, ' displaystyle="true"') for term in _cut(items, SIGNS)])


def _span(kind: str, parts: list[str]) -> str:
    return f'<span class="{kind}">{"".join(parts)}</span>'


def _math(items: list[Tag], attributes: str = "") -> str:
    return f"<math{attributes}><mrow>{''.join(map(str, items))}</mrow></math>"


def _items(tex: str, is_displayed: bool) -> list[Tag]:
    return mathml(tex, is_displayed).select("math > mrow > *")


def _cut(items: list[Tag], at: set[str], after: bool = False) -> list[list[Tag]]:
    """At those operators, outside all brackets."""
    pieces: list[list[Tag]] = [[]]
    depth = 0
    for item in items:
        sign = symbol(item)
        depth += (sign in OPENING) - (sign in CLOSING)
        is_break = sign in at and not depth and pieces[-1] and item.get("form") != "prefix"
        if is_break:
            item["form"] = "infix"  # or it would lose its space, at the end of a piece
        if is_break and not after:
            pieces.append([])
        pieces[-1].append(item)
        if is_break and after:
            pieces.append([])
    return [piece for piece in pieces if piece]
