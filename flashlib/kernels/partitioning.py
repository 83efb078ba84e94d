"""Keeps a kernel out of a program that XLA will split over chips, which Mosaic refuses.

Under plain `jit`, a trace does not show how many chips the program is for. That is known only when
it is lowered, so the choice is a primitive, and its lowering rule makes it.
"""

from typing import Any, NoReturn

import jax
from jax.extend import core
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

from flashlib.kernels.batching import Pass

CHOICE = core.Primitive("unless_partitioned")
CHOICE.multiple_results = True


def unless_partitioned(kernel: Pass, otherwise: Pass, *args: Any) -> tuple[Array, ...]:
    """`kernel(*args)` where each chip has its own program. `otherwise` is traced only if needed."""
    arrays, tree = jax.tree.flatten(args)

    def flat(fn: Pass) -> Pass:
        return lambda *arrays: fn(*jax.tree.unflatten(tree, arrays))

    jaxpr = jax.make_jaxpr(flat(kernel))(*arrays)
    return tuple(CHOICE.bind(*arrays, jaxpr=jaxpr, otherwise=flat(otherwise)))


def _is_partitioned(context: Any) -> bool:
    if not isinstance(context, mlir.SPMDAxisContext):
        return context.num_devices > 1
    manual = {*context.manual_axes, *context.mesh.manual_axes}  # we are under shard_map
    return manual != set(context.mesh.axis_names)


def _lower(context: mlir.LoweringRuleContext, *values: Any, jaxpr: Any, otherwise: Pass) -> Any:
    if _is_partitioned(context.module_context.axis_context):
        return mlir.lower_fun(otherwise)(context, *values)
    context.platforms = ("tpu",)  # an export for several would lower the kernel for each
    return mlir.lower_fun(core.jaxpr_as_fun(jaxpr))(context, *values)


def _run_now(*arrays: Array, **params: Any) -> Any:
    with jax.disable_jit(False):  # a kernel has to be lowered, whatever the setting
        return jax.jit(lambda *arrays: CHOICE.bind(*arrays, **params))(*arrays)


def _map(arrays: Any, axes: Any, *, jaxpr: Any, otherwise: Pass) -> Any:
    kernel, other = (jax.vmap(fn, tuple(axes)) for fn in (core.jaxpr_as_fun(jaxpr), otherwise))
    results = unless_partitioned(kernel, other, *arrays)
    return results, [0] * len(results)


def _differentiate(*_: Any, **__: Any) -> NoReturn:
    raise TypeError(
        "flashlib.attention's kernels have no second derivative; pass implementation='xla' and "
        "take jax.jvp of the gradient, or use jax.nn.dot_product_attention"
    )


CHOICE.def_impl(_run_now)
CHOICE.def_effectful_abstract_eval(lambda *_, jaxpr, otherwise: (jaxpr.out_avals, jaxpr.effects))
mlir.register_lowering(CHOICE, _lower)
batching.primitive_batchers[CHOICE] = _map
ad.primitive_jvps[CHOICE] = _differentiate
