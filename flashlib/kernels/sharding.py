"""Runs a back end on each device's shard of the batch and the heads."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array

from flashlib.kernels.scoring import Inputs
from flashlib.kernels.varying import varying_alike


def may_be_partitioned() -> bool:
    """Whether XLA could split this call over devices in a way that we cannot see."""
    mesh = jax.sharding.get_abstract_mesh()
    return jax.device_count() > 1 and (mesh.empty or bool(mesh.auto_axes))


def is_for_tpus() -> bool:
    """Whether the mesh already says so, whatever this machine has."""
    device = jax.sharding.get_abstract_mesh().abstract_device
    return device is not None and device.platform == "tpu"


def on_each_device(attend: Callable[[Inputs], Any], inputs: Inputs) -> Any:
    """Where the mesh's axes are explicit, q's type says how to split. A sequence is gathered."""
    queries, keys = (jax.typeof(x).sharding for x in (inputs.q, inputs.k))
    meshes = (jax.typeof(x).sharding.mesh for x in jax.tree.leaves(inputs))
    if (mesh := next((mesh for mesh in meshes if mesh.explicit_axes), None)) is None:
        return attend(varying_alike(inputs))
    batch, heads = queries.spec[:2]
    if heads != keys.spec[1] and inputs.k.shape[1] != 1:
        heads = None  # or a query head could be parted from its keys

    def spec(x: Array) -> PartitionSpec:
        return PartitionSpec(None if x.shape[0] == 1 else batch, None if x.shape[1] == 1 else heads)

    if inputs.mask.grains is not None and any(spec(inputs.mask.grains)):  # each has its own part
        inputs = inputs._replace(mask=dataclasses.replace(inputs.mask, known=None))
    specs = jax.tree.map(spec, inputs)
    shards = jax.tree.map(lambda x, s: jax.reshard(x, NamedSharding(mesh, s)), inputs, specs)
    try:
        return jax.shard_map(
            lambda shard: attend(varying_alike(shard)),
            mesh=mesh,
            axis_names=set(mesh.explicit_axes),
            in_specs=(specs,),
            out_specs=specs.q,
        )(shards)
    except ValueError as error:
        if "to be a subset of mesh.axis_names" not in str(error):  # no public name shows this case
            raise
        raise ValueError(
            "query is mapped by vmap over an axis that is sharded explicitly, which hides that "
            "axis of the mesh; make it the batch axis instead, or put the vmap inside shard_map"
        ) from error
