"""Makes a pass's batch axis serve for vmap too, and splits a batch that a kernel cannot take."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from flashlib.kernels.scoring import Inputs

Pass = Callable[..., tuple[Array, ...]]  # of the Inputs, then any trees of arrays of four axes


def vmap_as_batch(fn: Pass) -> Pass:
    """Pallas would loop over mapped tables, and cuDNN wants all its arrays mapped alike."""
    folded = jax.custom_batching.custom_vmap(fn)

    @folded.def_vmap
    def rule(size: int, _: Any, inputs: Inputs, *others: Any) -> Any:
        if size == 0:  # no kernel has an empty grid
            one = jax.tree.map(lambda x: jnp.zeros_like(x, shape=x.shape[-4:]), (inputs, *others))
            empty = tuple(jnp.zeros((0, *x.shape), x.dtype) for x in jax.eval_shape(fn, *one))
            return empty, (True,) * len(empty)

        def fold(x: Array, may_broadcast: bool = False) -> Array:
            if may_broadcast and x.shape[:-3] == (1,):
                return x
            whole = jnp.broadcast_to(x, (size, inputs.q.shape[-4], *x.shape[-3:]))
            return jax.lax.collapse(whole, 0, 2)

        rest = jax.tree.map(functools.partial(fold, may_broadcast=True), inputs[3:])
        q, k, v = fold(inputs.q), fold(inputs.k), fold(inputs.v)
        results = folded(Inputs(q, k, v, *rest), *jax.tree.map(fold, others))
        return tuple(x.reshape(size, -1, *x.shape[1:]) for x in results), (True,) * len(results)

    return folded


def in_parts(fn: Pass, axis: int, most: int, inputs: Inputs, *others: Any) -> tuple[Array, ...]:
    """Call `fn` on at most `most` sequences at a time, or along axis 1, key heads."""
    count = inputs.k.shape[axis]

    def part(start: int) -> tuple[Array, ...]:
        def own(x: Array) -> Array:
            if (size := x.shape[axis]) == 1:
                return x
            ends = (min(n, count) * (size // count) for n in (start, start + most))
            return x[(slice(None),) * axis + (slice(*ends),)]

        return fn(*jax.tree.map(own, (inputs, *others)))

    return tuple(
        jnp.concatenate(x, axis) for x in zip(*map(part, range(0, count, most)), strict=True)
    )


def one_by_one(fn: Pass, inputs: Inputs, *others: Any) -> tuple[Array, ...]:
    """A loop over a batch of symbolic size, which a kernel's tables in SMEM could not have."""

    def sequence(n: Array) -> tuple[Array, ...]:
        def own(x: Array) -> Array:
            return x if x.shape[0] == 1 else jax.lax.dynamic_slice_in_dim(x, n, 1)

        return tuple(x[0] for x in fn(*jax.tree.map(own, (inputs, *others))))

    return jax.lax.map(sequence, jnp.arange(inputs.q.shape[0]))
