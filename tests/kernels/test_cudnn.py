"""On a GPU: JAX_PLATFORMS=cuda,cpu pytest tests/kernels/test_cudnn.py

Anywhere else cuDNN has a stand-in, which tests only our side of the call, and JAX's checks of it.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import flashlib
from flashlib.kernels import attention, back_ends, cudnn
from flashlib.measure.jaxprs.lowering import as_if_on
from tests import reference
from tests.cases import EDGE_CASES, Case, cast, jit_with_gradients, with_nan_past
from tests.kernels import cudnn_stand_in

pytestmark = pytest.mark.usefixtures("strict_jax", "fresh_traces")
ON_A_GPU = jax.default_backend() == "gpu"
CAUSAL = {"is_causal": True}
needs_a_gpu = pytest.mark.skipif(not ON_A_GPU, reason="needs a GPU")
watches_the_stand_in = pytest.mark.skipif(ON_A_GPU, reason="watches the stand-in")


@pytest.fixture(autouse=True)
def one_gpu(monkeypatch):
    """With more, cuDNN is never the default."""
    monkeypatch.setattr(jax, "device_count", lambda: 1)
    if not ON_A_GPU:
        cudnn_stand_in.attach(monkeypatch)
    yield
    cudnn._refusal.cache_clear()
    back_ends.say_once.cache_clear()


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
        {"segment_ids": np.zeros((2, 130), int)},
        {"is_causal": True, "query_offset": np.array([0, 5])},
        {"local_window_size": 4},
        {"is_causal": True, "query_offset": 128},
        {"logit_softcap": 2},
    ],
)
def test_what_it_would_get_wrong_is_refused_and_by_default_goes_to_the_loops(options, monkeypatch):
    with pytest.raises(ValueError, match="cannot serve"):
        flashlib.attention(*qkv(), implementation="cudnn", **options)
    monkeypatch.setattr(attention, "_cudnn_on_a_gpu", lambda *_: pytest.fail("cuDNN was taken"))
    jax.eval_shape(functools.partial(flashlib.attention, **options), *qkv())


@watches_the_stand_in
@pytest.mark.parametrize(("devices", "calls"), [(1, 1), (2, 0)])
def test_it_is_no_default_where_xla_may_shard_the_call(devices, calls, monkeypatch):
    made = []
    monkeypatch.setattr(jax, "device_count", lambda: devices)
    monkeypatch.setattr(attention, "_cudnn_on_a_gpu", lambda x, settings: made.append(x) or x.q)
    jax.eval_shape(lambda *x: flashlib.attention(*x), *qkv())
    assert len(made) == calls


@watches_the_stand_in
@pytest.mark.parametrize(("dim", "options"), [(256, {}), (64, {"key_value_seq_lengths": [9, 70]})])
def test_it_is_the_default_for_wide_heads_and_with_lengths(dim, options, monkeypatch):
    monkeypatch.setattr(cudnn, "_call", lambda _, __, q, k, v: q * jnp.nan)
    assert np.isnan(np.asarray(flashlib.attention(*qkv(dim=dim), **options), float)).all()


@watches_the_stand_in
@pytest.mark.parametrize("wrap", [lambda fn: fn, jax.jit, jax.checkpoint, jax.vmap])
def test_it_is_no_default_for_gradients(wrap, monkeypatch):
    """This stand-in's results are NaN, so any that are used show."""
    monkeypatch.setattr(cudnn, "_call", lambda _, __, q, k, v: q * jnp.nan)
    assert np.isnan(np.asarray(wrap(lambda *x: flashlib.attention(*x))(*qkv()), float)).all()
    assert_as_the_loops(wrap, *qkv(), implementation=None)


@pytest.mark.parametrize("lengths", [None, [20, 33]])
def test_nan_in_the_keys_past_the_last_query_is_ignored(lengths):
    q, k, v = qkv(33, 300)
    k, v = (with_nan_past(x, lengths or 33) for x in (k, v))
    assert_as_the_loops(lambda fn: fn, q, k, v, query_seq_lengths=lengths, **CAUSAL)


@pytest.mark.parametrize(
    "options", [{}, CAUSAL, {"local_window_size": (15, 0)}], ids=["full", "causal", "window"]
)
@pytest.mark.parametrize(
    ("queries", "keys"),
    [(None, [0, 70]), ([0, 70], None), ([130, 1], [1, 200]), ([40, 130], [200, 64])],
)
def test_padding_may_hold_nan_and_a_query_may_see_no_key(queries, keys, options):
    if ON_A_GPU:  # fresh memory holds zeros, which would hide a row that cuDNN leaves unwritten
        jax.block_until_ready([jnp.full(2**18, jnp.nan, "bfloat16") for _ in range(64)])
    q, k, v = qkv(130, 200)
    q, k, v = with_nan_past(q, queries), with_nan_past(k, keys), with_nan_past(v, keys)
    lengths = {"query_seq_lengths": queries, "key_value_seq_lengths": keys}
    assert_as_the_loops(lambda fn: fn, q, k, v, **lengths, **options)


