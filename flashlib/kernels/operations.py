"""The operations of a formula's program: how each is run, and which of them a kernel can run."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jaxtyping import Array

from flashlib.kernels.formula import Constant, spread
from flashlib.kernels.varying import varying_alike

Equation = Any  # of a jaxpr. JAX's own type does not say that a value has a shape or a dtype
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# Mosaic takes each of these on vectors. tests/mosaic/formulas.py has a kernel with them all.
ELEMENTWISE = (
    *COMPARISONS,
    *("add", "add_any", "sub", "mul", "div", "rem", "neg", "abs", "sign", "min", "max", "clamp"),
    *("and", "or", "xor", "not", "shift_left", "shift_right_arithmetic", "shift_right_logical"),
    *("exp", "exp2", "log", "log1p", "tanh", "logistic", "sqrt", "rsqrt", "sin", "cos", "pow"),
    *("integer_pow", "square", "one_minus_square", "floor", "ceil", "round", "log2"),
    *("select_n", "convert_element_type", "stop_gradient"),
)
LOOKUPS = ("gather", "dynamic_slice")
KERNEL_DTYPES = (np.dtype(bool), np.dtype(np.int32), np.dtype(np.float32))


def wide(dtype: Any) -> Any:
    """Like the softmax, a formula works 16-bit floats in float32."""
    is_narrow = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize == 2
    return np.dtype(np.float32) if is_narrow else dtype


def cast(x: Any, dtype: Any) -> Any:
    return x if x.dtype == dtype else x.astype(dtype)


def is_elementwise(eqn: Equation) -> bool:
    return eqn.primitive.name in ELEMENTWISE


@dataclasses.dataclass(frozen=True)
class Bound:
    """A primitive with its parameters. An elementwise one broadcasts its inputs."""

    primitive: Primitive
    params: tuple[tuple[str, Any], ...]
    dtypes: tuple[Any, ...] | None  # of its inputs, unless it is elementwise

    @classmethod
    def of(cls, eqn: Equation) -> "Bound":
        # It may be run under another mesh than it was traced under.
        params = {
            k: None if k in ("sharding", "out_sharding") else v for k, v in eqn.params.items()
        }
        if eqn.primitive.name == "convert_element_type":
            params |= {"new_dtype": wide(params["new_dtype"]), "weak_type": False}
        dtypes = None if is_elementwise(eqn) else tuple(x.aval.dtype for x in eqn.invars)
        return cls(eqn.primitive, tuple(params.items()), dtypes)

    def __call__(self, *inputs: Any) -> Sequence[Array]:
        if self.primitive.name in ("select_n", "min", "max") and inputs[-1].dtype == bool:
            kept = int(self.primitive.name == "select_n")  # Mosaic chooses only between numbers
            return [self(*inputs[:kept], *(x.astype(np.int32) for x in inputs[kept:]))[0] != 0]
        if self.dtypes is None:
            shape = jnp.broadcast_shapes(*(x.shape for x in inputs))
            inputs = tuple(spread(cast(x, wide(x.dtype)), shape) for x in inputs)
        else:
            inputs = tuple(map(cast, inputs, self.dtypes))
        params = self.primitive.get_bind_params(dict(self.params))
        results = self.primitive.bind(*varying_alike(inputs), **params)
        return results if self.primitive.multiple_results else [results]


@jax.custom_jvp
def _sloped(y: Array, x: Array, slope: Array) -> Array:
    return y


_sloped.defjvp(lambda p, t: (p[0], t[0] + p[2] * t[1]))


def sloped(y: Array, x: Array, slope: Array) -> list[Array]:
    """y, with a further derivative of `slope` by x. It stands for a function's own rule."""
    y, x, slope = varying_alike(jnp.broadcast_arrays(*(cast(a, y.dtype) for a in (y, x, slope))))
    return [_sloped(y, x, jax.lax.stop_gradient(slope))]


def integer_division(call: Equation) -> str | None:
    """The name of JAX's own % or // of two int32s, if this call of a jitted function is one."""
    name, avals = call.params["name"], [x.aval for x in call.invars]
    are_ints = [(x.shape, x.dtype) for x in avals] == [((), np.int32)] * 2
    if name not in ("remainder", "floor_divide") or not are_ints:
        return None
    own = jax.make_jaxpr(getattr(jnp, name))(*avals).eqns[-1].params.get("jaxpr")
    return name if str(own) == str(call.params["jaxpr"]) else None


def leaner(name: str, divisor: Any) -> Callable[[Array], Array] | None:
    """For % and // by a positive int. JAX's own take several operations to allow for any sign."""
    if not isinstance(divisor, Constant) or (n := divisor.number) < 1:
        return None
    if n.bit_count() == 1:
        return lambda x: x & (n - 1) if name == "remainder" else x >> (n.bit_length() - 1)

    def remainder(x: Array) -> Array:
        rest = jax.lax.rem(x, np.int32(n))
        return jnp.where(rest < 0, rest + n, rest)

    return remainder if name == "remainder" else None


def remainder_of_difference(a: Array, b: Array, divisor: Array) -> Array:
    """(a - b) % divisor, with no division for each pair."""
    rest = a % divisor - b % divisor
    return jnp.where(rest * jnp.sign(divisor) < 0, rest + divisor, rest)


def obstacle(eqn: Equation, dtypes: Sequence[Any]) -> str | None:
    """Why a kernel cannot run this for each pair, given the dtypes that it will get."""
    name = eqn.primitive.name
    if name in LOOKUPS:
        return "looks up an array by the query and the key together"
    if any(x.aval.shape for x in (*eqn.invars, *eqn.outvars)):
        return "makes an array, and not one number, from the query and the key together"
    if not is_elementwise(eqn) or (name == "select_n" and dtypes[0] != jnp.bool_):
        return f"applies `{name}` to the query and the key together"
    for dtype in map(wide, (*dtypes, *(x.aval.dtype for x in eqn.outvars))):
        if dtype not in KERNEL_DTYPES:
            return f"combines the query and the key in {dtype}, and not in int32 or float32"
    return None
