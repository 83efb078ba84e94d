"""Makes a pass's batch axis serve for vmap too, and splits a batch whose tables are too large."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

Pass = Callable[..., tuple[Array, ...]]  # of the Inputs, then any other arrays of four axes


def vmap_as_batch(fn: Pass) -> Pass:
    """Pallas would loop over mapped tables, and cuDNN wants all its arrays mapped alike."""
    folded = jax.custom_batching.custom_vmap(fn)

    @folded.def_vmap
    def rule(size: int, _: Any, inputs: Any, *others: Array) -> Any:
        def fold(x: Array, may_broadcast: bool = False) -> Array:
            if may_broadcast and x.shape[:-3] == (1,):
                return x
            whole = jnp.broadcast_to(x, (size, inputs.q.shape[-4], *x.shape[-3:]))
            return jax.lax.collapse(whole, 0, 2)

        shared = jax.tree.map(functools.partial(fold, may_broadcast=True), inputs[3:])
        results = folded(inputs._make([*map(fold, inputs[:3]), *shared]), *map(fold, others))
        return tuple(x.reshape(size, -1, *x.shape[1:]) for x in results), (True,) * len(results)

    return folded


def in_parts(fn: Pass, most: int, *args: Any) -> tuple[Array, ...]:
    """Call `fn` on at most `most` sequences at a time."""

    def part(start: int) -> tuple[Array, ...]:
        return fn(*jax.tree.map(lambda x: x if len(x) == 1 else x[start : start + most], args))

    parts = map(part, range(0, len(args[0].q), most))
    return tuple(map(jnp.concatenate, zip(*parts, strict=True)))
