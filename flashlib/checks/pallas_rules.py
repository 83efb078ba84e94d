"""What a Pallas answer must do beyond giving the right values."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl

from flashlib import measure
from flashlib.checks import observing
from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import ROUGH, Case
from flashlib.checks.errors import explain
from flashlib.checks.rubric import Rubric, check_values
from flashlib.checks.verdict import Diagnosis
from flashlib.measure.compiler import recorded
from flashlib.measure.device.interpreting import strictly
from flashlib.measure.jaxprs.equations import equations
from flashlib.measure.jaxprs.lowering import as_if_on

ARITHMETIC = {"dot_general", "exp", "exp2", "reduce_sum", "reduce_max", "cumsum"}
INTERPRETED = (("interpret", True),)
NOT_COMPILED = "it lowers for a TPU; VMEM and speed are not checked here, with no TPU compiler"


@dataclasses.dataclass(frozen=True)
class Target:
    """The call that must compile for a v5e, and perhaps the time that it must beat."""

    shapes: tuple[Any, ...]  # stand-ins, and real arrays for any tables
    settings: tuple[int, ...] = ()
    seconds: float | None = None
    advice: str = ""
    wrap: Function | None = None  # is called with the answer, then its arguments


def in_bf16(case: Case, kind: str) -> Case:
    arrays = tuple(x if x.ndim == 1 else x.astype(jnp.bfloat16) for x in case.arrays)
    return dataclasses.replace(case, kind=kind, arrays=arrays, tolerance=ROUGH)


def check_kernel(
    fn: Function,
    rubric: Rubric,
    target: Target,
    inside: frozenset[str] = frozenset(),
    may_skip: bool = False,
) -> str:
    """`inside`: more operations that belong in the kernel. `may_skip`: blocks may go unread."""
    answer, case = Answer(fn), rubric.cases[0]
    answer(case)
    calls = _kernel_calls(fn, case, ARITHMETIC | inside)
    for call in calls:
        _check_maps(call, inputs_too=False)
    try:
        check_values(answer, rubric)
    except Diagnosis:
        for call in [] if may_skip else calls:
            _check_maps(call, inputs_too=True)
        raise
    if any(call.params["grid_mapping"].num_index_operands for call in calls):
        _check_table_lookups(fn, case)
    return check_on_chip(functools.partial(target.wrap, fn) if target.wrap else fn, target)


def _check_table_lookups(fn: Function, case: Case) -> None:
    """An index map that reads a table can be followed only by running it, strictly."""
    try:
        strictly(fn, *jax.device_put(case.arrays), *case.settings)
    except Exception as error:
        if "out-of-bounds" in str(error).lower():
            raise Diagnosis("table_out_of_range") from None
        raise explain(error) from error


def _kernel_calls(fn: Function, case: Case, inside: set[str]) -> list[Any]:
    observing.check_own_work(observing.observe(fn, case))
    try:
        jaxpr = jax.make_jaxpr(case.bind(fn))(*case.arrays).jaxpr
    except Exception as error:
        raise explain(error) from error
    outside = list(equations(jaxpr, not_inside={"pallas_call"}))
    calls = [equation for equation in outside if equation.primitive.name == "pallas_call"]
    if not calls:
        raise Diagnosis("no_pallas")
    if stray := inside & {equation.primitive.name for equation in outside}:
        raise Diagnosis("work_outside_kernel", operation=min(stray))
    return calls


def _check_maps(call: Any, inputs_too: bool) -> None:
    """The interpreter forgives a block that is out of range or revisited. A TPU does not."""
    mapping = call.params["grid_mapping"]
    steps = _grid_steps(mapping)
    for number, array in enumerate(mapping.block_mappings if steps else []):
        if not all(isinstance(size, pl.Blocked | pl.Squeezed) for size in array.block_shape):
            continue
        is_output = number >= mapping.num_inputs
        name = f"output {number - mapping.num_inputs + 1}" if is_output else f"input {number + 1}"
        sizes = [getattr(size, "block_size", 1) for size in array.block_shape]
        blocks = tuple(map(pl.cdiv, array.array_aval.shape, sizes))
        visits = list(_visits(array.index_map_jaxpr, steps))
        for step, block in zip(steps, visits, strict=True):
            if not all(0 <= index < count for index, count in zip(block, blocks, strict=True)):
                counts = " × ".join(map(str, blocks))
                raise Diagnosis(
                    "map_out_of_range", array=name, step=step, block=block, blocks=counts
                )
        stays = [block for block, _ in itertools.groupby(visits)]
        if is_output and (again := [block for block in stays if stays.count(block) > 1]):
            raise Diagnosis("map_revisits", array=name, block=again[0])
        if inputs_too and (missed := set(np.ndindex(*blocks)) - set(visits)):
            raise Diagnosis("map_misses_block", array=name, block=min(missed))


def _grid_steps(mapping: Any) -> list[tuple[int, ...]]:
    """None if the maps depend on more than the step."""
    is_static = not mapping.num_index_operands and all(isinstance(n, int) for n in mapping.grid)
    return list(np.ndindex(*mapping.grid)) if is_static and mapping.grid else []


def _visits(index_map: Any, steps: list[tuple[int, ...]]) -> Iterator[tuple[int, ...]]:
    evaluate = jax.vmap(jax.extend.core.jaxpr_as_fun(index_map))
    columns = np.array(evaluate(*np.array(steps, "int32").T))
    return (tuple(map(int, block)) for block in columns.T)


def check_on_chip(fn: Function, target: Target) -> str:
    def program(*arrays: Any) -> Any:
        return fn(*arrays, *target.settings, interpret=False)

    _check_lowering(program, target)
    if not measure.has_compiler():
        return NOT_COMPILED
    with recorded.paused():  # an answer is the learner's own, so it is never looked up
        reading = measure.estimate(program, *target.shapes, using="compiler")
    if not reading.is_priced:
        return NOT_COMPILED
    if failure := reading.failure:
        if failure.kind == "VMEM":
            raise Diagnosis("out_of_vmem", summary=failure.summary.removeprefix("out of VMEM: "))
        raise Diagnosis("refused", more=failure.message)
    if reading.vmem and reading.vmem.value > measure.CHIPS["v5e"].kernel_vmem_bytes:
        raise Diagnosis("out_of_vmem", summary=f"it needs a raised allowance, {reading.vmem}")
    if target.seconds and not reading.time:
        raise Diagnosis("no_estimate", note=reading.note)
    if target.seconds and reading.time and reading.time.value > target.seconds:
        goal = measure.format_seconds(target.seconds)
        raise Diagnosis("too_slow", time=reading.time, target=goal, advice=target.advice)
    return "it compiles for a v5e" + (f", and takes {reading.time}" if reading.time else "")


def _check_lowering(program: Function, target: Target) -> None:
    """This needs no libtpu, and raises here, where the learner's own line can be shown."""
    try:
        with as_if_on("v5e"):
            traced = jax.jit(program).trace(*target.shapes)
            text = traced.lower(lowering_platforms=("tpu",)).as_text()
    except Exception as error:
        raise explain(error, otherwise="refused") from error
    if "tpu_custom_call" not in text:
        raise Diagnosis("always_interpreted")
