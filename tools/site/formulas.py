"""TeX as MathML, which a browser draws with nothing to fetch.

A browser never breaks a line of MathML. So a formula is cut into pieces where a typesetter
would break it, and the pieces wrap like words.
"""

from html import escape

from bs4 import BeautifulSoup, Tag
from latex2mathml.converter import convert

RELATIONS = set("=≈≤≥<>→←⟶⇒≡∝")
SIGNS = set("+−")
OPENING, CLOSING = set("([{⟨⌈⌊"), set(")]}⟩⌉⌋")
WIDE_GAPS = ("1em", "2em")  # \quad and \qquad
SHORT = 24  # an inline formula of no more letters of TeX is kept whole
THIN_SPACE = "0.17em"


def inline(tex: str, before: str = "", after: str = "") -> str:
    """`before` and `after` are the punctuation that must stay on the formula's line."""
    items = _items(tex, "inline")
    pieces = _cut(items, RELATIONS | SIGNS, after=True) if len(tex) > SHORT else [items]
    maths = [_math(piece) for piece in pieces]
    maths[0] = escape(before) + maths[0]
    maths[-1] += escape(after)
    return "".join(_span("formula", [math]) for math in maths)


def displayed(tex: str) -> str:
    """It wraps first at its wide gaps, then at its relations, and last at its sums."""
    clauses: list[list[Tag]] = [[]]
    for item in _items(tex, "block"):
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


def _items(tex: str, display: str) -> list[Tag]:
    soup = BeautifulSoup(convert(tex, display=display), "html.parser")
    _space_as_tex_does(soup)
    return soup.select("math > mrow > *")


def _cut(items: list[Tag], at: set[str], after: bool = False) -> list[list[Tag]]:
    """At those operators, outside all brackets."""
    pieces: list[list[Tag]] = [[]]
    depth = 0
    for item in items:
        sign = _sign(item)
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


def _sign(item: Tag | None) -> str:
    """The operator, or the closing bracket that carries an exponent."""
    if item is not None and item.name in ("msup", "msub", "msubsup"):
        return base if (base := _sign(item.find())) in CLOSING else ""
    return item.get_text() if item is not None and item.name == "mo" else ""


def _space_as_tex_does(soup: BeautifulSoup) -> None:
    for operator in soup.select("mo"):
        sign, before = operator.get_text(), _sign(operator.find_previous_sibling())
        is_alone = not (operator.previous_sibling or operator.next_sibling)
        if sign == "," and is_alone:  # 4{,}096
            operator.name = "mtext"
        elif sign in SIGNS and before in RELATIONS | OPENING | {",", "⋅", "·", "×"}:
            operator["form"] = "prefix"
        elif sign in ("|", "‖", "/", ".", "∞"):
            operator["lspace"] = operator["rspace"] = "0"
    for power in soup.select("msup"):
        if power.contents[-1].get_text() == "′":  # the letter is already small and raised
            power.name = "mrow"
    for name in soup.select("mi, mo"):
        if len(text := name.get_text()) > 1 and text.isalpha():  # ln, exp, max
            whole = name.parent if name.parent and name.parent.name != "mrow" else name
            left, right = whole.find_previous_sibling(), whole.find_next_sibling()
            name.name = "mo"
            name["lspace"] = THIN_SPACE if left and _sign(left) in {"", *CLOSING} else "0"
            name["rspace"] = THIN_SPACE if right and not _sign(right) else "0"
