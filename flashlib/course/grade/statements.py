"""Splits a cell into statements, and tells which names each one binds and reads."""

import ast
import contextlib
import dataclasses
import dis
import functools
import linecache
import re
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType

from IPython.core.inputtransformer2 import TransformerManager

# Under these the code is run as an ordinary cell, so that a fault costs only its own statement.
_CODE_BENEATH = re.compile(
    r"\A(?:(?:[ \t]*(?:#.*)?\n)*[ \t]*%%(?:time|timeit|capture|prun)\b.*\n)+"
)


@dataclasses.dataclass(frozen=True)
class Statement:
    place: str
    filename: str
    node: ast.stmt

    @functools.cached_property
    def binds(self) -> set[str]:
        if isinstance(self.node, ast.ClassDef):  # its fields would look like global names
            return {self.node.name}
        return self._names("STORE_NAME", "STORE_GLOBAL")

    @functools.cached_property
    def reads(self) -> set[str]:
        """The global names that it uses, at once or when its functions are called."""
        if self.is_magic:  # whose code is a string
            return set(re.findall(r"\w+", ast.unparse(self.node).replace("\\n", " ")))
        return self._names("LOAD_NAME", "LOAD_GLOBAL")

    @functools.cached_property
    def alters(self) -> set[str]:
        """The names that it may change in place, as in `sizes["q"] = 8` or `f.defvjp(...)`."""
        match self.node:
            case ast.Assign(
                targets=[ast.Subscript(ast.Name(name)) | ast.Attribute(ast.Name(name))]
            ):
                return {name}
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name)))):
                return {name}
        return set()

    @functools.cached_property
    def checks(self) -> set[str]:
        """The names that it passes to `check`."""
        names = set()
        for node in ast.walk(self.node):
            match node:
                case ast.Call(
                    ast.Name("check") | ast.Attribute(attr="check"), [ast.Constant(str(name)), *_]
                ):
                    names.add(name)
        return names

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @property
    def is_magic(self) -> bool:
        return "get_ipython" in self._names("LOAD_NAME")

    @property
    def is_stub(self) -> bool:
        """Whether it is a function that does nothing before it raises NotImplementedError."""
        if not isinstance(self.node, ast.FunctionDef):
            return False
        first = body_of(self.node)[:1]
        return any(ast.unparse(line).startswith("raise NotImplementedError") for line in first)

    def _names(self, *operations: str) -> set[str]:
        return {step.argval for step in self._instructions if step.opname in operations}

    @functools.cached_property
    def _instructions(self) -> list[dis.Instruction]:
        """Python's compiler knows which names are global."""
        with contextlib.suppress(SyntaxError, RecursionError):  # running it will say so
            return list(_within(compile(ast.Module([self.node], []), self.filename, "exec")))
        return []


def _within(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _within(constant)


def body_of(function: ast.FunctionDef) -> list[ast.stmt]:
    """Without its docstring."""
    return function.body if ast.get_docstring(function) is None else function.body[1:]


@dataclasses.dataclass
class CodeCell:
    number: int
    statements: list[Statement]
    lost: dict[str, str]  # by name, why a definition in it cannot run
    is_lesson: bool = False


def parse_cell(source: str, number: int) -> CodeCell:
    filename = f"<code cell {number}>"
    try:
        python = TransformerManager().transform_cell(_CODE_BENEATH.sub("", source))
        nodes = ast.parse(python, filename).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        names = re.findall(r"^\s*def (\w+)", source, re.M)
        why = f"code cell {number} has a syntax error: {error}"
        return CodeCell(number, [], dict.fromkeys(names, why))
    linecache.cache[filename] = (len(python), None, python.splitlines(True), filename)
    statements = []
    for previous, node in zip([None, *nodes], nodes, strict=False):
        place = f"code cell {number}, line {node.lineno}"
        if previous and previous.end_lineno == node.lineno:  # after a semicolon
            place += f", column {node.col_offset + 1}"
        statements.append(Statement(place, filename, node))
    return CodeCell(number, statements, {})


def reachable(names: Iterable[str], reads: Mapping[str, set[str]]) -> set[str]:
    """These names, and all that they depend on."""
    found, waiting = set(), set(names)
    while waiting:
        found |= waiting
        waiting = {read for name in waiting for read in reads.get(name, ())} - found
    return found
