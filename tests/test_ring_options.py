"""`ring_attention` with a scale, a cap, segments and windows."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding

import flashlib
from flashlib import ring_api
from flashlib.kernels import attention, back_ends, xla
from tests.kernels.test_centring import Hard
from tests.test_ring_api import AUTO, CAUSAL, EXPLICIT, Case, assert_right, mesh_of

DOCUMENTS = np.stack([np.arange(40) // 7, np.arange(40) // 23])
# Some queries have an id that no key has, and so see nothing.
PAIR = tuple(np.random.default_rng(0).integers(0, n, (2, 40)) for n in (4, 3))
SCORES = {"scale": -0.3, "logit_softcap": 2.0}
OPTIONS = {
    "dealt and padded": CAUSAL | SCORES | {"segment_ids": DOCUMENTS},
    "a pair of ids, dealt": CAUSAL | {"segment_ids": PAIR},
    "a pair of ids, in runs": {"segment_ids": PAIR, "logit_softcap": 2.0},
    "a causal window over three chips": CAUSAL | {"local_window_size": 17},
    "a window that hides only later keys": {"local_window_size": (39, 11), "scale": 0.0},
    "a window that hides nothing": CAUSAL | {"local_window_size": (39, 0)},
    "a window that hides one score": CAUSAL | {"local_window_size": (38, 0)},
    "a halo on the left": CAUSAL | {"local_window_size": 10},
    "a halo on the right": {"local_window_size": (0, 3)},
    "a halo with everything": SCORES | {"local_window_size": (4, 10), "segment_ids": PAIR},
}


@pytest.fixture
def fresh_traces():
    """A trace that `jit` kept would hold one test's stand-in, and hide the next test's."""
    for fn in (attention.attend, ring_api._on_mesh):
        fn.clear_cache()
    yield
    for fn in (attention.attend, ring_api._on_mesh):
        fn.clear_cache()


def ring_on(mesh):
    return functools.partial(flashlib.ring_attention, mesh=mesh, axis_name="seq")


@pytest.mark.usefixtures("strict_jax")
@pytest.mark.parametrize("name", OPTIONS)
def test_values_and_gradients(name):
    assert_right(Case(40, 40, batch=2, group=2, options=OPTIONS[name]), mesh_of(seq=4))


def test_a_window_over_unequal_lengths_leaves_the_last_queries_no_key():
    assert_right(Case(48, 24, options={"local_window_size": (2, 5)}), mesh_of(seq=4))


@pytest.mark.parametrize(
    ("name", "scale", "kind", "is_nested"),
    [
        ("dealt and padded", 0.3, EXPLICIT, False),
        ("dealt and padded", -0.3, AUTO, True),
        ("a causal window over three chips", 0.0, EXPLICIT, True),
        ("a halo with everything", 0.3, AUTO, True),
    ],
)
def test_a_learnt_scale_and_traced_ids_on_a_mesh_of_two_axes(name, scale, kind, is_nested):
    def case(scale):
        return Case(40, 40, batch=2, options=OPTIONS[name] | {"scale": scale})

    mesh, data = mesh_of(kind, data=2, seq=4), jax.P("data")
    (*qkv, _), (d_out, _) = case(scale).arrays()

    def attend(q, k, v, ids, scale):
        return ring_on(mesh)(q, k, v, **OPTIONS[name] | {"scale": scale, "segment_ids": ids})

    if is_nested:
        specs = {"in_specs": (*[data] * 4, jax.P()), "out_specs": data}
        attend = jax.shard_map(attend, mesh=mesh, axis_names={"data"}, **specs)

    def loss(*arguments):
        return ((out := attend(*arguments)) * d_out).sum(), out

    sharding = NamedSharding(mesh, data if is_nested else jax.P("data", "seq"))
    arrays = jax.device_put((*qkv, OPTIONS[name].get("segment_ids")), sharding)
    with jax.set_mesh(mesh):
        (*dqkv, d_scale), out = jax.jit(jax.grad(loss, (0, 1, 2, 4), has_aux=True))(*arrays, scale)
    case(scale).assert_right({"the ring": [out, None, *dqkv]})
    up, down = (np.vdot(case(scale + step).expected()[0], d_out) for step in (1e-6, -1e-6))
    assert float(d_scale) == pytest.approx((up - down) / 2e-6, rel=1e-3)


def test_a_traced_window_and_a_traced_scale_in_float16():
    case = Case(40, 40, dtype="float16", options={"local_window_size": (3, 12), "scale": 0.3})
    (*qkv, _), _ = case.arrays()
    case.assert_right({"the ring": [jax.jit(ring_on(mesh_of(seq=4)))(*qkv, **case.options), None]})


def test_keys_whose_id_no_query_has_may_hold_nan():
    ids = np.zeros((1, 16), int), np.where(np.arange(16) < 10, 0, -1)[None]
    case = Case(16, 16, options={"segment_ids": ids})
    (q, *kv, _), (d_out, _) = case.arrays()
    attend = jax.jit(functools.partial(ring_on(mesh_of(seq=2)), **case.options))
    out, pullback = jax.vjp(attend, q, *(x.at[:, 10:].set(np.nan) for x in kv))
    case.assert_right({"the ring": [out, None, *pullback(d_out)]})


HARD = {
    "a cap": CAUSAL | {"logit_softcap": 30, "scale": 0.1},
    "documents": CAUSAL | {"segment_ids": np.arange(512)[None] // 300},
    "a window": {"local_window_size": (140, 0)},
    "a halo": {"local_window_size": (63, 0)},
}


@pytest.mark.parametrize("name", HARD)
def test_bfloat16_gradients_where_the_keys_have_much_in_common(name):
    kinds = "32 added to K and V", "a shift for each document", "keys that drift", "one huge entry"
    Hard(512, 512, dim=64, options=HARD[name]).hold(ring_on(mesh_of(seq=4)), *kinds)


def test_the_kernels_with_every_option(monkeypatch, fresh_traces):
    monkeypatch.setitem(back_ends.BACK_ENDS, None, back_ends.BACK_ENDS["pallas"])
    monkeypatch.setattr(xla, "backward", lambda *_, **__: pytest.fail("the loops were taken"))
    # The interpreter needs check_vma off.
    monkeypatch.setattr(jax, "shard_map", functools.partial(jax.shard_map, check_vma=False))
    ids = (np.arange(512)[None] + 1) // 256, np.arange(512)[None] // 256  # the last sees no key
    options = CAUSAL | {"logit_softcap": 30, "segment_ids": ids, "local_window_size": 260}

    def attend(*qkv, scale, **options):
        return jax.jit(functools.partial(ring_on(mesh_of(seq=2)), **options))(*qkv, scale=scale)

    case = Hard(512, 512, dim=64, options=options | {"scale": 0.1})
    case.hold(attend, "32 added to K and V", "one huge entry")


@pytest.mark.parametrize(
    ("options", "tiles"),
    [
        ({}, 64),
        ({"segment_ids": np.arange(4096)[None] // 512}, 8),
        (CAUSAL | {"segment_ids": np.arange(4096)[None] // 2048}, 32),
        (CAUSAL | {"local_window_size": 1536}, 1 + 2 + 3 + 5 * 4),
    ],
    ids=["no mask", "documents", "dealt documents", "a window"],
)
def test_hidden_tiles_are_skipped(options, tiles, monkeypatch, fresh_traces):
    """Of 8 by 8 tiles. Dealt, each of the 16 pairs of chips has a tile of each document."""
    scored, score = [], xla._score

    def counting(*arguments, **keywords):
        jax.debug.callback(lambda: scored.append(1))
        return score(*arguments, **keywords)

    monkeypatch.setattr(xla, "_score", counting)
    x = np.ones((1, 4096, 1, 1), "float32")
    ring_on(mesh_of(seq=4))(x, x, x, **options).block_until_ready()
    jax.effects_barrier()
    assert len(scored) == tiles


def test_a_short_window_sends_only_the_keys_that_it_reaches():
    attend = functools.partial(ring_on(mesh_of(seq=4)), is_causal=True, local_window_size=5)
    text = jax.jit(attend).lower(*[jnp.ones((1, 64, 1, 8))] * 3).as_text()
    assert re.findall(r"collective_permute.*-> tensor<(\w+)>", text) == ["1x5x1x8xf32"] * 2
    assert "all_to_all" not in text


@pytest.mark.parametrize(
    "options",
    [
        {"scale": np.ones(2)},
        {"logit_softcap": -1},
        {"segment_ids": np.zeros((1, 8), int)},
        {"segment_ids": np.zeros((1, 32))},
        {"local_window_size": (-1, 0)},
        {"local_window_size": 1.5},
    ],
)
def test_a_bad_option_gets_the_error_of_attention(options):
    x = np.ones((1, 32, 2, 8), "float32")
    with pytest.raises((TypeError, ValueError)) as theirs:
        flashlib.attention(x, x, x, **options)
    with pytest.raises(theirs.type, match=re.escape(str(theirs.value))):
        ring_on(mesh_of(seq=4))(x, x, x, **options)
