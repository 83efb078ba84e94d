"""The tables that a kernel is given are found without running it, whatever was traced before."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl

from flashlib.measure.compiler.operands import kernel_calls


def with_table(table):
    out = jax.ShapeDtypeStruct((8, 128), jnp.float32)
    return pl.pallas_call(lambda table_ref, out_ref: None, out)(table)


def table_of(fn, chips=1):
    mesh = jax.make_mesh((chips,), ("chip",), (jax.sharding.AxisType.Auto,))
    with jax.set_mesh(mesh):
        traced = jax.jit(fn).trace()
        (on_the_mesh,) = kernel_calls(traced.jaxpr, [])  # as `price` may be called
    (call,) = kernel_calls(traced.jaxpr, [])
    assert call.tables[0].tolist() == on_the_mesh.tables[0].tolist()
    return call.tables[0].tolist()


def on_each_chip(fn):
    return jax.shard_map(fn, in_specs=jax.P(), out_specs=jax.P(), check_vma=False)


def test_a_mesh_from_an_earlier_program_does_not_reach_the_next():
    def step():
        return with_table(jnp.minimum(jnp.arange(5) * 3, 10))

    def further_step():
        return with_table(jnp.maximum(jnp.arange(5) * 3, 4))

    assert table_of(step) == [0, 3, 6, 9, 10]
    assert table_of(on_each_chip(further_step), chips=8) == [4, 4, 6, 9, 12]


def test_a_table_may_be_begun_outside_shard_map_and_finished_inside():
    finish = on_each_chip(lambda begun: with_table(begun + 1))
    assert table_of(lambda: finish(jnp.arange(3) * 2), chips=4) == [1, 3, 5]


@pytest.mark.parametrize("place", [jax.reshard, jax.lax.with_sharding_constraint, jax.device_put])
def test_placing_a_table_leaves_its_values(place):
    assert table_of(lambda: with_table(place(jnp.arange(3), jax.P()) + 1), chips=2) == [1, 2, 3]


@pytest.mark.parametrize(
    "make",
    [
        lambda: jax.random.randint(jax.random.key(0), (4,), 0, 100),
        lambda: jnp.arange(4, dtype=jnp.uint8) - 1,
        lambda: (jnp.linspace(0, 1, 4, dtype=jnp.bfloat16) * 10).astype(jnp.int32),
        lambda: jnp.where(np.arange(4) > 1, -1, 0),
    ],
    ids=["random", "wrapped-round", "from-floats", "weakly-typed"],
)
@pytest.mark.parametrize("wrap", [lambda fn: fn, on_each_chip], ids=["alone", "shard_map"])
def test_a_table_has_the_values_that_running_would_give(make, wrap):
    assert table_of(wrap(lambda: with_table(make())), chips=2) == make().tolist()
