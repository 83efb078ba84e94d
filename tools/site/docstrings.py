"""A docstring, which is plain text with Google's sections, as MyST."""

import re
import textwrap

from tools.site.markup import fenced, joined

_SECTION = re.compile(r"(Args|Attributes|Returns|Yields|Raises):\n")
_TITLES = {"Args": "Arguments"}


def as_myst(docstring: str | None) -> str:
    return joined(map(_paragraph, (docstring or "").split("\n\n")))


def _paragraph(text: str) -> str:
    if text.startswith("    "):
        return fenced(textwrap.dedent(text), "text")
    if not (section := _SECTION.match(text)):
        return _prose(text)
    body, title = textwrap.dedent(text[section.end() :]), _TITLES.get(section[1], section[1])
    if title in ("Returns", "Yields"):
        return f"**{title}**\n\n{_prose(body)}"
    entries = [entry.partition(": ") for entry in re.split(r"\n(?=\S)", body)]
    items = [f"- `{name}`: {_prose(' '.join(about.split()))}" for name, _, about in entries]
    return "\n".join([f"**{title}**", "", *items])


def _prose(text: str) -> str:
    """Backticks mark code. Nothing else is markup."""
    pieces = re.split(r"(`[^`]+`)", text)
    for at in range(0, len(pieces), 2):
        plain = re.sub(r"([\\*_<\[\]$])", r"\\\1", pieces[at])
        pieces[at] = re.sub(r"\bdocs/(\w+)\.md", r"[\g<0>](../\g<0>)", plain)
    return "".join(pieces)
