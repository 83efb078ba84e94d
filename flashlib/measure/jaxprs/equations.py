"""Visits a jaxpr's equations, and those of the jaxprs inside them."""

import collections
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from jax.extend.core import Primitive

_PALLAS_CALL = Primitive("pallas_call")  # only its name is ever used


class CoreGrid(NamedTuple):
    """In place of a `pallas_call`'s grid mapping: a step for each core, and no BlockSpecs."""

    grid: tuple[int, ...]
    grid_names: tuple[Any, ...]
    num_inputs: int
    num_outputs: int
    block_mappings: tuple[Any, ...] = ()
    vmapped_dims: tuple[int, ...] = ()
    num_index_operands: int = 0
    num_dynamic_grid_bounds: int = 0


def as_pallas_call(equation: Any) -> Any:
    """A launch by `pl.kernel` or `pl.core_map`, to be read as any other. It cannot be run."""
    if equation.primitive.name != "mpmd_map":
        return equation
    params = dict(equation.params)
    axes = params["meshes"][0].shape
    counts = len(equation.invars), len(equation.outvars)
    params["jaxpr"] = params.pop("jaxprs")[0]  # only SparseCores have several
    params["grid_mapping"] = CoreGrid(tuple(axes.values()), tuple(axes), *counts)
    params["input_output_aliases"] = tuple(params["input_output_aliases"].items())
    return equation.replace(primitive=_PALLAS_CALL, params=params)


def equations(
    program: Any, *, not_inside: Collection[str] = (), platform: str | None = None
) -> Iterator[Any]:
    """Every equation of a jaxpr, open or closed, and after each one those that it holds.

    Args:
        not_inside: the names of primitives whose own jaxprs are left out.
        platform: of each `lax.platform_dependent`, take only the branch that it would run.
    """
    for equation in map(as_pallas_call, opened(program).eqns):
        yield equation
        if equation.primitive.name in not_inside:
            continue
        own = platform and depends_on_the_platform(equation) and branch_for(platform, equation)
        for inner in [own] if own else inner_jaxprs(equation):
            yield from equations(inner, not_inside=not_inside, platform=platform)


def inner_jaxprs(equation: Any) -> Iterator[Any]:
    """Such as a loop's body, the branches of a `cond`, or a kernel."""
    for value in equation.params.values():
        for item in value if isinstance(value, tuple | list) else [value]:
            if hasattr(item, "eqns"):
                yield opened(item)


def opened(program: Any) -> Any:
    """A closed jaxpr wraps an open one, together with the values of its constants."""
    return getattr(program, "jaxpr", program)


def depends_on_the_platform(equation: Any) -> bool:
    return bool(equation.params.get("branches_platforms"))


def branch_for(platform: str, equation: Any) -> Any | None:
    pairs = zip(equation.params["branches"], equation.params["branches_platforms"], strict=True)
    return next((branch for branch, names in pairs if names is None or platform in names), None)


def donated_inputs(program: Any) -> tuple[int, ...]:
    """The positions of those that go only to a `jit`, as one of its `donate_argnums`."""
    jaxpr = opened(program)
    uses = collections.Counter(id(x) for equation in jaxpr.eqns for x in equation.invars)
    given = {
        id(x)
        for equation in jaxpr.eqns
        for x, is_given in zip(
            equation.invars, equation.params.get("donated_invars", ()), strict=False
        )
        if is_given
    }
    return tuple(at for at, x in enumerate(jaxpr.invars) if id(x) in given and uses[id(x)] == 1)


def pallas_calls(program: Any, platform: str = "tpu") -> list[Any]:
    """The equations of a jaxpr that call a Pallas kernel, of those that `platform` would run."""
    return [e for e in equations(program, platform=platform) if e.primitive.name == "pallas_call"]


def holds_the_interpreter(program: Any) -> bool:
    """Whether a TPU would run any of its Pallas calls with interpret=True."""
    return any(call.params["interpret"] for call in pallas_calls(program))
