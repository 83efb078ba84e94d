"""Says in a line what a request is for, so that a person can find its row in the record."""

import functools
import itertools
from typing import Any

import jax
import numpy as np

from flashlib.measure.request import Request


def describe(request: Request) -> str:
    arrays = [(name, len(list(run))) for name, run in itertools.groupby(map(_array, request.args))]
    listed = [name if count == 1 else f"{count} x {name}" for name, count in arrays]
    if len(listed) > 6:
        listed = [f"{len(request.args)} arrays, the last {_array(request.args[-1])}"]
    parts = [f"{_value(request.fn)} on {', '.join(listed)}"]
    parts.append(request.chip if request.chips == 1 else f"{request.chips} x {request.chip}")
    if request.vmem_mib:
        parts.append(f"{request.vmem_mib} MiB of VMEM")
    if request.matmul_precision:
        parts.append(f"{request.matmul_precision} precision")
    return "; ".join(parts)


def _array(x: Any) -> str:
    return f"{x.dtype}[{','.join(map(str, x.shape))}]"


def _value(value: Any) -> str:
    if isinstance(value, functools.partial):
        keywords = [f"{k}={_value(v)}" for k, v in value.keywords.items() if k != "interpret"]
        inside = ", ".join([*map(_value, value.args), *keywords])
        return f"{_value(value.func)}({inside})" if inside else _value(value.func)
    if isinstance(value, np.ndarray | jax.Array):
        return _array(value)
    if hasattr(value, "__wrapped__"):  # as under vmap, grad or jit
        return _value(value.__wrapped__)
    return getattr(value, "__name__", type(value).__name__) if callable(value) else repr(value)
