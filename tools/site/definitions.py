"""Finds where each public name is defined, by reading the package's source.

Importing would give signatures with every alias and jaxtyping shape expanded beyond reading.
"""

import ast
import functools
from pathlib import Path
from typing import NamedTuple

from tools.site import ROOT


class Module(NamedTuple):
    name: str
    lines: list[str]
    tree: ast.Module


class Definition(NamedTuple):
    module: Module
    node: ast.stmt


def path_of(name: str) -> Path | None:
    base = ROOT.joinpath(*name.split("."))
    return next((p for p in (base / "__init__.py", base.with_suffix(".py")) if p.is_file()), None)


@functools.cache
def read(name: str) -> Module:
    if not (path := path_of(name)):
        raise ValueError(f"{name} is not a module of the package")
    source = path.read_text(encoding="utf-8")
    return Module(name, source.splitlines(), ast.parse(source))


def modules_with_all() -> list[Module]:
    paths = [path.relative_to(ROOT).with_suffix("") for path in ROOT.glob("flashlib/**/*.py")]
    names = sorted(".".join(path.parts).removesuffix(".__init__") for path in paths)
    return [module for module in map(read, names) if _defined_in(module, "__all__")]


def public_names(module: Module) -> list[str]:
    """Its `__all__`, or without one, all that it defines with no leading underscore."""
    if isinstance(listed := _defined_in(module, "__all__"), ast.Assign):
        return ast.literal_eval(listed.value)
    return [name for node in module.tree.body for name in _names(node) if name[0] != "_"]


def find(module: Module, name: str) -> Definition | Module:
    if node := _defined_in(module, name):
        return Definition(module, node)
    if path_of(f"{module.name}.{name}") and not _imported_from(module, name):
        return read(f"{module.name}.{name}")
    if origin := _imported_from(module, name):
        return find(read(origin[0]), origin[1])
    raise ValueError(f"{module.name} exports {name}, but neither defines nor imports it")


def _imported_from(module: Module, name: str) -> tuple[str, str] | None:
    for node in ast.walk(module.tree):
        if isinstance(node, ast.ImportFrom) and node.module and node.module != module.name:
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    return node.module, alias.name
    return None


def _defined_in(module: Module, name: str) -> ast.stmt | None:
    """The last, since overloads come before the function itself."""
    return next((node for node in reversed(module.tree.body) if name in _names(node)), None)


def _names(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Assign | ast.AnnAssign):
        stored = (n for n in ast.walk(node) if isinstance(n, ast.Name))
        return [name.id for name in stored if isinstance(name.ctx, ast.Store)]
    return []
