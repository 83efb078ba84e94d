"""Turns a function of one query and one key into a Formula, by following its jaxpr."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal
from jaxtyping import Array, Int

from flashlib.kernels import operations
from flashlib.kernels.formula import (
    FIRST_TERM,
    KEY,
    SCORE,
    Constant,
    Formula,
    Op,
    Program,
    Side,
    Term,
    broadcasting,
)
from flashlib.kernels.operations import Bound, Equation, cast, wide
from flashlib.kernels.trace_time import at_trace_time

CUSTOM_CALLS = ("custom_jvp_call", "custom_vjp_call")


@dataclasses.dataclass(frozen=True, eq=False)
class Outside:
    """A value that has been worked out, for each sequence, head and token on which it depends."""

    array: Array  # (#batch, #heads, #tokens, *shape)
    side: Side


Value = Outside | Constant | int  # the last is the number of one that each pair has for itself


def split(
    jaxpr: ClosedJaxpr, batch: int, heads: int, queries: Int[Array, "#b 1 q"], keys: int
) -> Formula:
    """The jaxpr takes a score, b, h, q_idx and kv_idx. `queries` has the values of q_idx."""
    b, h, key = (jnp.arange(n, dtype=jnp.int32) for n in (batch, heads, keys))
    indices = [
        Outside(b[:, None, None], "neither"),
        Outside(h[None, :, None], "neither"),
        Outside(_replicated(queries), "query"),
        Outside(key[None, None], "key"),
    ]
    splitter = _Splitter(*indices[2:])
    (result,) = splitter.follow(jaxpr, [SCORE, *indices])
    return splitter.formula(result)


class _Splitter:
    def __init__(self, query_index: Outside, key_index: Outside) -> None:
        self.ops: list[Op] = []
        self.numbers = {key_index: KEY, query_index: FIRST_TERM}
        self.positions: dict[Any, Outside] = {n: x for x, n in self.numbers.items()}
        self.obstacles: dict[int, str | None] = {}  # by the first result of each operation
        self.count = itertools.count(FIRST_TERM + 1)

    def follow(self, jaxpr: Any, inputs: Sequence[Value], has_rules: bool = True) -> list[Value]:
        consts = (Outside(_replicated(x)[None, None, None], "neither") for x in jaxpr.consts)
        values: dict[Any, Value] = dict(zip(jaxpr.jaxpr.constvars, consts, strict=True))
        values |= dict(zip(jaxpr.jaxpr.invars, inputs, strict=True))

        def read(x: Any) -> Any:
            is_literal = isinstance(x, Literal)
            return Constant(np.asarray(x.val).item(), x.aval.dtype) if is_literal else values[x]

        for eqn in jaxpr.jaxpr.eqns:
            results = self._equation(eqn, list(map(read, eqn.invars)), has_rules)
            values.update(zip(eqn.outvars, results, strict=True))
        return list(map(read, jaxpr.jaxpr.outvars))

    def _equation(self, eqn: Equation, inputs: list[Any], has_rules: bool) -> Sequence[Value]:
        name, are_scalars = eqn.primitive.name, not any(x.aval.shape for x in eqn.outvars)
        sides = {x.side for x in inputs if isinstance(x, Outside)} - {"neither"}
        is_inside = len(sides) == 2 or any(isinstance(x, int) for x in inputs)
        if name in ("pvary", "reshard", "copy"):  # an operation makes its own inputs vary alike
            return inputs
        if name == "jit":
            division = self._division(eqn, *inputs) if is_inside else None
            return division or self.follow(eqn.params["jaxpr"], inputs, has_rules)
        if name in CUSTOM_CALLS and not (has_rules and _has_floats(eqn)):
            return self.follow(eqn.params["call_jaxpr"], inputs, has_rules)
        if name in CUSTOM_CALLS and is_inside and _is_of_numbers(eqn):
            return [self._with_its_own_derivative(eqn, inputs)]
        if is_inside:
            return self._inside(eqn, inputs)
        if are_scalars and operations.is_elementwise(eqn) and _are_constants(inputs):
            with at_trace_time():  # a kernel divides far sooner by a number that it knows
                (x,) = Bound.of(eqn)(*(x.array for x in inputs))
                return [Constant(x.item(), x.dtype)]
        arrays = [x.array if isinstance(x, Outside) else x.array[None, None, None] for x in inputs]
        is_direct = are_scalars and operations.is_elementwise(eqn)
        results = broadcasting(Bound.of(eqn), 0 if is_direct or not inputs else 3)(*arrays)
        side: Any = next(iter(sides), "neither")
        return [Outside(x if inputs else x[None, None, None], side) for x in results]

    def _division(self, call: Equation, *inputs: Any) -> list[Value] | None:
        """A cheaper way, if there is one. A difference of two positions cannot wrap round."""
        if (name := operations.integer_division(call)) is None:
            return None
        x, divisor = inputs
        made = (op.inputs for op in self.ops if op.outputs == (x,) and op.name == "sub")
        ends = [self.positions[n] for n in next(made, ()) if n in self.positions]
        is_shared = isinstance(divisor, Outside) and divisor.side == "neither"
        is_dear = divisor.number.bit_count() > 1 if isinstance(divisor, Constant) else is_shared
        fn: Any = operations.leaner(name, divisor)
        given = [x]
        if name == "remainder" and len(ends) == 2 and is_dear:
            fn, given = operations.remainder_of_difference, [*ends, divisor]
        return fn and self.follow(jax.make_jaxpr(fn)(*[np.int32(0)] * len(given)), given)

    def _inside(self, eqn: Equation, inputs: list[Any]) -> list[int]:
        dtypes = [x.aval.dtype for x in eqn.invars]
        if all(isinstance(x, Outside) for x in inputs) and _fits_int32(eqn, dtypes[0]):
            inputs = [Outside(x.array.astype(jnp.int32), x.side) for x in inputs]
            dtypes = [x.array.dtype for x in inputs]
        results = self._add(eqn.primitive.name, Bound.of(eqn), inputs, len(eqn.outvars))
        self.obstacles[results[0]] = operations.obstacle(eqn, dtypes)
        return results

    def _add(self, name: str, function: Any, inputs: Sequence[Value], count: int = 1) -> list[int]:
        op = Op(name, function, tuple(map(self._number, inputs)), ())
        if (same := next((x for x in self.ops if x[:3] == op[:3]), None)) is None:
            self.ops.append(same := op._replace(outputs=tuple(itertools.islice(self.count, count))))
        return list(same.outputs)

    def _number(self, x: Value) -> int | Constant:
        if not isinstance(x, Outside):
            return x
        return self.numbers.setdefault(x, next(self.count))

    def _with_its_own_derivative(self, eqn: Equation, inputs: list[Any]) -> Value:
        """Such as relu's. It becomes plain operations, which can be compared and moved about."""
        floats = [n for n, x in enumerate(eqn.invars) if jnp.issubdtype(x.aval.dtype, jnp.floating)]

        def value_and_slopes(*args: Array) -> Any:
            def of_floats(*xs: Array) -> Array:
                given = dict(enumerate(args)) | dict(zip(floats, xs, strict=True))
                return Bound.of(eqn)(*given.values())[0]

            y, pull_back = jax.vjp(of_floats, *(args[n] for n in floats))
            slopes = pull_back(jnp.ones_like(y))
            try:  # only a linear rule has a slope
                jax.linear_transpose(pull_back, y)(slopes)
            except (NotImplementedError, AssertionError, ValueError) as error:
                raise TypeError(
                    "a formula calls a custom_vjp whose rule is not linear in its cotangent, such "
                    "as one that clips it; apply that function outside attention"
                ) from error
            return jax.lax.stop_gradient(y), slopes

        jaxpr = jax.make_jaxpr(value_and_slopes)(*(x.aval for x in eqn.invars))
        y, *slopes = self.follow(jaxpr, inputs, has_rules=False)
        for n, slope in zip(floats, slopes, strict=True):
            (y,) = self._add("sloped", operations.sloped, [y, inputs[n], slope])
        return y

    def formula(self, result: Value) -> Formula:
        needed, ops = {result := self._number(result)}, list[Op]()
        for op in reversed(self.ops):
            if needed.intersection(op.outputs):
                needed.update(op.inputs)
                ops.insert(0, op)
        outside = {n: x for x, n in self.numbers.items() if n in needed and n != KEY}
        terms = tuple(Term(n, x.side, x.array.shape[3:]) for n, x in outside.items())
        obstacle = next(filter(None, (self.obstacles.get(op.outputs[0]) for op in ops)), None)
        program = Program(tuple(ops), terms, result, obstacle, _only_adds(ops, result))
        arrays = (cast(x.array, wide(x.array.dtype)) for x in outside.values())
        return Formula(
            program, tuple(x.reshape(*x.shape[:3], math.prod(x.shape[3:])) for x in arrays)
        )


