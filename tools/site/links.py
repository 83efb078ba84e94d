"""Turns a source's links into links between pages."""

import posixpath
import re

from flashlib.course.contents import FOLDERS
from tools.site import ROOT, contents

PICTURES = (".png", ".jpg", ".svg")
# Code is matched too, so that `table[i](x)` is not taken for a link.
_CODE_OR_LINK = re.compile(
    r"^(?P<fence>`{3,}).*?^(?P=fence)|`[^`\n]+`"
    r"|\[(?P<text>[^\[\]]*)\]\((?P<path>[\w./-]+)(?P<anchor>#[^)\s]*)?\)",
    re.M | re.S,
)
_ABOUT_SOLUTIONS = re.compile(r" The \[solutions\]\([^)]*\)[^.]*\.|, with\s\[solutions\]\([^)]*\)")


def shown_at(name: str) -> str:
    """The page that shows a file of the repository. Pages serves no folder that starts with "."."""
    return f"files/{name.lstrip('.')}.md"


def relinked(text: str, source: str, with_solutions: bool) -> tuple[str, set[str]]:
    """The text, and the files that it links to which are not pages of their own."""
    files, here = set(), posixpath.dirname(source)

    def replacement(link: re.Match[str]) -> str:
        if not link["path"]:
            return link[0]
        name = posixpath.normpath(posixpath.join(here, link["path"]))
        if contents.is_spoiler(name) and not with_solutions:
            return link["text"]
        if name in FOLDERS:
            target = f"{name}/index.md"
        elif name.endswith((".md", ".ipynb")):
            target = contents.staged(name)
        elif name.startswith("..") or not (ROOT / name).exists():
            return link[0]  # Sphinx reports it, if it leads nowhere
        elif (ROOT / name).is_dir():
            return link["text"]
        else:
            files.add(name)
            target = name if name.endswith(PICTURES) else shown_at(name)
        return f"[{link['text']}]({posixpath.relpath(target, here or '.')}{link['anchor'] or ''})"

    kept = text if with_solutions else _ABOUT_SOLUTIONS.sub("", text)
    return _CODE_OR_LINK.sub(replacement, kept), files
