"""Names a program by its Python source, for the index that finds its row in the record.

The name covers a function, and every function, class and value that it refers to, down to the
libraries. Comments, docstrings, annotations and error messages do not count, and nor does the file
or cell that it stands in. Unlike a lowered program, it is the same on every version of JAX.
"""

import ast
import contextvars
import dataclasses
import dis
import functools
import hashlib
import inspect
import linecache
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive

_LIBRARIES = {"flax", "jax", "jaxlib", "jaxtyping", "ml_dtypes", "numpy", "optax"}
_LIBRARIES |= sys.stdlib_module_names
_TRANSFORMS = {"vmap_f", "grad_f", "value_and_grad_f", "fun_remat"}  # JAX's names for its wrappers
_TRANSFORM_PARTS = {
    "fun",
    "value_and_grad_f",
    "in_axes",
    "out_axes",
    "argnums",
    "has_aux",
    "policy",
}
_NOT_CODE = {"annotation", "returns", "type_comment", "ctx", "kind"}


class _Opaque(Exception):
    """Something whose meaning cannot be read from its source."""


class _Written(str):
    """A value's repr, which stands in for it. A syntax tree is slow to write out."""

    __repr__ = str.__str__


def fingerprint(value: object) -> str | None:
    """None if any part is opaque: a wrong match would be worse than none."""
    try:
        return hashlib.sha256(repr(_describe(value, {})).encode()).hexdigest()[:20]
    except _Opaque:
        return None


def _describe(value: Any, seen: dict[int, Any]) -> Any:
    def each(items: Any) -> list[Any]:
        return [_describe(item, seen) for item in items]

    if value is None or isinstance(
        value, bool | int | float | str | range | slice | np.dtype | np.generic
    ):
        return repr(value)
    if isinstance(value, tuple | list):
        return each([type(value), *value])  # a named tuple's class gives its fields their meaning
    if isinstance(value, dict) or (isinstance(value, Mapping) and _is_library(value)):
        return each(value.items())
    if isinstance(value, jax.tree_util.PyTreeDef):
        return each([value.node_data(), *value.children()])
    if isinstance(value, jax.ShapeDtypeStruct):
        return each([value.shape, value.dtype])
    if isinstance(value, np.ndarray | jax.Array):
        return each([value.shape, value.dtype, hashlib.sha256(value.tobytes()).hexdigest()])
    if isinstance(value, functools.partial):
        return each([value.func, value.args, value.keywords])
    if isinstance(value, jax.custom_vjp):
        return each([value.fun, value.fwd, value.bwd, value.nondiff_argnums])
    if isinstance(value, contextvars.ContextVar):
        return each([value.name, value.get(None)])
    if isinstance(value, Primitive):
        return value.name
    if isinstance(value, types.MethodType):
        return each([value.__func__, value.__self__])
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
        return each([type(value), fields | getattr(value, "__dict__", {})])
    if isinstance(value, types.GenericAlias):
        return "an annotation"
    if _is_library(value):
        return _describe_library(value, seen)
    if id(value) in seen:
        return f"the same as number {list(seen).index(id(value))}"
    seen[id(value)] = value  # held, so that no other object takes its id
    if isinstance(value, types.FunctionType):
        return _describe_function(value, seen)
    if isinstance(value, type):
        return each([value.__name__, value.__bases__, _fields(value), _members(value)])
    raise _Opaque


def _fields(cls: type) -> list[Any]:
    """A dataclass's or a named tuple's fields, in order, with their defaults."""
    if not dataclasses.is_dataclass(cls):
        return [getattr(cls, "_fields", ()), getattr(cls, "_field_defaults", {})]
    return [
        [
            field.name,
            [x for x in (field.default, field.default_factory) if x is not dataclasses.MISSING],
            [field.init, field.kw_only, field.compare, field.metadata],
        ]
        for field in dataclasses.fields(cls)
    ]


def _members(cls: type) -> dict[str, Any]:
    """Its methods and attributes, less those that Python or a library has put there."""
    found: dict[str, Any] = {}
    for name, member in sorted(vars(cls).items()):
        if name.startswith("__annotate"):  # Python 3.14 keeps annotations in a function
            continue
        function = _unwrapped(member)
        if inspect.isfunction(function):
            if _has_source(function) and not (name.startswith("_") and _is_library(function)):
                found[name] = [type(member), function]
        elif not (name in getattr(cls, "_fields", ()) or _is_bookkeeping(cls, name)):
            found[name] = member
    return found


def _is_bookkeeping(cls: type, name: str) -> bool:
    """Such as `__module__`, or what Flax notes in each of its modules. They vary with versions."""
    libraries = filter(_is_library, cls.__mro__)
    is_librarys = name.startswith("_") and any(hasattr(base, name) for base in libraries)
    return is_librarys or name.startswith("__")


def _unwrapped(member: Any) -> Any:
    """The function behind a property or a class method."""
    if isinstance(member, property):
        return member.fget
    if isinstance(member, functools.cached_property):
        return member.func
    return member.__func__ if isinstance(member, classmethod | staticmethod) else member


def _is_library(value: Any) -> bool:
    if isinstance(value, types.FunctionType):
        home = value.__globals__.get(
            "__name__", ""
        )  # a wrapper copies __module__ from what it wraps
    elif isinstance(value, types.ModuleType):
        home = value.__name__
    else:
        home = (value if isinstance(value, type) else type(value)).__module__
    return home != "__main__" and home.split(".")[0] in _LIBRARIES


