"""`ring_attention` inside a `shard_map` that has taken other axes of the mesh."""

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding

import flashlib
from tests import reference

AUTO, EXPLICIT = AxisType.Auto, AxisType.Explicit
DATA = jax.P("data")


def mesh_of(kind, **sizes):
    return jax.make_mesh(tuple(sizes.values()), tuple(sizes), (kind,) * len(sizes))


def nested(mesh, inner=None, is_causal=False, specs=(DATA,) * 3, taken=("data",), **options):
    """`inner` gives the mesh that `ring_attention` is told of."""

    def each_batch(*qkv):
        given = inner(mesh) if inner else mesh
        return flashlib.ring_attention(*qkv, mesh=given, axis_name="seq", is_causal=is_causal)

    return jax.shard_map(
        each_batch, mesh=mesh, axis_names=set(taken), in_specs=specs, out_specs=DATA, **options
    )


def assert_right(fn, mesh, is_causal, tokens=16, shares_keys=False, wrap=jax.jit):
    q, k, v, d_out = reference.make_inputs(tokens, tokens, dim=8, lead=(4, 2))
    whole = [np.concatenate([x[:2]] * 2) if shares_keys else x for x in (k, v)]
    dq, *dkv = reference.gradients(q, *whole, d_out, is_causal)
    expected = [reference.attention(q, *whole, is_causal), dq]
    expected += [x[:2] + x[2:] if shares_keys else x for x in dkv]

    def place(x, is_shared=False):
        sharding = NamedSharding(mesh, jax.P() if is_shared else DATA)
        return jax.device_put(np.swapaxes(x[:2] if is_shared else x, 1, 2), sharding)

    def step(*qkv):
        def loss(*qkv):
            out = fn(*qkv)
            return (out * np.swapaxes(d_out, 1, 2)).sum(), out

        gradients, out = jax.grad(loss, (0, 1, 2), has_aux=True)(*qkv)
        return out, *gradients

    with jax.set_mesh(mesh):
        results = wrap(step)(place(q), place(k, shares_keys), place(v, shares_keys))
    for got, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, wanted.swapaxes(1, 2), atol=2e-5)


@pytest.mark.parametrize(
    ("kind", "is_causal", "inner"),
    [
        (EXPLICIT, False, None),
        (AUTO, True, lambda mesh: mesh.abstract_mesh),
        (AUTO, False, lambda _: jax.sharding.get_abstract_mesh()),
    ],
    ids=["the mesh itself", "an abstract mesh from outside", "an abstract mesh from inside"],
)
def test_values_and_gradients(kind, is_causal, inner):
    mesh = mesh_of(kind, data=2, seq=2)
    assert_right(nested(mesh, inner, is_causal), mesh, is_causal)


@pytest.mark.parametrize("kind", [AUTO, EXPLICIT], ids=str)
def test_a_third_axis_a_padded_length_and_keys_that_the_outer_axis_shares(kind):
    mesh = mesh_of(kind, seq=2, data=2, model=2)
    fn = nested(mesh, is_causal=True, specs=(DATA, jax.P(), jax.P()))
    assert_right(fn, mesh, is_causal=True, tokens=18, shares_keys=True)


def test_an_outer_map_that_does_not_track_what_varies():
    mesh = mesh_of(AUTO, data=2, seq=2)
    assert_right(nested(mesh, is_causal=True, check_vma=False), mesh, is_causal=True)


@pytest.mark.parametrize("policy", [None, "dots_saveable"])
def test_in_a_loop_whose_keys_do_not_change_and_under_a_checkpoint(policy):
    mesh = mesh_of(AUTO, data=2, seq=2)
    fn = nested(mesh, is_causal=True)
    if policy:
        fn = jax.checkpoint(fn, policy=getattr(jax.checkpoint_policies, policy))

    def looped(q, k, v):
        return jax.lax.scan(lambda q, _: (fn(q, k, v), None), q, length=1)[0]

    assert_right(looped, mesh, is_causal=True)


def test_with_no_jit():
    mesh = mesh_of(AUTO, data=2, seq=2)
    assert_right(nested(mesh), mesh, is_causal=False, wrap=lambda step: step)


def test_both_passes_keep_their_precision_and_lower_to_kernels_for_a_tpu():
    def loss(x):
        with jax.default_matmul_precision("highest"):
            return nested(mesh_of(AUTO, data=2, seq=2), is_causal=True)(x, x, x).sum()

    traced = jax.jit(jax.grad(loss)).trace(np.ones((4, 16, 2, 8), "float32"))
    products = [line for line in traced.lower().as_text().splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
    assert traced.lower(lowering_platforms=("tpu",)).as_text().count("@tpu_custom_call") == 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"taken": ("data", "seq")}, "has already taken; .* axis_names"),
        (
            {"inner": lambda _: jax.sharding.AbstractMesh((4,), ("seq",))},
            "pass the shard_map's mesh",
        ),
    ],
)
def test_a_mesh_that_has_no_room_for_the_ring_is_refused(options, words):
    x = np.ones((4, 16, 2, 8), "float32")
    with pytest.raises(ValueError, match=words):
        jax.jit(nested(mesh_of(AUTO, data=2, seq=2), **options))(x, x, x)
