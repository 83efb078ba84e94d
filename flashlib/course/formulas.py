"""TeX as MathML, which a browser draws with nothing to fetch. For the slides and the site."""

from __future__ import annotations

from bs4 import BeautifulSoup, Tag
from latex2mathml.converter import convert

RELATIONS = set("=≈≤≥<>→←⟶⇒≡∝")
SIGNS = set("+−")
OPENING, CLOSING = set("([{⟨⌈⌊"), set(")]}⟩⌉⌋")
THIN_SPACE = "0.17em"


def mathml(tex: str, is_displayed: bool) -> Tag:
    """Spaced as TeX would space it, which the converter leaves undone."""
    display = "block" if is_displayed else "inline"
    math = BeautifulSoup(convert(tex, display=display), "html.parser")
    for operator in math.find_all("mo"):
        _space_operator(operator)
    for power in math.find_all("msup"):
        if power.contents[-1].get_text() == "′":  # the letter is already small and raised
            power.name = "mrow"
    for name in math.find_all(["mi", "mo"]):
        if len(text := name.get_text()) > 1 and text.isalpha():  # ln, exp, max
            _space_function(name)
    return math


def symbol(item: Tag | None) -> str:
    """The operator, or the closing bracket that carries an exponent. Empty for all else."""
    if item is not None and item.name in ("msup", "msub", "msubsup"):
        return base if (base := symbol(item.find())) in CLOSING else ""
    return item.get_text() if item is not None and item.name == "mo" else ""


def _space_operator(operator: Tag) -> None:
    text, before = operator.get_text(), symbol(operator.find_previous_sibling())
    if text == "," and not (operator.previous_sibling or operator.next_sibling):  # 4{,}096
        operator.name = "mtext"
    elif text in SIGNS and before in RELATIONS | OPENING | {",", "⋅", "·", "×"}:
        operator["form"] = "prefix"
    elif text in ("|", "‖", "/", ".", "∞"):
        operator["lspace"] = operator["rspace"] = "0"


def _space_function(name: Tag) -> None:
    whole = name.parent if name.parent and name.parent.name != "mrow" else name
    left, right = whole.find_previous_sibling(), whole.find_next_sibling()
    name.name = "mo"
    name["lspace"] = THIN_SPACE if left and symbol(left) in {"", *CLOSING} else "0"
    name["rspace"] = THIN_SPACE if right and not symbol(right) else "0"
