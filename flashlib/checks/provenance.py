"""What an answer does, read from its jaxpr: what it calls, and how much it holds at once."""

import os
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax

import flashlib

_PACKAGE = str(Path(flashlib.__file__).parent) + os.sep
_JAX = str(Path(jax.__file__).parent) + os.sep
_LIBRARIES = (_PACKAGE, _JAX, *(sysconfig.get_path(name) for name in ("stdlib", "purelib")))

_KERNEL_LIBRARIES = {
    str(Path(_PACKAGE, "kernels")): "flashlib.attention",
    str(Path(_JAX, "experimental", "pallas", "ops")): "one of JAX's own kernels",
}

PLAIN_ATTENTION = frozenset(
    {"naive_attention", "dot_product_attention", "_dot_product_attention_core"}
)
WHOLE_ANSWERS = PLAIN_ATTENTION | {
    *("chunked_attention", "online_attention", "tiled_forward", "attention_backward"),
    *("strip_attention", "pallas_forward", "pallas_backward", "pallas_attention"),
    *("rounded_state", "masked_attention", "tuned_attention", "decode_forward"),
}


def is_learners(filename: str) -> bool:
    return not filename.startswith(_LIBRARIES)


def ready_made(frames: Iterable[tuple[str, str]], forbidden: frozenset[str]) -> str | None:
    """The first of these (file, function) pairs that is a library's answer to the exercise."""
    for file, function in frames:
        name = function.split(".")[0]
        if name in forbidden and file.startswith((_PACKAGE, _JAX)):
            return name
        for folder, called in _KERNEL_LIBRARIES.items():
            if file.startswith(folder):
                return called
    return None


def learners_line(error: BaseException) -> str:
    """The last line of the learner's own that an error passed through, or came from."""
    cause: BaseException | None = error
    while cause:
        frames = [f for f in traceback.extract_tb(cause.__traceback__) if is_learners(f.filename)]
        if frames:
            last = frames[-1]
            return f"At line {last.lineno}, in {last.name}:  {last.line or ''}".rstrip()
        cause = cause.__cause__
    return ""


def inner_jaxprs(equation: Any) -> Iterator[Any]:
    for value in equation.params.values():
        for item in value if isinstance(value, tuple | list) else [value]:
            if hasattr(item, "eqns"):
                yield getattr(item, "jaxpr", item)


def equations(jaxpr: Any, into_kernels: bool = True) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        if into_kernels or equation.primitive.name != "pallas_call":
            for inner in inner_jaxprs(equation):
                yield from equations(inner, into_kernels)


def callers(jaxpr: Any) -> Iterator[tuple[str, str]]:
    """Every function that made a product or a kernel. A jaxpr remembers, even from jit's cache."""
    for equation in equations(jaxpr):
        if (
            equation.primitive.name in ("dot_general", "pallas_call")
            and equation.source_info.traceback
        ):
            frames = equation.source_info.traceback.frames
            yield from ((frame.file_name, frame.function_name) for frame in reversed(frames))


def most_held(jaxpr: Any) -> int:
    """The most numbers alive at once beside the inputs, if each array goes after its last use."""
    last_use = {id(v): n for n, equation in enumerate(jaxpr.eqns) for v in equation.invars}
    last_use |= {id(v): len(jaxpr.eqns) for v in jaxpr.outvars}
    alive = {id(v): _size(v) for v in jaxpr.constvars}
    most = sum(alive.values())
    for n, equation in enumerate(jaxpr.eqns):
        inside = max(map(most_held, inner_jaxprs(equation)), default=0)
        made = {id(v): _size(v) for v in equation.outvars}
        most = max(most, sum(alive.values()) + max(inside, sum(made.values())))
        alive = {v: size for v, size in (alive | made).items() if last_use.get(v, n) > n}
    return most


def _size(variable: Any) -> int:
    return getattr(variable.aval, "size", 0)
