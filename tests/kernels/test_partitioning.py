"""`flashlib.attention` in a program for several chips, where XLA chooses how to split it."""

import re
from functools import partial

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import flashlib
from flashlib.measure import shaped
from flashlib.measure.jaxprs import lowering
from tests.cases import Case

pytestmark = pytest.mark.usefixtures("strict_jax")
AUTO, EXPLICIT = AxisType.Auto, AxisType.Explicit
LOOPS = partial(flashlib.attention, implementation="xla")
X = shaped(2, 128, 2, 128)


def training(q, k, v, attend=flashlib.attention):
    out, pullback = jax.vjp(partial(attend, is_causal=True), q, k, v)
    return out, pullback(out)


def mesh_of(*kinds):
    return jax.make_mesh((2,) * len(kinds), ("x", "y")[: len(kinds)], kinds)


def placed(sharding, x=X):
    return [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)] * 3


def kernels_on_a_tpu(program, *args):
    return program.trace(*args).lower(lowering_platforms=("tpu",)).as_text().count("@tpu_custom")


def test_gradients_over_several_chunks_of_keys_lower_with_no_chip_named():
    q, kv = shaped(1, 1024, 1, 128), shaped(1, 16384, 1, 128)

    def gradients(*qkv):
        out, pullback = jax.vjp(flashlib.attention, *qkv)
        return pullback(out)

    assert kernels_on_a_tpu(jax.jit(gradients), q, kv, kv) == 2


@pytest.mark.parametrize("told_by", ["arguments", "in_shardings", "out_shardings", "set_mesh"])
def test_plain_jit_over_two_chips_takes_the_loops_and_says_so(told_by, caplog):
    mesh = mesh_of(AUTO)
    sharding = NamedSharding(mesh, P("x"))
    options = {told_by: sharding} if told_by.endswith("_shardings") else {}
    arguments = placed(None if options else sharding)
    step = jax.jit(partial(training), **options)  # a new function, so that it is lowered anew
    with jax.set_mesh(mesh if told_by == "set_mesh" else None):
        assert kernels_on_a_tpu(step, *arguments) == 0
    assert "For the kernel, call it inside shard_map" in caplog.text


def test_one_chip_of_eight_takes_the_kernel(caplog):
    assert jax.device_count() == 8
    one = jax.sharding.make_single_device_sharding(jax.devices()[5])
    assert kernels_on_a_tpu(jax.jit(training), *placed(one)) == 2
    assert kernels_on_a_tpu(jax.jit(training), *placed(None)) == 2
    assert not caplog.text


def test_asking_for_the_kernel_there_is_refused_in_our_words():
    step = jax.jit(partial(training, attend=partial(flashlib.attention, implementation="pallas")))
    with pytest.raises(ValueError, match=r"implementation is 'pallas', but XLA is .* shard_map"):
        kernels_on_a_tpu(step, *placed(NamedSharding(mesh_of(AUTO), P("x"))))


@pytest.mark.parametrize(("manual", "kernels"), [({"x", "y"}, 2), ({"x"}, 0)])
def test_shard_map_takes_the_kernel_only_over_all_the_axes(manual, kernels):
    mesh = mesh_of(AUTO, AUTO)
    step = jax.shard_map(training, mesh=mesh, in_specs=P("x"), out_specs=P("x"), axis_names=manual)
    assert kernels_on_a_tpu(jax.jit(step), *placed(NamedSharding(mesh, P("x")))) == kernels


@pytest.mark.parametrize(("second", "kernels"), [(EXPLICIT, 2), (AUTO, 0)])
def test_explicit_axes_take_the_kernel_only_if_all_are(second, kernels):
    sharding = NamedSharding(mesh_of(EXPLICIT, second), P("x", None, "y"))
    assert kernels_on_a_tpu(jax.jit(training), *placed(sharding)) == kernels


def test_vmap_over_an_axis_that_is_sharded_explicitly_is_refused_in_our_words():
    with jax.set_mesh(mesh := mesh_of(EXPLICIT)), pytest.raises(ValueError, match="batch axis"):
        jax.jit(jax.vmap(training)).trace(*placed(NamedSharding(mesh, P("x"))))


def test_on_chips_that_are_not_there():
    with lowering.as_if_on("v6e", 2) as mesh:
        assert kernels_on_a_tpu(jax.jit(training), *placed(NamedSharding(mesh, P("chip")))) == 0


@pytest.fixture(scope="module")
def on_one_device():
    (q, k, v, _), _ = Case(600, 600, batch=2, heads=2, group=2).arrays()
    return (q, k, v), jax.jit(partial(training, attend=LOOPS))(q, k, v)


@pytest.mark.usefixtures("fresh_traces")
@pytest.mark.parametrize(
    ("spec", "is_mapped"),
    [(P("x"), False), (P(None, None, "x"), False), (P("x", None, "y"), False), (P("x"), True)],
)
@jax.default_matmul_precision("highest")  # or the TPU's branch would count on its rounding
def test_what_a_tpu_would_run_is_right_and_gathers_nothing(
    spec, is_mapped, on_one_device, monkeypatch
):
    """XLA splits a program in the same way for any platform, so CPUs take the TPU's branch."""
    qkv, expected = on_one_device
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, tpu, default: tpu(*x))

    def twice(*qkv):
        pairs = (jax.numpy.stack([x, x]) for x in qkv)
        return jax.tree.map(lambda x: x[1], jax.vmap(training)(*pairs))

    shards = jax.device_put(qkv, NamedSharding(mesh_of(AUTO, AUTO), spec))
    compiled = jax.jit(partial(twice if is_mapped else training)).lower(*shards).compile()
    assert not re.search("all-gather|all-to-all|all-reduce|collective-permute", compiled.as_text())
    for got, wanted in zip(*map(jax.tree.leaves, (compiled(*shards), expected)), strict=True):
        assert got.sharding.is_equivalent_to(shards[0].sharding, 4)
        np.testing.assert_allclose(got, wanted, atol=2e-5)