def _describe_library(value: Any, seen: dict[int, Any]) -> Any:
    """A library's own things go by name; its wrappers, such as vmap's, by what they wrap."""
    if isinstance(value, types.ModuleType):
        return value.__name__
    if not hasattr(value, "__name__"):
        raise _Opaque
    if isinstance(value, jax.stages.Wrapped) and hasattr(value, "__wrapped__"):
        if value._jit_info.donate_argnums:  # type: ignore[attr-defined]
            raise _Opaque
        return _describe(value.__wrapped__, seen)  # otherwise jit changes no program
    if not isinstance(value, types.FunctionType) or "<locals>" not in value.__code__.co_qualname:
        home = getattr(value, "__module__", None) or ""
        # jnp.max is not lax.max, but the file that holds each may change with JAX's version.
        return [value.__name__, home.split(".")[0], "numpy" in home]
    kind, closure = value.__code__.co_name, _closure(value)
    if kind == "reraise_with_filtered_traceback":
        return _describe(closure["fun"], seen)
    if value.__code__.co_qualname.startswith("contextmanager."):
        return [kind, _describe(closure["func"], seen)]
    if kind in _TRANSFORMS and (
        parts := {k: closure[k] for k in sorted(_TRANSFORM_PARTS & set(closure))}
    ):
        return [kind, _describe(parts, seen)]
    raise _Opaque


def _describe_function(fn: types.FunctionType, seen: dict[int, Any]) -> Any:
    tree, used, names = _read(fn.__code__, fn.__code__.co_filename)
    referred = {name: fn.__globals__[name] for name in names if name in fn.__globals__}
    referred |= _closure(fn)
    for name, module in referred.items():
        if isinstance(module, types.ModuleType) and not _is_library(module):
            members = {n: getattr(module, n) for n in used if hasattr(module, n)}
            # `used` has every word of the tree, and one may happen to name a submodule.
            referred[name] = {
                n: member
                for n, member in members.items()
                if not isinstance(member, types.ModuleType) or f"['attr', '{n}']" in tree
            }
    return [tree, _describe([fn.__defaults__, fn.__kwdefaults__, vars(fn), referred], seen)]


@functools.lru_cache(maxsize=4096)
def _read(code: types.CodeType, file: str) -> tuple[_Written, list[str], list[str]]:
    """A function's syntax tree, the words in it, and those of them that are globals.

    `file` is for the cache, since code compares equal whatever its file.
    """
    definition = _definition(code, file)
    if not set(_imports(definition)) <= _LIBRARIES:
        raise _Opaque
    tree = _plain(definition)
    words = set(_strings(tree))
    return _Written(repr(tree)), sorted(words), sorted(words.intersection(_global_names(code)))


def _imports(definition: ast.AST) -> Iterator[str]:
    """The packages that a function imports in its body, where we cannot see what it gets."""
    for node in ast.walk(definition):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (node.module or "").split(".")[0]


def _closure(fn: types.FunctionType) -> dict[str, Any]:
    cells = [cell.cell_contents for cell in fn.__closure__ or ()]
    return dict(zip(fn.__code__.co_freevars, cells, strict=True))


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from (i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)


def _has_source(fn: types.FunctionType) -> bool:
    return not fn.__code__.co_filename.startswith("<string")


@functools.lru_cache(maxsize=64)
def _definitions(source: str) -> list[ast.FunctionDef | ast.Lambda]:
    try:
        return [
            n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.FunctionDef | ast.Lambda)
        ]
    except SyntaxError:
        raise _Opaque from None


def _definition(code: types.CodeType, file: str) -> ast.AST:
    def first_line(node: ast.FunctionDef | ast.Lambda) -> int:
        return min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])

    found = [
        node
        for node in _definitions("".join(linecache.getlines(file)))
        if first_line(node) == code.co_firstlineno
        and getattr(node, "name", "<lambda>") == code.co_name
    ]
    if len(found) > 1:  # several lambdas on one line: the right one's body starts where code does
        columns = {(line, column) for line, _, column, end in code.co_positions() if end}
        found = [
            node
            for node in found
            if isinstance(node, ast.Lambda) and (node.body.lineno, node.body.col_offset) in columns
        ]
    if len(found) != 1:
        raise _Opaque
    return found[0]


def _plain(node: Any) -> Any:
    """A syntax tree as nested lists, the same on every version of Python."""
    if isinstance(node, list):
        is_docstring = [isinstance(n, ast.Expr) and isinstance(n.value, ast.Constant) for n in node]
        return [_plain(n) for n, skip in zip(node, is_docstring, strict=True) if not skip]
    if isinstance(node, ast.Raise | ast.JoinedStr):
        return type(node).__name__ if isinstance(node, ast.Raise) else _formatted(node)
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if not isinstance(node, ast.AST):
        return node
    fields = [
        (k, v) for k, v in ast.iter_fields(node) if k not in _NOT_CODE and v not in (None, [])
    ]
    return [type(node).__name__, *([name, _plain(value)] for name, value in fields)]


def _formatted(text: ast.JoinedStr) -> list[Any]:
    return [_plain(part) for part in text.values if getattr(part, "value", None) != ""]


def _strings(tree: Any) -> Iterator[str]:
    if isinstance(tree, str):
        yield tree
    elif isinstance(tree, list):
        for branch in tree:
            yield from _strings(branch)
