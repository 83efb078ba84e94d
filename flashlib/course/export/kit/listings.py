"""Trims a cell's code, and cuts it up, so that it can be read from the back of a room."""

from __future__ import annotations

import ast
import math
import re

from flashlib.course.export.kit.markup import coloured

MOST_LINES = 25
_ENDS_A_HEADER = re.compile(r":( +#.*)?$")


def listings(source: str) -> list[str]:
    """The HTML of each slide's share. Where it can, a share ends at a blank line."""
    lines, shares = _trimmed(source).splitlines(), []
    while len(lines) > MOST_LINES:
        even = math.ceil(len(lines) / math.ceil(len(lines) / MOST_LINES))
        blanks = [at for at in range(even // 2, MOST_LINES + 1) if not lines[at]]
        cut = min(blanks, key=lambda at: abs(at - even), default=even)
        shares.append(lines[:cut])
        lines = lines[cut:]
    return [listing("\n".join(share).strip("\n")) for share in (*shares, lines)]


def listing(code: str) -> str:
    return f"<pre>{coloured(code)}</pre>"


def _trimmed(source: str) -> str:
    """Without the types of its functions, or its calls of `claim`, which only check the text."""
    lines = source.splitlines()
    statements = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
    for node in sorted(statements, key=lambda node: -node.lineno):
        first, indent = node.lineno - 1, " " * node.col_offset
        if isinstance(node, ast.FunctionDef):
            last = next(at for at in range(first, len(lines)) if _ENDS_A_HEADER.search(lines[at]))
            lines[first : last + 1] = [f"{indent}def {node.name}({_untyped(node.args)}):"]
        elif not indent and ast.unparse(node).startswith("claim("):
            del lines[first : node.end_lineno]
    return re.sub("\n{3,}", "\n\n", "\n".join(lines).strip())


def _untyped(parameters: ast.arguments) -> str:
    for node in ast.walk(parameters):
        if isinstance(node, ast.arg):
            node.annotation = None
    return ast.unparse(parameters)
