"""List all that a program may rely on in one copy of the course, for tests to hold later ones to.

    python tools/surface.py FOLDER > tests/released/COMMIT.json

FOLDER is a checkout of the release. Each name is given with its parameters, or with null.
"""

import ast
import functools
import importlib
import inspect
import json
import pkgutil
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_origin

import nbformat

Parameters = list[str] | None  # such as ["q", "scale=None", "*", "fresh=False"]
Entry = tuple[str, Parameters]


def resolve(name: str) -> Any:
    """A field of a dataclass may be no attribute of the class, and is then given as None."""
    owner, _, last = name.rpartition(".")
    holder = pkgutil.resolve_name(owner)
    return (
        None if last in getattr(holder, "__dataclass_fields__", ()) else pkgutil.resolve_name(name)
    )


def parameters(name: str) -> Parameters:
    """Without their types. A default that is no literal is given as `...`."""
    thing = resolve(name)
    is_type_alias = get_origin(thing) is not None
    is_error = inspect.isclass(thing) and issubclass(thing, Exception)
    if not callable(thing) or is_type_alias or is_error:
        return None
    found: list[str] = []
    for p in inspect.signature(thing).parameters.values():
        if p.kind is p.KEYWORD_ONLY and not any(each.startswith("*") for each in found):
            found.append("*")
        bare = str(p.replace(annotation=p.empty, default=p.empty))
        is_literal = isinstance(p.default, str | int | float | None)
        default = repr(p.default) if is_literal else "..."
        found.append(bare if p.default is p.empty else f"{bare}={default}")
    return found


def python_names(root: Path) -> Iterator[Entry]:
    for name in sorted({*_exported(), *_used_by_notebooks(root)}):
        yield name, parameters(name)
        if inspect.isclass(thing := resolve(name)):
            members = {*vars(thing), *getattr(thing, "__dataclass_fields__", ())}
            for member in sorted(m for m in members if not m.startswith("_")):
                yield f"{name}.{member}", parameters(f"{name}.{member}")


def _exported() -> Iterator[str]:
    package = importlib.import_module("flashlib")
    inside = [module.name for module in pkgutil.walk_packages(package.__path__, "flashlib.")]
    for module in ("flashlib", *(name for name in inside if not name.endswith("__main__"))):
        for name in getattr(importlib.import_module(module), "__all__", ()):
            yield f"{module}.{name}"


def _used_by_notebooks(root: Path) -> Iterator[str]:
    """What they import, and what they take from any module among that."""
    nodes = [node for tree in _code(root, "*/[0-9]*.ipynb") for node in ast.walk(tree)]
    imported = {
        alias.name: f"{node.module}.{alias.name}"
        for node in nodes
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("flashlib")
        for alias in node.names
    }
    yield from imported.values()
    for node in nodes:
        if isinstance(node, ast.Attribute):
            owner = imported.get(ast.unparse(node.value).rpartition(".")[2])
            if owner and inspect.ismodule(resolve(owner)):
                yield f"{owner}.{node.attr}"


def exercises(root: Path) -> Iterator[Entry]:
    """A check must go on calling the function that the learner was given to write."""
    for tree in _code(root, "exercises/*.ipynb"):
        checked = re.findall(r"flashlib\.check\('(\w+)'", ast.unparse(tree))
        for node in tree.body:
            if isinstance(node, ast.FunctionDef) and node.name in checked:
                yield f"exercise {node.name}", [argument.arg for argument in node.args.args]


def _code(root: Path, pattern: str) -> Iterator[ast.Module]:
    for path in sorted(root.glob(pattern)):
        cells = nbformat.read(path, as_version=4).cells
        yield ast.parse("\n".join(cell.source for cell in cells if cell.cell_type == "code"))


def commands(root: Path) -> Iterator[Entry]:
    run = functools.partial(subprocess.check_output, cwd=root, text=True)
    program = [sys.executable, "-m", "flashlib"]
    names, *_ = re.findall(r"\{(.*?)\}", run([*program, "--help"]))
    for name in names.split(","):
        for flag in re.findall(r"^ +(?:-\w, )?(--[\w-]+)", run([*program, name, "--help"]), re.M):
            yield f"command {name} {flag}", None


def main() -> None:
    root = Path(sys.argv[1]).resolve()
    sys.path.insert(0, str(root))
    entries = dict([*python_names(root), *exercises(root), *commands(root)])
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items())
    print("{", ",\n".join(lines), "}", sep="\n")


if __name__ == "__main__":
    main()
