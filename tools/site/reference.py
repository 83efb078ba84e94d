"""The pages on the public API: each `__all__`, with its signatures as the source spells them."""

import ast
import textwrap
from collections.abc import Iterator

from tools.site import contents, definitions
from tools.site.definitions import Definition, Module
from tools.site.docstrings import as_myst
from tools.site.markup import fenced, joined, toctree

FIRST = ("flashlib", "flashlib.nn", "flashlib.measure", "flashlib.classroom")
KEPT_FOR_OLD_PATHS = ("flashlib.classroom.cli", "flashlib.classroom.marking")
INTRODUCTION = """\
# API reference

Every public name, with its signature and its docstring. An array's type gives its kind of number
and names its axes: `Float[Array, "q d"]` is a matrix of floats, `q` by `d`. Axes that share a name
share a size. `*batch` is any number of axes, and `#heads` may also be 1, to be broadcast."""


def pages() -> dict[str, str]:
    modules = _modules()
    library = [module for module in modules if not _is_a_lessons(module)]
    lessons = sorted(filter(_is_a_lessons, modules), key=_summary)
    index = [INTRODUCTION, toctree(f"api/{module.name}" for module in library + lessons)]
    index += ["## The library", _table(library), "## The lessons' modules", _table(lessons)]
    homes: dict[ast.stmt, str] = {}
    found = {f"api/{module.name}.md": joined(_page(module, homes)) for module in library + lessons}
    return {contents.API: joined(index), **found}


def _modules() -> list[Module]:
    """Those with an `__all__`, and any module that one of them exports."""
    found = {name: definitions.read(name) for name in FIRST}
    for module in definitions.modules_with_all():
        exports = [definitions.find(module, name) for name in definitions.public_names(module)]
        found |= {m.name: m for m in [module, *exports] if isinstance(m, Module)}
    return [module for name, module in found.items() if name not in KEPT_FOR_OLD_PATHS]


def _summary(module: Module) -> str:
    return (ast.get_docstring(module.tree) or "").partition("\n")[0]


def _is_a_lessons(module: Module) -> bool:
    return _summary(module).startswith("Lesson ") and module.name not in FIRST


def _table(modules: list[Module]) -> str:
    rows = [f"| [`{m.name}`]({m.name}.md) | {as_myst(_summary(m))} |" for m in modules]
    return "\n".join(["| module | holds |", "| --- | --- |", *rows])


def _page(module: Module, homes: dict[ast.stmt, str]) -> Iterator[str]:
    """`homes` has a link to each definition that an earlier page describes."""
    yield f"# {module.name}"
    yield as_myst(ast.get_docstring(module.tree))
    for name in definitions.public_names(module):
        found, label = definitions.find(module, name), f"{module.name}.{name}"
        yield f"## `{name}`"
        if isinstance(found, Module):
            yield f"A module: [`{found.name}`]({found.name}.md)."
        elif found.node in homes:
            yield f"See {homes[found.node]}."
        else:
            homes[found.node] = f"[`{label}`]({module.name}.md#{name.lower()})"
            yield from _entry(found)


def _entry(definition: Definition) -> Iterator[str]:
    module, node = definition
    if isinstance(node, ast.FunctionDef):
        yield fenced(_header(module, node), "python")
        yield as_myst(ast.get_docstring(node))
    elif isinstance(node, ast.ClassDef):
        fields = [_source(module, n) for n in node.body if isinstance(n, ast.AnnAssign)]
        body = [textwrap.indent(field, "    ") for field in fields]
        header = _header(module, node)
        yield fenced("\n".join([f"{header}:", *body]) if body else header, "python")
        yield as_myst(ast.get_docstring(node))
        for method in node.body:
            if isinstance(method, ast.FunctionDef) and _is_public(method.name):
                yield f"### `{node.name}.{method.name}`"
                yield from _entry(Definition(module, method))
    else:
        yield fenced(_source(module, node), "python")


def _is_public(method: str) -> bool:
    return method in ("__init__", "__call__") or not method.startswith("_")


def _source(module: Module, node: ast.stmt) -> str:
    return textwrap.dedent("\n".join(module.lines[node.lineno - 1 : node.end_lineno]))


def _header(module: Module, node: ast.FunctionDef | ast.ClassDef) -> str:
    """From its `def` or `class` to the colon, and whether it is a property or the like."""
    lines = module.lines[node.lineno - 1 :]
    last = next(at for at, line in enumerate(lines) if line.partition("  #")[0].endswith(":"))
    lines = [*lines[:last], lines[last].partition("  #")[0].removesuffix(":")]
    marks = [f"@{mark.id}" for mark in node.decorator_list if isinstance(mark, ast.Name)]
    return "\n".join([*marks, textwrap.dedent("\n".join(lines))])
