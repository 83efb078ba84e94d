"""`ring_attention`: checks its arguments, and lays the arrays out on the mesh for `ring`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike, Float, Int

from flashlib.api import SegmentIds
from flashlib.halo import attend_with_halo
from flashlib.kernels import arguments
from flashlib.kernels.dtypes import working_dtype
from flashlib.kernels.varying import varying_alike
from flashlib.ring import ring
from flashlib.ring_options import Options

__all__ = ["ring_attention"]

LEAST_SCALE = 2.0**-60  # as good as 0 in a score, and yet dQ times this does not underflow


def ring_attention(
    query: Float[ArrayLike, "*batch queries heads dim"],
    key: Float[ArrayLike, "*batch keys key_heads dim"],
    value: Float[ArrayLike, "*batch keys key_heads value_dim"],
    *,
    mesh: Mesh | AbstractMesh,
    axis_name: str,
    is_causal: bool = False,
    scale: float | Float[ArrayLike, ""] | None = None,
    logit_softcap: float | None = None,
    segment_ids: SegmentIds | tuple[SegmentIds, SegmentIds] | None = None,
    local_window_size: int | tuple[int, int] | None = None,
) -> Float[Array, "*batch queries heads value_dim"]:
    """`flashlib.attention` for sequences that are shared out along one axis of a mesh.

    Pass whole arrays in their natural order, sharded or not. The output is sharded along its
    tokens. The last five arguments are `attention`'s. docs/ring.md says how the mesh's other axes
    are used.
    """
    q, k, v = arguments.checked(query=query, key=key, value=value)
    arguments.check_flag("is_causal", is_causal)
    _check_mesh(mesh, axis_name)
    mesh = _mesh_here(mesh, axis_name)
    (batch, queries), keys, chips = q.shape[:2], k.shape[1], mesh.shape[axis_name]
    _check_lengths(queries, keys, chips, is_causal)
    fixed_scale, factor = arguments.scale(scale, q)
    window = _window(local_window_size, is_causal, queries, keys)
    options = Options(
        fixed_scale,
        arguments.cap(logit_softcap),
        runs=(queries // chips, keys // chips),
        traced_scale=None if factor is None else factor.reshape(()),
        window=window,
    )
    ids = _ids(segment_ids, batch, queries, keys)
    is_short = window and all(isinstance(x, int) and x <= keys // chips for x in window)
    halo = window if is_short and queries == keys else None
    spec = _spec(q, k, mesh, axis_name)
    if isinstance(mesh, Mesh):  # an array that is tied to one device could not enter the mesh
        q, k, v = jax.device_put((q, k, v), NamedSharding(mesh, spec))
        options = jax.device_put(options, NamedSharding(mesh, PartitionSpec()))
        ids = jax.device_put(ids, NamedSharding(mesh, PartitionSpec(spec[0])))
    # A window holds any causal mask, and shares out the work well enough without dealing.
    is_dealt = bool(is_causal and batch) and window is None
    out = _on_mesh(q, k, v, options, ids, mesh, spec, is_dealt, halo)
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


def _window(size: Any, is_causal: bool, queries: int, keys: int) -> Any:
    """How far a query sees to its left and its right, or None if the window hides nothing."""
    if size is None:
        return None
    bounds = arguments.band(is_causal, size, 0, batch=1)
    ends = zip(("lowest", "highest"), bounds["band"], strict=True)
    low, high = (bounds[name].reshape(()) if x is None else x for name, x in ends)
    if None not in bounds["band"] and -low >= queries - 1 and (is_causal or high >= keys - 1):
        return None
    return -low, high


def _ids(segment_ids: Any, batch: int, queries: int, keys: int) -> list[Int[Array, "b _"]]:
    """The queries' and the keys', or none."""
    if not (found := arguments.segments(segment_ids, batch, queries, keys)):
        return []
    return [found["query_segments"][:, 0, :, 0], found["key_segments"][:, 0, 0]]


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


@functools.partial(jax.jit, static_argnums=(5, 6, 7, 8))
def _on_mesh(
    q: Array,
    k: Array,
    v: Array,
    options: Options,
    ids: list[Array],
    mesh: Mesh | AbstractMesh,
    spec: PartitionSpec,
    is_dealt: bool,
    halo: tuple[int, int] | None,
) -> Array:
    axis_name, by_batch = spec[1], PartitionSpec(spec[0])
    length, dtype, chips = q.shape[1], q.dtype, mesh.shape[axis_name]
    padding = -length % chips**2  # dealing needs equal piles, and no real query sees the end

    def placed(x: Array, spec: PartitionSpec) -> Array:
        if AxisType.Explicit not in mesh.axis_types:
            return x
        return jax.reshard(x, NamedSharding(mesh, _explicit_part(spec, mesh)))

    def prepare(x: Array) -> Array:
        return placed(jnp.pad(x, ((0, 0), (0, padding), (0, 0), (0, 0))) if is_dealt else x, spec)

    def for_each_chip(x: Int[Array, "b n"]) -> Int[Array, "b chips n/chips"]:
        x = placed(x, by_batch)
        if not is_dealt:
            return x.reshape(len(x), chips, x.shape[1] // chips)
        x = jnp.concatenate([x, x[:, -1:].repeat(padding, axis=1)], axis=1)
        return x.reshape(len(x), -1, chips).swapaxes(1, 2)

    def each_chip(q: Array, k: Array, v: Array, options: Options) -> Array:
        if halo:
            return attend_with_halo(q, k, v, axis_name, halo, options)
        return ring(q, k, v, axis_name, is_dealt, options)

    if options.traced_scale is not None:
        q, k, v, scale = _with_the_scales_gradient(q, k, v, options.traced_scale)
        options = dataclasses.replace(options, traced_scale=scale)
    pair: Any = tuple(map(for_each_chip, ids)) or None
    options = dataclasses.replace(options, ids=pair)
    shares = jax.tree.map(lambda x: by_batch if x.ndim else PartitionSpec(), options)
    arrays: Any = (*map(prepare, (q, k, v)), options)
    specs = spec, spec, spec, shares
    if mesh.manual_axes:
        out = _nested_map(each_chip, mesh, specs)(*varying_alike(arrays))
    else:
        out = jax.shard_map(each_chip, mesh=mesh, in_specs=specs, out_specs=spec)(*arrays)
    return out[:, :length].astype(dtype)


def _with_the_scales_gradient(
    q: Array, k: Array, v: Array, scale: Float[Array, ""]
) -> tuple[Array, ...]:
    """The ring takes the scale as a constant, and its gradient, q · dQ / scale, comes through q.

    Multiplying q by the scale itself would round q again, so q is multiplied by exactly 1.
    """
    constant = jax.lax.stop_gradient(scale)
    nonzero = jnp.where(abs(constant) < LEAST_SCALE, LEAST_SCALE, constant)
    one = 1 + (scale - constant) / nonzero
    dtype = working_dtype(q)  # float16 has no room for so small a dQ
    return (q.astype(one.dtype) * one).astype(dtype), k.astype(dtype), v.astype(dtype), nonzero


def _nested_map(
    each_chip: Callable[..., Array], mesh: Mesh | AbstractMesh, specs: tuple[Any, ...]
) -> Callable[..., Array]:
    """A shard_map over the axes that an outer one has left, with a map for each pass.

    Left to differentiate it, JAX would split the residuals along the outer map's axes a second
    time, which MLIR refuses. So they go from one pass to the other with a spec of our own.
    """
    free, spec = set(mesh.axis_names) - set(mesh.manual_axes), specs[0]
    stacked = PartitionSpec(tuple(jax.tree.leaves(tuple(spec))))
    precision = jax.config.jax_default_matmul_precision  # JAX traces `save` later

    def over_free(fn: Callable[..., Any], **layout: Any) -> Callable[..., Any]:
        # A scan would move a part of a bare map out of its loop, which makes residuals too. This
        # checkpoint keeps it whole, and repeats nothing, since it is never differentiated.
        mapped = jax.shard_map(fn, mesh=mesh, axis_names=free, **layout)
        return jax.checkpoint(mapped, prevent_cse=False)

    def save(q: Array, k: Array, v: Array, options: Options) -> tuple[Array, Any]:
        with jax.default_matmul_precision(precision):
            out, pullback = jax.vjp(functools.partial(each_chip, options=options), q, k, v)
        return out, jax.tree.map(lambda x: x[None], pullback)

    def pull_back(saved: Any, d_out: Array) -> tuple[Array | None, ...]:
        return *jax.tree.map(lambda x: x[0], saved)(d_out), None

    attend = jax.custom_vjp(over_free(each_chip, in_specs=specs, out_specs=spec))
    attend.defvjp(
        over_free(save, in_specs=specs, out_specs=(spec, stacked)),
        over_free(pull_back, in_specs=(stacked, spec), out_specs=spec),
    )
    return attend


def _explicit_part(spec: PartitionSpec, mesh: Mesh | AbstractMesh) -> PartitionSpec:
    parts = ([n for n in jax.tree.leaves(names) if n in mesh.explicit_axes] for names in spec)
    return PartitionSpec(*(tuple(names) or None for names in parts))
