"""Splits a cell into statements, so that a fault costs no more than its own."""

import ast
import linecache
import re
import symtable
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from IPython.core.inputtransformer2 import TransformerManager

# Under these, the code is run once, as an ordinary cell.
_CODE_BENEATH = re.compile(
    r"\A(?:(?:[ \t]*(?:#.*)?\n)*[ \t]*%%(?:time|timeit|capture|prun)\b.*\n)+"
)
_CHECK = re.compile(r"\bcheck\((?:name=)?\\?'(\w+)")
_CHANGED_IN_PLACE = re.compile(r"(\w+)(?:\[.*\] = |\.defvjp\()")


class Statement(NamedTuple):
    cell: str
    node: ast.stmt
    binds: set[str]
    reads: set[str]  # the global names that it uses, at once or when its functions are called
    checks: set[str]  # the exercises that it passes to `check`


def parse_cell(source: str, cell: str) -> list[Statement]:
    try:
        python = TransformerManager().transform_cell(_CODE_BENEATH.sub("", source))
        linecache.cache[f"<{cell}>"] = (len(python), None, python.splitlines(True), cell)
        return [_statement(cell, node) for node in ast.parse(python, cell).body]
    except Exception as error:  # a NUL, or very deep brackets, raises other errors
        (node,) = ast.parse(f"raise SyntaxError({str(error)!r})").body
        return [Statement(cell, node, set(re.findall(r"^def (\w+)", source, re.M)), set(), set())]


def needed_by(names: Iterable[str], statements: Sequence[Statement]) -> set[str]:
    """These names, and all that they depend on."""
    needed = set(names)
    while more := {n for s in statements if s.binds & needed for n in s.reads} - needed:
        needed |= more
    return needed


def _statement(cell: str, node: ast.stmt) -> Statement:
    table = symtable.symtable(code := ast.unparse(node), cell, "exec")
    binds = {s.get_name() for s in table.get_symbols() if s.is_assigned() or s.is_imported()}
    reads = _globals_read(table) - binds
    if changed := _CHANGED_IN_PLACE.match(code):
        binds.add(changed[1])
    return Statement(cell, node, binds, reads, set(_CHECK.findall(code)))


def _globals_read(table: symtable.SymbolTable) -> set[str]:
    here = {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
    return here.union(*map(_globals_read, table.get_children()))
