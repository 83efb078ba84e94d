"""`ring_attention`: checks its arguments, and lays the arrays out on the mesh for `ring`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike, Float

from flashlib.kernels import arguments
from flashlib.kernels.dtypes import working_dtype
from flashlib.ring import ring

__all__ = ["ring_attention"]


def ring_attention(
    query: Float[ArrayLike, "*batch queries heads dim"],
    key: Float[ArrayLike, "*batch keys key_heads dim"],
    value: Float[ArrayLike, "*batch keys key_heads value_dim"],
    *,
    mesh: Mesh | AbstractMesh,
    axis_name: str,
    is_causal: bool = False,
) -> Float[Array, "*batch queries heads value_dim"]:
    """`flashlib.attention` for sequences that are shared out along one axis of a mesh.

    Pass whole arrays in their natural order, sharded or not. The output is sharded along its
    tokens. docs/ring.md says how the mesh's other axes are used.
    """
    q, k, v = arguments.checked(query=query, key=key, value=value)
    dtype = q.dtype
    arguments.check_flag("is_causal", is_causal)
    _check_mesh(mesh, axis_name)
    _check_lengths(q.shape[1], k.shape[1], mesh.shape[axis_name], is_causal)
    spec = _spec(q, k, mesh, axis_name)
    if isinstance(mesh, Mesh):  # an array that is tied to one device could not enter the mesh
        q, k, v = jax.device_put((q, k, v), NamedSharding(mesh, spec))
    if q.dtype == jnp.bfloat16:  # so that the output which the ring saves follows the precision too
        q, k, v = (x.astype(working_dtype(x)) for x in (q, k, v))
    out = _on_mesh(q, k, v, mesh, spec, bool(is_causal)).astype(dtype)
    return out if jnp.ndim(query) == 4 else out[0]


def _check_mesh(mesh: Any, axis_name: Any) -> None:
    if not isinstance(mesh, Mesh | AbstractMesh):
        raise TypeError(
            f"mesh is a {type(mesh).__name__}; pass one such as jax.make_mesh((8,), ('chip',))"
        )
    if axis_name not in mesh.axis_names:
        raise ValueError(
            f"axis_name is {axis_name!r}, which the mesh lacks; pass one of {mesh.axis_names}"
        )


def _check_lengths(queries: int, keys: int, chips: int, is_causal: bool) -> None:
    for name, length in (("query", queries), ("key", keys)):
        if length % chips or not length:
            nearest = [n for n in (length // chips * chips, (length // chips + 1) * chips) if n]
            raise ValueError(
                f"{name} has {length} tokens, which {chips} chips cannot share equally; pass a "
                f"multiple of {chips}, such as {' or '.join(map(str, nearest))}"
            )
    if is_causal and queries != keys:
        raise ValueError(
            f"is_causal needs as many queries as keys, but there are {queries} and {keys}; "
            "pass equal lengths, or is_causal=False"
        )


def _spec(q: Array, k: Array, mesh: Mesh | AbstractMesh, axis_name: str) -> PartitionSpec:
    """Each other axis of the mesh goes to the batch, to the heads, or if it fits neither, to none.

    A kernel needs to be told, and under jit an array does not show how automatic axes split it.
    """
    sharding = jax.typeof(q).sharding if isinstance(q, jax.core.Tracer) else q.sharding
    given = (*getattr(sharding, "spec", ()), None, None, None)
    left = {0: len(q), 2: k.shape[2]}
    chosen: dict[int, tuple[str, ...]] = {0: (), 2: ()}
    for place, (name, size) in enumerate(mesh.shape.items()):
        wishes = [axis for axis in left if name in jax.tree.leaves(given[axis])]
        wishes += [0, 2] if place < mesh.axis_names.index(axis_name) else [2, 0]
        axis = next((axis for axis in wishes if left[axis] % size == 0), None)
        if name != axis_name and axis is not None:
            left[axis], chosen[axis] = left[axis] // size, chosen[axis] + (name,)
    return PartitionSpec(chosen[0] or None, axis_name, chosen[2] or None)


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
def _on_mesh(
    q: Array, k: Array, v: Array, mesh: Mesh | AbstractMesh, spec: PartitionSpec, is_causal: bool
) -> Array:
    def prepare(x: Array) -> Array:
        if is_causal:  # dealing needs equal piles, and no real query sees a token at the end
            x = jnp.pad(x, ((0, 0), (0, -x.shape[1] % mesh.shape[spec[1]] ** 2), (0, 0), (0, 0)))
        if AxisType.Explicit not in mesh.axis_types:
            return x
        return jax.reshard(x, NamedSharding(mesh, _explicit_part(spec, mesh)))

    each_chip = functools.partial(ring, axis_name=spec[1], is_causal=is_causal)
    on_mesh = jax.shard_map(each_chip, mesh=mesh, in_specs=spec, out_specs=spec)
    return on_mesh(*map(prepare, (q, k, v)))[:, : q.shape[1]]


def _explicit_part(spec: PartitionSpec, mesh: Mesh | AbstractMesh) -> PartitionSpec:
    parts = ([n for n in jax.tree.leaves(names) if n in mesh.explicit_axes] for names in spec)
    return PartitionSpec(*(tuple(names) or None for names in parts))