def _replicated(x: Any) -> Array:
    """Where a mesh's axes are explicit, a lookup in a sharded array would need to be told more."""
    sharding = jax.typeof(x := jnp.asarray(x)).sharding
    return jax.reshard(x, sharding.update(spec=jax.P())) if any(sharding.spec) else x


def _are_constants(inputs: Sequence[Value]) -> bool:
    return all(isinstance(x, Constant) for x in inputs)


def _has_floats(eqn: Equation) -> bool:
    """Both in and out. Otherwise it has no derivative."""
    ends = eqn.invars, eqn.outvars
    return all(any(jnp.issubdtype(x.aval.dtype, jnp.floating) for x in end) for end in ends)


def _is_of_numbers(eqn: Equation) -> bool:
    """Whether it takes single numbers, and gives one."""
    return len(eqn.outvars) == 1 and not any(x.aval.shape for x in (*eqn.invars, *eqn.outvars))


def _fits_int32(eqn: Equation, dtype: Any) -> bool:
    """Whether it compares integers of another kind, such as ids, just as it would in int32."""
    name = eqn.primitive.name
    if name not in operations.COMPARISONS or not jnp.issubdtype(dtype, jnp.integer):
        return False
    return dtype.itemsize < 4 or (dtype == jnp.uint32 and name in ("eq", "ne"))


def _only_adds(ops: Sequence[Op], result: int | Constant) -> bool:
    """A branch that gives -inf has no weight, so its derivative does not matter."""
    moved: set[Any] = {SCORE}  # the values that depend on the score
    shifted: set[Any] = {SCORE}  # and those with a derivative of 1
    for op in ops:
        if not (given := [x for x in op.inputs if x in moved]):
            continue
        moved.update(op.outputs)
        is_sum = op.name == "add" or (op.name == "sub" and op.inputs[0] in moved)
        branches = [x for x in op.inputs[1:] if getattr(x, "number", 0) != -math.inf]
        is_choice = op.name == "select_n" and shifted.issuperset(branches)
        if is_choice or (is_sum and len(given) == 1 and given[0] in shifted):
            shifted.update(op.outputs)
    return result in shifted