@pytest.mark.parametrize("implementation", ["cudnn", None])
@pytest.mark.parametrize("lengths", [[70], [[70], [0]]], ids=["shared", "mapped"])
def test_lengths_under_vmap_and_shard_map(lengths, implementation):
    mesh, spec = jax.sharding.Mesh(jax.devices()[:1], "x"), jax.sharding.PartitionSpec("x")
    lengths = np.array(lengths, np.int32)

    def wrap(fn):
        def one(q, k, v, n):
            return fn(q[None], k[None], v[None], key_value_seq_lengths=n)[0]

        def mapped(*x):
            return jax.vmap(one, (0, 0, 0, 0 if lengths.ndim == 2 else None))(*x, lengths)

        return jax.shard_map(mapped, mesh=mesh, in_specs=spec, out_specs=spec)

    assert_as_the_loops(wrap, *qkv(), implementation=implementation)


@pytest.mark.parametrize("name", ["query_seq_lengths", "key_value_seq_lengths"])
def test_lengths_with_64_bit_integers(name):
    with jax.enable_x64():
        assert_as_the_loops(lambda fn: fn, *qkv(), **{name: np.array([9, 70])}, **CAUSAL)
        assert_as_the_loops(lambda fn: fn, *qkv(), **{name: np.array([9, 70])})


def test_heads_of_256_are_served_from_hopper_on(monkeypatch):
    if cudnn.capability(jax.local_devices()[0]) >= cudnn.HOPPER:
        assert_as_the_loops(lambda fn: fn, *qkv(dim=256), **CAUSAL)
    for capability, dim, words in [
        (9, 264, "up to 256"),
        (8.9, 136, "up to 128"),
        (7.5, 64, "8 or"),
    ]:
        monkeypatch.setattr(cudnn, "capability", lambda _, found=capability: found)
        with pytest.raises(ValueError, match=words):
            flashlib.attention(*qkv(dim=dim), implementation="cudnn")


@watches_the_stand_in
@pytest.mark.parametrize("fault", [cudnn_stand_in.find_no_plan, cudnn_stand_in.be_missing])
def test_the_default_works_where_cudnn_does_not(fault, monkeypatch, caplog):
    words = fault(monkeypatch)
    mesh, spec = jax.sharding.Mesh(jax.devices()[:1], "x"), jax.sharding.PartitionSpec("x")
    sharded = jax.shard_map(flashlib.attention, mesh=mesh, in_specs=spec, out_specs=spec)
    wanted = flashlib.attention(*qkv(), implementation="xla")
    for attend in (jax.jit(sharded), jax.jit(flashlib.attention), flashlib.attention):
        np.testing.assert_array_equal(attend(*qkv()), wanted)
    (warning,) = [record.message for record in caplog.records if record.name == "flashlib"]
    assert words in warning and "slower loops" in warning
    with pytest.raises(ValueError, match=f"{words}.*pass 'xla' or None"):
        flashlib.attention(*qkv(), implementation="cudnn")


def test_it_is_tried_once_for_each_shape_and_never_for_a_tpu():
    def tries(*shape):
        jax.eval_shape(lambda *x: flashlib.attention(*x), *qkv(*shape))
        return cudnn._refusal.cache_info().misses

    with as_if_on("v5e"):
        assert tries(64, 64) == 0
    assert [tries(64, 64), tries(64, 64), tries(64, 128)] == [1, 1, 2]


def test_a_traced_scale_is_served_when_it_is_asked_for():
    def learnt(fn):
        return lambda q, k, v, scale: fn(q, k, v, scale=scale)

    assert_as_the_loops(learnt, *qkv(), jnp.bfloat16(0.25))


@pytest.mark.parametrize(("precision", "scale"), [("highest", None), (None, 0.3)])
def test_it_is_no_default_where_it_would_be_too_coarse(precision, scale, monkeypatch):
    monkeypatch.setattr(
        attention, "_cudnn_on_a_gpu", lambda *_, **__: pytest.fail("cuDNN was taken")
    )
    with jax.default_matmul_precision(precision):
        jax.eval_shape(lambda s, *x: flashlib.attention(*x, scale=s), scale, *qkv())


@needs_a_gpu
@pytest.mark.parametrize("lengths", [None, [130, 70]])
@pytest.mark.parametrize(("implementation", "counts"), [(None, [1, 0]), ("cudnn", [1, 2])])
def test_how_often_it_runs_without_gradients_and_with(implementation, counts, lengths):
    def loss(*x):
        out = flashlib.attention(*x, key_value_seq_lengths=lengths, implementation=implementation)
        return out.astype(jnp.float32).sum()

    steps = loss, jax.value_and_grad(loss, (0, 1, 2))
    programs = [jax.jit(step).lower(*qkv()).compile().as_text() for step in steps]
    assert [text.count('custom_call_target="__cudnn') for text in programs] == counts


@needs_a_gpu
@pytest.mark.parametrize("name", EDGE_CASES)
def test_the_loops_on_a_gpu(name):
    with jax.default_matmul_precision("highest"):
        EDGE_CASES[name].check(None)
