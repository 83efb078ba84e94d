"""The pages on the public API, which Sphinx's autodoc fills in: one for each `__all__`."""

import ast
import inspect
import re
import symtable
import textwrap
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from sphinx.application import Sphinx

from tools.site import ROOT, contents
from tools.site.myst import joined, toctree

FIRST = ("flashlib", "flashlib.nn", "flashlib.measure", "flashlib.classroom")
INTRODUCTION = """\
# API reference

Every public name, with its signature and its docstring. An array's type gives its kind of number
and names its axes: `Float[Array, "q d"]` is a matrix of floats, `q` by `d`. Axes that share a name
share a size. `*batch` is any number of axes, and `#heads` may also be 1, to be broadcast."""


def pages() -> dict[str, str]:
    modules = _modules()
    lessons = [m for m in modules if _summary(m).startswith("Lesson ") and m.__name__ not in FIRST]
    library, lessons = [m for m in modules if m not in lessons], sorted(lessons, key=_summary)
    index = [INTRODUCTION, toctree(f"api/{module.__name__}" for module in library + lessons)]
    index += ["## The library", _table(library), "## The lessons' modules", _table(lessons)]
    homes: dict[int, str] = {}
    found = {f"api/{module.__name__}.rst": _page(module, homes) for module in library + lessons}
    return {contents.API: joined(index), **found}


def _modules() -> list[ModuleType]:
    """Those with an `__all__`, and any module that one of them exports."""
    paths = [path for path in ROOT.glob("flashlib/**/*.py") if b"\n__all__ =" in path.read_bytes()]
    names = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in paths]
    found = [import_module(name.removesuffix(".__init__")) for name in [*FIRST, *sorted(names)]]
    exports = [getattr(module, name) for module in found for name in module.__all__]
    return list(dict.fromkeys([*found, *filter(inspect.ismodule, exports)]))


def _summary(module: ModuleType) -> str:
    return (module.__doc__ or "").partition("\n")[0]


def _table(modules: list[ModuleType]) -> str:
    rows = [f"| [`{m.__name__}`]({m.__name__}.rst) | {_summary(m)} |" for m in modules]
    return "\n".join(["| module | holds |", "| --- | --- |", *rows])


def _page(module: ModuleType, homes: dict[int, str]) -> str:
    """`homes` names what earlier pages describe. The search needs a heading for each name."""
    title = module.__name__
    parts = [f"{title}\n{'=' * len(title)}", f".. automodule:: {title}"]
    for name in getattr(module, "__all__", None) or _defined_in(module):
        value, label = getattr(module, name), f"{title}.{name}"
        home = homes.setdefault(id(value), label) if callable(value) else label
        entry = _entry(name, value) if home == label else f"See :obj:`{home}`."
        parts += [f"`{name}`\n{'-' * (len(name) + 2)}", entry]
    return joined(parts)


def _defined_in(module: ModuleType) -> list[str]:
    symbols = symtable.symtable(inspect.getsource(module), module.__name__, "exec").get_symbols()
    return [s.get_name() for s in symbols if s.is_assigned() and s.get_name()[0] != "_"]


def _entry(name: str, value: Any) -> str:
    if inspect.ismodule(value):
        return f"A module: :mod:`{value.__name__}`."
    if inspect.isclass(value):
        options = [":members:", ":undoc-members:", ":special-members: __call__"]
        options.append(f":exclude-members: {', '.join(inspect.get_annotations(value))}")
        return "\n   ".join([f".. autoclass:: {name}", *options])
    if inspect.isfunction(inspect.unwrap(value)):
        return f".. autofunction:: {name}"
    is_local = isinstance(value, Path)  # to the machine that builds the site
    return f".. autodata:: {name}" + ("\n   :no-value:" if is_local else "")


def _signature_as_written(
    _app: Sphinx, kind: str, _name: str, value: Any, _options: Any, signature: str | None, _: Any
) -> tuple[str, str] | None:
    """Once imported, one jaxtyping shape of an `ArrayLike` has become a union of several."""
    if not signature or kind not in ("class", "exception", "function", "method"):
        return None
    node = ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]
    if isinstance(node, ast.ClassDef):  # a record has no __init__, and its fields follow
        node = next((n for n in node.body if getattr(n, "name", "") == "__init__"), node)
    if not isinstance(node, ast.FunctionDef):
        return "", ""
    parameters = re.sub(r"^(self|cls)(, |$)", "", ast.unparse(node.args))
    return f"({parameters})", ast.unparse(node.returns) if node.returns and kind != "class" else ""


def _describe(
    _app: Sphinx, kind: str, _name: str, value: Any, _options: Any, lines: list[str]
) -> None:
    """Makes links of the docs' pages, and shows a record's fields with their comments."""
    if kind == "class" and (fields := "|".join(inspect.get_annotations(value))):
        written = re.findall(rf"^    (?:{fields}): .*", inspect.getsource(value), re.M)
        lines += ["", ".. code-block:: python", "", *written, ""]
    elif kind == "data":  # or it would have the docstring of its type
        lines.clear()
    lines[:] = [re.sub(r"(`\w+`)(?=\w)", r"\1\\ ", line) for line in lines]  # reST refuses `n`th
    lines[:] = [re.sub(r"\b(docs/[\w/-]+)\.md", r":doc:`\g<0> </\1>`", line) for line in lines]


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-signature", _signature_as_written)
    app.connect("autodoc-process-docstring", _describe)
