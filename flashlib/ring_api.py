"""`ring_attention`: checks its arguments, and lays the arrays out on the mesh for `ring`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike, Float

from flashlib.kernels import arguments
from flashlib.kernels.sharding import varying_alike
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
    arguments.check_flag("is_causal", is_causal)
    _check_mesh(mesh, axis_name)
    mesh = _mesh_here(mesh, axis_name)
    _check_lengths(q.shape[1], k.shape[1], mesh.shape[axis_name], is_causal)
    spec = _spec(q, k, mesh, axis_name)
    if isinstance(mesh, Mesh):  # an array that is tied to one device could not enter the mesh
        q, k, v = jax.device_put((q, k, v), NamedSharding(mesh, spec))
    out = _on_mesh(q, k, v, mesh, spec, bool(is_causal))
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


def _mesh_here(mesh: Mesh | AbstractMesh, axis_name: str) -> Mesh | AbstractMesh:
    """Inside a shard_map, only the context's mesh knows which axes have been taken."""
    here = jax.sharding.get_abstract_mesh()
    if not here.manual_axes:
        return mesh
    if here.shape_tuple != mesh.shape_tuple:
        raise ValueError(
            f"mesh has the axes {dict(mesh.shape)}, but the shard_map round this call has "
            f"{dict(here.shape)}; pass the shard_map's mesh"
        )
    if axis_name in here.manual_axes:
        raise ValueError(
            f"axis_name is {axis_name!r}, which the shard_map round this call has already taken; "
            "give that shard_map axis_names without it, or call flashlib.ring.ring on the shards"
        )
    return here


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
        if name not in (axis_name, *mesh.manual_axes) and axis is not None:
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
    qkv: Any = tuple(map(prepare, (q, k, v)))
    if mesh.manual_axes:
        out = _nested_map(each_chip, mesh, spec)(*varying_alike(qkv))
    else:
        out = jax.shard_map(each_chip, mesh=mesh, in_specs=spec, out_specs=spec)(*qkv)
    return out[:, : q.shape[1]]


def _nested_map(
    each_chip: Callable[..., Array], mesh: Mesh | AbstractMesh, spec: PartitionSpec
) -> Callable[..., Array]:
    """A shard_map over the axes that an outer one has left, with a map for each pass.

    Left to differentiate it, JAX would split the residuals along the outer map's axes a second
    time, which MLIR refuses. So they go from one pass to the other with a spec of our own.
    """
    free = set(mesh.axis_names) - set(mesh.manual_axes)
    stacked = PartitionSpec(tuple(jax.tree.leaves(tuple(spec))))
    precision = jax.config.jax_default_matmul_precision  # JAX traces `save` later

    def over_free(fn: Callable[..., Any], **specs: Any) -> Callable[..., Any]:
        # A scan would move a part of a bare map out of its loop, which makes residuals too. This
        # checkpoint keeps it whole, and repeats nothing, since it is never differentiated.
        mapped = jax.shard_map(fn, mesh=mesh, axis_names=free, **specs)
        return jax.checkpoint(mapped, prevent_cse=False)

    def save(*qkv: Array) -> tuple[Array, Any]:
        with jax.default_matmul_precision(precision):
            out, pullback = jax.vjp(each_chip, *qkv)
        return out, jax.tree.map(lambda x: x[None], pullback)

    def pull_back(saved: Any, d_out: Array) -> tuple[Array, ...]:
        return jax.tree.map(lambda x: x[0], saved)(d_out)

    attend = jax.custom_vjp(over_free(each_chip, in_specs=spec, out_specs=spec))
    attend.defvjp(
        over_free(save, in_specs=spec, out_specs=(spec, stacked)),
        over_free(pull_back, in_specs=(stacked, spec), out_specs=spec),
    )
    return attend


def _explicit_part(spec: PartitionSpec, mesh: Mesh | AbstractMesh) -> PartitionSpec:
    parts = ([n for n in jax.tree.leaves(names) if n in mesh.explicit_axes] for names in spec)
    return PartitionSpec(*(tuple(names) or None for names in parts))
