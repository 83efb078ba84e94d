"""Finds a program's Pallas calls, and the integer tables that each gets and may branch on."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from flashlib.measure.compiler.replay import Table

LARGEST_TABLE = 2**22  # elements; anything larger is data
# These change where a value is kept, and not the value.
PLACING = ("pvary", "reshard", "sharding_constraint", "device_put")


@dataclasses.dataclass(frozen=True)
class KernelCall:
    shapes: list[tuple[int, ...]]  # of the operands, then of the results
    tables: list[Table]


def kernel_calls(closed_jaxpr: Any, args: Sequence[Any]) -> list[KernelCall]:
    """Evaluates whatever is known before the call. An argument of None is unknown."""
    calls: list[KernelCall] = []
    _evaluate(closed_jaxpr, args, calls)
    return calls


def holds_the_interpreter(program: Any) -> bool:
    """Whether a TPU would run any of its Pallas calls with interpret=True."""
    for equation in getattr(program, "jaxpr", program).eqns:
        params = equation.params
        inner = [tpu_branch(params)] if params.get("branches_platforms") else inner_programs(params)
        is_interpreted = equation.primitive.name == "pallas_call" and params["interpret"]
        if is_interpreted or any(map(holds_the_interpreter, inner)):
            return True
    return False


def tpu_branch(params: dict[str, Any]) -> Any:
    """Of a `lax.platform_dependent`."""
    pairs = zip(params["branches"], params["branches_platforms"], strict=True)
    return next(branch for branch, names in pairs if names is None or "tpu" in names)


def _evaluate(program: Any, args: Sequence[Any], calls: list[KernelCall]) -> list[Any]:
    jaxpr = getattr(program, "jaxpr", program)
    known = dict(zip(jaxpr.constvars, getattr(program, "consts", ()), strict=False))
    known.update(zip(jaxpr.invars, args, strict=False))

    def read(variable: Any) -> Any:
        return variable.val if hasattr(variable, "val") else known.get(variable)

    for equation in jaxpr.eqns:
        results = _apply(equation, [read(variable) for variable in equation.invars], calls)
        known.update(zip(equation.outvars, results, strict=False))
    return [read(variable) for variable in jaxpr.outvars]


def _apply(equation: Any, values: list[Any], calls: list[KernelCall]) -> Sequence[Any]:
    """An equation's results, or none where they cannot be known."""
    name, params = equation.primitive.name, equation.params
    if name == "pallas_call":
        shapes = [variable.aval.shape for variable in (*equation.invars, *equation.outvars)]
        calls.append(KernelCall(shapes, [_table(x) for x in values]))
        return []
    if params.get("branches_platforms"):
        return _evaluate(tpu_branch(params), values[1:], calls)
    if name in PLACING:
        return values
    if "axis_name" in params or "axis_index_groups" in params:  # it depends on the other chips
        return []
    bodies = list(inner_programs(params))
    if name in ("scan", "while", "cond"):
        for body in bodies:  # what a body gets changes from step to step
            _evaluate(body, [], calls)
        return []
    if bodies and not name.startswith(("scatter", "reduce")):
        return _evaluate(bodies[0], values, calls)
    is_small = all(variable.aval.size < LARGEST_TABLE for variable in equation.outvars)
    if is_small and all(value is not None for value in values):
        return compute(equation, values)
    return []


def compute(equation: Any, values: list[Any]) -> list[Any]:
    """On no mesh. JAX refuses to mix two, and its caches hand one program's mesh to the next."""
    params = {
        k: None if k in ("sharding", "out_sharding") else v for k, v in equation.params.items()
    }
    result = equation.primitive.bind(*map(_plain, values, equation.invars), **params)
    return result if equation.primitive.multiple_results else [result]


def _plain(value: Any, variable: Any) -> Any:
    if jax.dtypes.issubdtype(variable.aval.dtype, jax.dtypes.prng_key):
        bits: Any = np.asarray(jax.random.key_data(value))
        return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(value))
    return np.asarray(value, variable.aval.dtype)


def inner_programs(params: dict[str, Any]) -> Iterator[Any]:
    for value in params.values():
        for item in value if isinstance(value, tuple | list) else [value]:
            if hasattr(item, "eqns"):
                yield item


def _table(value: Any) -> Table:
    array = np.asarray(value)
    return array if array.dtype.kind in "iub" else None
