"""A jaxpr as lists of operations: calls inlined, unrolled loops written out, dead code gone."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from flashlib.measure.jaxprs.equations import (
    as_pallas_call,
    branch_for,
    depends_on_the_platform,
    equations,
    opened,
    pallas_calls,
)

# Each runs its one inner jaxpr once, on its own operands.
CALLS = {
    *("jit", "closed_call", "core_call", "eval_jaxpr", "remat2", "checkpoint"),
    *("custom_jvp_call", "custom_vjp_call", "custom_vmap_call", "shard_map"),
    *("unless_partitioned", "remat_opt", "xla_metadata_call", "custom_partitioning"),
}
_CALLED = ("jaxpr", "call_jaxpr", "fwd_jaxpr", "call")
# These say something about a value to the compiler, and hand it on.
ANNOTATIONS = {
    *("pvary", "reshard", "sharding_constraint", "device_put", "stop_gradient", "name"),
    *("multiple_of", "copy", "optimization_barrier", "stage"),
    "with_memory_space_constraint",
}
ALLOCATIONS = ("run_scoped", "new_ref", "empty_ref")  # of refs, inside a kernel


class UnpriceableError(Exception):
    """The trace cannot give a figure. The message names what stands in the way."""


@dataclasses.dataclass(eq=False)
class Value:
    aval: Any
    constant: Any = None
    multiple_of: int = 1  # as the kernel has promised, with `pl.multiple_of`

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self.aval, "shape", ())

    @property
    def is_ref(self) -> bool:
        return hasattr(self.aval, "inner_aval")

    @property
    def is_whole_numbers(self) -> bool:
        return getattr(getattr(self.aval, "dtype", None), "kind", "") in ("i", "u", "b")

    @property
    def space(self) -> str:
        """A ref's memory: "hbm", "vmem", "smem" or "semaphore_mem"."""
        space = self.aval.memory_space
        name = str(getattr(space, "memory_space", space)).lower()  # it may name a core too
        return {"any": "hbm", "memoryspace.device": "hbm", "default": "vmem", "none": "vmem"}.get(
            name, name
        )


@dataclasses.dataclass(eq=False)
class Body:
    """A loop's `inputs` are its carry, then its slices. It reads outer values directly."""

    inputs: list[Value]
    ops: list["Op"]
    outputs: list[Value]

    def every_op(self) -> Iterator["Op"]:
        for op in self.ops:
            yield op
            for body in op.bodies:
                yield from body.every_op()


@dataclasses.dataclass(eq=False)
class Op:
    equation: Any
    inputs: list[Value]
    outputs: list[Value]
    bodies: list[Body] = dataclasses.field(default_factory=list)  # a `while` has its test first
    carry: list[Value] = dataclasses.field(default_factory=list)  # as a loop starts
    scanned: list[Value] = dataclasses.field(default_factory=list)
    turns: int | None = None  # of a scan
    times: int = 1  # that the scans round it run it
    held: list[Value] = dataclasses.field(default_factory=list)  # all scoped refs, as it allocates
    unused: list[Value] = dataclasses.field(default_factory=list)  # of its outputs

    @property
    def name(self) -> str:
        return self.equation.primitive.name

    @property
    def params(self) -> dict[str, Any]:
        return self.equation.params

    def holds(self, *names: str) -> bool:
        return any(op.name in names for body in self.bodies for op in body.every_op())


def flatten(program: Any, is_kernel: bool = False) -> Body:
    """Outside a kernel there are no refs left, and every launch of a kernel is a `pallas_call`."""
    outside = () if is_kernel else equations(program, not_inside={"pallas_call"})
    flattener = _Flattener(is_kernel)
    if any(equation.primitive.name in ("new_ref", "empty_ref") for equation in outside):
        program = flattener.without_refs(program)
    inputs = [Value(variable.aval) for variable in opened(program).invars]
    return flattener.body(program, [], inputs)


