"""The glossary's table of terms, from which search learns a thing's names and its lesson."""

import re

from tools.site import ROOT

_ROW = re.compile(r"^\| (.+?) \| .+ \| ((?:\d\d|extra)[^|]*) \|$", re.M)


def terms() -> list[dict[str, list[str]]]:
    """In a row, commas part different things, and brackets hold a thing's other names."""
    text = (ROOT / "docs/glossary.md").read_text(encoding="utf-8")
    return [
        {
            "names": re.split(r" \(|, ", thing.strip(" )")),
            "lessons": lessons.replace("extra", "extras").split(", "),  # as contents.number has it
        }
        for things, lessons in _ROW.findall(text.partition("## Terms")[2])
        for thing in re.findall(r"[^,(]+(?:\([^)]*\))?", things)
    ]
