"""Tells a learner's code from a library's, in a traceback or in a jaxpr."""

import os
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import jax

import flashlib
from flashlib.measure.jaxprs.equations import equations

_PACKAGE = str(Path(flashlib.__file__).parent) + os.sep
_JAX = str(Path(jax.__file__).parent) + os.sep
_LIBRARIES = (_PACKAGE, _JAX, *(sysconfig.get_path(name) for name in ("stdlib", "purelib")))

_KERNEL_LIBRARIES = {
    str(Path(_PACKAGE, "kernels")): "flashlib.attention",
    str(Path(_JAX, "experimental", "pallas", "ops")): "one of JAX's own kernels",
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


def frames_of(error: BaseException) -> list[tuple[FrameType, int]]:
    """Those that an error passed through, or its cause did, with their lines. Innermost first."""
    frames = list(traceback.walk_tb(error.__traceback__))[::-1]
    return frames + (frames_of(error.__cause__) if error.__cause__ else [])


def line_that_made(equation: Any) -> int | None:
    """None unless the learner's own code asked JAX for it."""
    frames = equation.source_info.traceback.frames if equation.source_info.traceback else []
    first = next((frame for frame in frames if not frame.file_name.startswith(_JAX)), None)
    return first.line_num if first and is_learners(first.file_name) else None


def callers(jaxpr: Any) -> Iterator[tuple[str, str]]:
    """Every function that made a product or a kernel. A jaxpr remembers, even from jit's cache."""
    for equation in equations(jaxpr):
        if (
            equation.primitive.name in ("dot_general", "pallas_call")
            and equation.source_info.traceback
        ):
            frames = equation.source_info.traceback.frames
            yield from ((frame.file_name, frame.function_name) for frame in reversed(frames))
