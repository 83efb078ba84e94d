"""Over which of shard_map's axes an array varies."""

from typing import Any

import jax
from jaxtyping import Array


def varying_alike(tree: Any) -> Any:
    """Under shard_map, this makes JAX sum the gradient of an input that the devices share."""

    def axes(x: Array) -> frozenset[str]:
        return jax.typeof(x).manual_axis_type.varying

    every = frozenset().union(*map(axes, jax.tree.leaves(tree)))
    return jax.tree.map(lambda x: jax.lax.pcast(x, tuple(every - axes(x)), to="varying"), tree)
