"""On a GPU: JAX_PLATFORMS=cuda,cpu pytest tests/kernels/test_cudnn.py

Anywhere else jax.nn's plain attention stands in for cuDNN, which tests only our side of the call.
"""

import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import flashlib
from flashlib.kernels import attention, cudnn
from tests import reference
from tests.cases import EDGE_CASES, Case, cast, jit_with_gradients, with_nan_past

pytestmark = pytest.mark.usefixtures("strict_jax", "fresh_traces")
ON_A_GPU = jax.default_backend() == "gpu"
CAUSAL = {"is_causal": True}


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    if ON_A_GPU:
        return
    original = jax.nn.dot_product_attention

    def plain(*arrays, implementation, **options):
        wide = (x.astype(jnp.float32) for x in arrays)  # a CPU refuses its float16 matmul
        return original(*wide, **options).astype(arrays[0].dtype)

    gpu = types.SimpleNamespace(compute_capability="9.0")
    monkeypatch.setattr(jax, "local_devices", lambda: [gpu])
    monkeypatch.setattr(jax.nn, "dot_product_attention", plain)
    monkeypatch.setattr(
        attention, "_cudnn_on_a_gpu", lambda x, settings: cudnn.output(x, settings.scoring)
    )


def assert_as_the_loops(wrap, *arrays, implementation="cudnn", **options):
    def run(implementation, *arrays):
        fn = wrap(functools.partial(flashlib.attention, implementation=implementation, **options))
        return jit_with_gradients(fn, *arrays)

    exact = reference.as_float64(*run("xla", *cast(arrays, "float32")))
    for got, wanted in zip(run(implementation, *arrays), exact, strict=True):
        assert got.dtype == arrays[0].dtype
        assert np.abs(np.asarray(got, float) - wanted).max() < 0.03 * max(np.abs(wanted).max(), 1)


def qkv(queries=130, keys=130, dtype="bfloat16", dim=64):
    return Case(queries, keys, batch=2, heads=2, group=2, dim=dim, dtype=dtype).arrays()[0][:3]


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1025, 1025) if ON_A_GPU else (130, 130), CAUSAL),
        ((33, 300, "float16", 40), {"scale": 0.3}),
        ((33, 300, "bfloat16", 128), CAUSAL),
        ((300, 33), CAUSAL),
        ((200, 200), {"local_window_size": (15, 0)}),
    ],
)
def test_it_gives_the_same_answer(shape, options):
    assert_as_the_loops(lambda fn: fn, *qkv(*shape), **options)


def test_under_vmap_checkpoint_and_shard_map():
    q, k, v = qkv()
    mapped = functools.partial(jax.vmap, in_axes=(1, None, None))
    assert_as_the_loops(lambda fn: jax.checkpoint(mapped(fn)), jnp.stack([q, -q], 1), k, v)
    mesh, spec = jax.sharding.Mesh(jax.devices()[:1], "x"), jax.sharding.PartitionSpec("x")
    assert_as_the_loops(
        lambda f: jax.shard_map(f, mesh=mesh, in_specs=spec, out_specs=spec), q, k, v
    )


@pytest.mark.parametrize(
    "options",
    [
        {"mask": np.zeros((130, 130), bool)},
        {"key_value_seq_lengths": [0, 5]},
        {"local_window_size": 4},
        {"is_causal": True, "query_offset": 128},
        {"logit_softcap": 2},
    ],
)
def test_what_it_would_get_wrong_is_refused_and_by_default_goes_to_the_loops(options, monkeypatch):
    with pytest.raises(ValueError, match="cannot serve"):
        flashlib.attention(*qkv(), implementation="cudnn", **options)
    monkeypatch.setattr(jax, "device_count", lambda: 1)  # with more, it is never the default
    monkeypatch.setattr(attention, "_cudnn_on_a_gpu", lambda *_: pytest.fail("cuDNN was taken"))
    jax.eval_shape(functools.partial(flashlib.attention, **options), *qkv())


@pytest.mark.skipif(ON_A_GPU, reason="counts calls of the stand-in")
@pytest.mark.parametrize(("devices", "calls"), [(1, 1), (2, 0)])
def test_it_is_no_default_where_xla_may_shard_the_call(devices, calls, monkeypatch):
    made = []
    monkeypatch.setattr(jax, "device_count", lambda: devices)
    monkeypatch.setattr(attention, "_cudnn_on_a_gpu", lambda x, settings: made.append(x) or x.q)
    jax.eval_shape(lambda *x: flashlib.attention(*x), *qkv())
    assert len(made) == calls


@pytest.mark.skipif(ON_A_GPU, reason="watches the stand-in")
@pytest.mark.parametrize("wrap", [lambda fn: fn, jax.jit, jax.checkpoint, jax.vmap])
def test_it_is_no_default_for_gradients(wrap, monkeypatch):
    """This stand-in's results are NaN, so any that are used show."""
    monkeypatch.setattr(jax, "device_count", lambda: 1)
    monkeypatch.setattr(cudnn, "_call", lambda _, __, q, k, v: q * jnp.nan)
    assert np.isnan(np.asarray(wrap(lambda *x: flashlib.attention(*x))(*qkv()), float)).all()
    assert_as_the_loops(wrap, *qkv(), implementation=None)


def test_nan_in_the_keys_past_the_last_query_is_ignored():
    q, k, v = qkv(33, 300)
    k, v = (with_nan_past(x, 33) for x in (k, v))
    assert_as_the_loops(lambda fn: fn, q, k, v, **CAUSAL)


def test_a_traced_scale_is_served_when_it_is_asked_for():
    def learnt(fn):
        return lambda q, k, v, scale: fn(q, k, v, scale=scale)

    assert_as_the_loops(learnt, *qkv(), jnp.bfloat16(0.25))


@pytest.mark.parametrize(("precision", "scale"), [("highest", None), (None, 0.3)])
def test_it_is_no_default_where_it_would_be_too_coarse(precision, scale, monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: 1)
    monkeypatch.setattr(
        attention, "_cudnn_on_a_gpu", lambda *_, **__: pytest.fail("cuDNN was taken")
    )
    with jax.default_matmul_precision(precision):
        jax.eval_shape(lambda s, *x: flashlib.attention(*x, scale=s), scale, *qkv())


@pytest.mark.skipif(not ON_A_GPU, reason="needs a GPU")
@pytest.mark.parametrize(("implementation", "counts"), [(None, [1, 0]), ("cudnn", [1, 2])])
def test_how_often_it_runs_without_gradients_and_with(implementation, counts):
    def loss(*arrays):
        return flashlib.attention(*arrays, implementation=implementation).astype(jnp.float32).sum()

    steps = loss, jax.value_and_grad(loss, (0, 1, 2))
    programs = [jax.jit(step).lower(*qkv()).compile().as_text() for step in steps]
    assert [text.count('custom_call_target="__cudnn') for text in programs] == counts


@pytest.mark.skipif(not ON_A_GPU, reason="needs a GPU")
@pytest.mark.parametrize("name", EDGE_CASES)
def test_the_loops_on_a_gpu(name):
    with jax.default_matmul_precision("highest"):
        EDGE_CASES[name].check(None)