class _Flattener:
    def __init__(self, is_kernel: bool) -> None:
        self.is_kernel = is_kernel
        self.held: list[Value] = []
        self.as_written: dict[str, Any] = {}  # kernels that were given refs, by their source

    def without_refs(self, program: Any) -> Any:
        """As lowering does: a write to a ref makes a new array, in the old one's place."""
        from jax._src.state.discharge import discharge_state  # JAX has no public name for it

        self.as_written |= {_source_of(call): call for call in pallas_calls(program)}
        return discharge_state(program)

    def with_its_names(self, call: Any) -> Any:
        """`without_refs` traces a kernel again, with more outputs, and loses its refs' names."""
        if (written := self.as_written.get(_source_of(call))) is None:
            return call
        jaxpr, names = call.params["jaxpr"], written.params["jaxpr"].debug_info.arg_names
        end, added = (
            len(written.invars) + len(written.outvars),
            len(jaxpr.invars) - len(names or ()),
        )
        if not names or added != len(call.outvars) - len(written.outvars):
            return call
        info = jaxpr.debug_info._replace(arg_names=(*names[:end], *[""] * added, *names[end:]))
        return call.replace(params=call.params | {"jaxpr": jaxpr.replace(debug_info=info)})

    def body(
        self, program: Any, outer: Sequence[Value], inputs: list[Value], times: int = 1
    ) -> Body:
        ops: list[Op] = []
        outputs = inputs
        for _ in range(times):
            outputs = self.inline(program, [*outer, *outputs], ops)
        return Body(inputs, _without_dead_code(ops, outputs), outputs)

    def inline(self, program: Any, inputs: Sequence[Value], ops: list[Op]) -> list[Value]:
        jaxpr = opened(program)
        constants = zip(jaxpr.constvars, getattr(program, "consts", ()), strict=False)
        values = {variable: Value(variable.aval, x) for variable, x in constants}
        values.update(zip(jaxpr.invars, inputs, strict=True))

        def read(atom: Any) -> Value:
            return Value(atom.aval, atom.val) if hasattr(atom, "val") else values[atom]

        for equation in map(as_pallas_call, jaxpr.eqns):
            results = self.add(equation, [read(atom) for atom in equation.invars], ops)
            values.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def add(self, equation: Any, inputs: list[Value], ops: list[Op]) -> list[Value]:
        name, params = equation.primitive.name, equation.params
        if name == "multiple_of":
            inputs[0].multiple_of = math.lcm(inputs[0].multiple_of, *params["values"])
        if name in ANNOTATIONS:
            return inputs[: len(equation.outvars)]
        if name in CALLS:
            return self.inline(next(params[key] for key in _CALLED if key in params), inputs, ops)
        if name == "random_bits" and not self.is_kernel and (drawn := _by_a_kernel(equation)):
            return self.inline(drawn, inputs, ops)
        if name == "run_state" and not self.is_kernel:
            inner, given = self.without_refs(params["jaxpr"]), iter(inputs)
            starts = zip(opened(inner).invars, params["is_initialized"], strict=True)
            return self.inline(inner, [next(given) if s else Value(x.aval) for x, s in starts], ops)
        if name == "run_scoped":
            return self.scoped(equation, inputs, ops)
        if depends_on_the_platform(equation):
            return self.inline(branch_for("tpu", equation), inputs[1:], ops)

        if name == "pallas_call":
            equation = self.with_its_names(equation)
        op = Op(equation, inputs, [Value(variable.aval) for variable in equation.outvars])
        if name == "cond":
            op.bodies = [self.body(branch, inputs[1:], []) for branch in params["branches"]]
        elif name == "while":
            self.fill_while(op)
        elif name == "scan" and (results := self.fill_scan(op, ops)) is not None:
            return results
        ops.append(op)
        return op.outputs

    def scoped(self, equation: Any, inputs: list[Value], ops: list[Op]) -> list[Value]:
        """The operation stays, with the refs that it allocates as its outputs."""
        jaxpr = equation.params["jaxpr"]
        outer = [*jaxpr.constvars, *jaxpr.invars]
        refs = [Value(variable.aval) for variable in outer[len(inputs) :]]
        before, self.held = self.held, [*self.held, *refs]
        ops.append(Op(equation, [], refs, held=self.held))
        results = self.inline(jaxpr.replace(constvars=[], invars=outer), [*inputs, *refs], ops)
        self.held = before
        return results

    def fill_while(self, op: Op) -> None:
        tested, used = op.params["cond_nconsts"], op.params["body_nconsts"]
        op.carry = op.inputs[tested + used :]
        inside = [Value(value.aval) for value in op.outputs]
        op.bodies = [
            self.body(op.params["cond_jaxpr"], op.inputs[:tested], inside),
            self.body(op.params["body_jaxpr"], op.inputs[tested : tested + used], inside),
        ]

    def fill_scan(self, op: Op, ops: list[Op]) -> list[Value] | None:
        """Returns the results if the loop is unrolled whole, and so is no loop."""
        program, length = op.params["jaxpr"], op.params["length"]
        jaxpr = opened(program)
        # By shapes, since the parameters that say so differ between versions of JAX.
        carried = len(op.outputs) - _count_stacked(op.outputs, jaxpr.outvars)
        sliced = _count_stacked(op.inputs, jaxpr.invars)
        fixed = len(op.inputs) - carried - sliced
        outer, op.carry = op.inputs[:fixed], op.inputs[fixed : fixed + carried]
        op.scanned = op.inputs[fixed + carried :]

        unroll = (op.params["unroll"] or length) if self.is_kernel else 1
        if self.is_kernel and unroll >= length:
            carry = op.carry
            for _ in range(length):
                carry = self.inline(program, [*outer, *carry], ops)
            return carry
        times = 1 if length % unroll else unroll
        inside = [Value(variable.aval) for variable in jaxpr.invars[fixed:]]
        op.bodies, op.turns = [self.body(program, outer, inside, times)], length // times
        for inner in op.bodies[0].every_op():
            inner.times *= op.turns
        return None


def _by_a_kernel(draw: Any) -> Any:
    """The jaxpr of a generator that is written in Pallas, which JAX traces only as it lowers."""
    key = draw.invars[0].aval
    generator = key.dtype._impl
    if key.shape or not generator.name.startswith(("pallas_threefry", "pallas_philox")):
        return None
    sizes = draw.params["bit_width"], draw.params["shape"]
    trace = jax.make_jaxpr(lambda key: generator.random_bits(jax.random.key_data(key), *sizes))
    return trace(jax.ShapeDtypeStruct((), key.dtype))


def _source_of(call: Any) -> str:
    return call.params["jaxpr"].debug_info.func_src_info


def _count_stacked(outside: Sequence[Value], inside: Sequence[Any]) -> int:
    pairs = zip(outside, inside, strict=True)
    return sum(
        getattr(a.aval, "ndim", 0) > getattr(b.aval, "ndim", 0) for a, b in pairs if not a.is_ref
    )


def _without_dead_code(ops: list[Op], outputs: Sequence[Value]) -> list[Op]:
    needed, kept = set(outputs), []
    for op in reversed(ops):
        has_effects = bool(op.equation.effects) and op.name != "get"
        if has_effects or not needed.isdisjoint(op.outputs):
            op.unused = [value for value in op.outputs if value not in needed]
            kept.append(op)
            needed.update(op.inputs)
    return kept[::-1]
