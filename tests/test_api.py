import re
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import flashlib
from tests import reference
from tests.cases import EDGE_CASES, Case, cast, jit_with_gradients, leniently, with_gradients

pytestmark = pytest.mark.usefixtures("strict_jax")
both = pytest.mark.parametrize("implementation", ["xla", "pallas"])

jax_nn = leniently()(jax.nn.dot_product_attention)


def zeros(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


def heads_first(q, k, v, **options):
    """`flashlib.attention` in the reference's layout."""
    return flashlib.attention(*(x.swapaxes(-3, -2) for x in (q, k, v)), **options).swapaxes(-3, -2)


def assert_close(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for ours, theirs in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=3e-5, strict=True)


def assert_both_as_jax(run):
    expected = run(jax_nn)
    for implementation in ("xla", "pallas"):
        assert_close(run(partial(flashlib.attention, implementation=implementation)), expected)


@pytest.mark.parametrize("name", EDGE_CASES)
def test_inputs_that_break_other_kernels(name):
    EDGE_CASES[name].check("xla", "pallas")


@both
@pytest.mark.parametrize(
    ("queries", "keys", "options", "counts"),
    [
        (2, 5, {"is_causal": True, "query_offset": 3}, [4, 5]),
        (5, 5, {"local_window_size": (2, 0)}, [1, 2, 3, 3, 3]),
        (3, 3, {"is_causal": True, "query_offset": -1}, [0, 1, 2]),
        (2, 3, {"local_window_size": 2**40, "query_offset": np.int64(7)}, [3, 3]),
    ],
)
def test_how_many_keys_each_query_sees(queries, keys, options, counts, implementation):
    q, k = zeros(queries, 1, 8), zeros(keys, 1, 8)
    attend = partial(flashlib.attention, return_residual=True, implementation=implementation)
    _, lse = jax.jit(partial(attend, **options))(q, k, k)
    np.testing.assert_allclose(np.exp(lse)[:, 0], counts, rtol=1e-6)


@both
def test_large_bf16_logits_are_as_accurate_as_f32_scores(implementation):
    """Plain bf16 attention is far off here, so the usual tolerance would let anything pass."""
    q, k, v, d_out = reference.make_inputs(64, 200, dtype="bfloat16", lead=(1,))
    q, k = reference.as_float64(q, k)
    q[..., :2], k[..., :2] = 44 + q[..., :2], 64 + 4 * k[..., 2:3] * [1, -1]
    q, k = cast((q, k), "bfloat16")

    @jax.jit
    def step(q, k, v, d_out):
        out, pullback = jax.vjp(partial(heads_first, implementation=implementation), q, k, v)
        return out, *pullback(d_out)

    out, _, dk, dv = step(q, k, v, d_out)
    expected = reference.attention(q, k, v), *reference.gradients(q, k, v, d_out)[1:]
    for got, want in zip(reference.as_float64(out, dk, dv), expected, strict=True):
        assert np.abs(got - want).max() < 0.012 * np.abs(want).max()


@both
def test_a_bias_can_serve_as_a_mask(implementation):
    (*qkv, _), _ = Case(20, 200).arrays()
    seen, attend = np.arange(200) >= 150, partial(flashlib.attention, implementation=implementation)
    step = jax.jit(lambda bias, *qkv: with_gradients(partial(attend, bias=bias), *qkv))
    expected = jit_with_gradients(partial(jax_nn, mask=seen), *qkv)
    for hidden in (-np.inf, np.finfo("float32").min, -1e9):
        assert_close(step(np.where(seen, 0, hidden), *qkv), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"is_causal": 1, "scale": np.float32(0.2)},
        {"bias": 3, "mask": True, "local_window_size": 5},
        {"bias": np.arange(40).reshape(1, 40) % 3, "mask": np.tri(40, dtype=bool)[None]},
        {
            "query_seq_lengths": [40, 3],
            "key_value_seq_lengths": [37, 40],
            "local_window_size": [4, 1],
        },
    ],
)
def test_it_takes_what_jax_takes(options):
    (q, k, v, _), _ = Case(40, 40, batch=2, heads=2, group=3).arrays()
    functions = flashlib.attention, jax_nn
    assert_close(*(jit_with_gradients(partial(fn, **options), q, k, v) for fn in functions))


def test_a_traced_scale_and_window_and_no_batch_axis():
    (q, k, v, _), _ = Case(40, 40).arrays()

    def run(fn, window):
        def attend(scale, q):
            return fn(q, k, v, scale=scale, local_window_size=window)

        return with_gradients(attend, jnp.float32(0.3), q[0])

    functions = flashlib.attention, jax_nn
    assert_close(*(jax.jit(partial(run, fn))((3, 2)) for fn in functions))


def test_nan_in_padded_queries_stays_out_of_a_learnt_scale():
    (q, k, v, _), _ = Case(9, 9).arrays()

    @jax.jit
    @jax.grad
    def gradient(scale, q):
        return flashlib.attention(q, k, v, scale=scale, query_seq_lengths=[6]).sum()

    assert gradient(0.5, q.at[:, 6:].set(np.nan)) == gradient(0.5, q) != 0


@pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 3, 3), (2, 0, 3), (2, 3, 0)])
def test_an_empty_axis(batch, queries, keys):
    q, k = jnp.ones((batch, queries, 2, 8)), jnp.ones((batch, keys, 2, 8))
    out, lse = flashlib.attention(q, k, k, return_residual=True)
    assert_close((out, lse), (0 * q, jnp.full(q.shape[:3], -jnp.inf, "float32")))


def test_grad_of_checkpoint_of_vmap_with_some_arguments_shared():
    (q, k, v, bias), _ = Case(40, 150, batch=6, bias_shape=(2, 1, 40, 150)).arrays()
    q, k, v = q.reshape(3, 2, 40, 1, 32), k[:2], v.reshape(3, 2, 150, 1, 32)
    lengths = jnp.array([[150, 1], [7, 130], [129, 128]])

    def mapped(fn, *arrays):
        def one(q, k, v, bias, n):
            return fn(q, k, v, bias, key_value_seq_lengths=n)

        return jax.checkpoint(jax.vmap(one, (0, None, 0, None, 0)))(*arrays, lengths)

    assert_both_as_jax(lambda fn: jit_with_gradients(partial(mapped, fn), q, k, v, bias))


def test_vmap_of_vmap_of_grad_over_the_mask_alone():
    (q, k, v, _), _ = Case(9, 9).arrays()
    masks = (np.random.default_rng(0).random((2, 3, 9, 9)) < 0.5) | np.eye(9, dtype=bool)

    def run(fn):
        mapped = jax.vmap(jax.vmap(lambda m: with_gradients(partial(fn, mask=m), q, k, v)))
        return jax.jit(mapped)(masks)

    assert_both_as_jax(run)


@both
def test_a_scan_over_offsets_is_causal_attention(implementation):
    (q, k, v, _), _ = Case(150, 150).arrays()

    def in_chunks(q, k, v):
        def step(offset, chunk):
            options = {"is_causal": True, "query_offset": offset, "implementation": implementation}
            return offset + 50, flashlib.attention(chunk, k, v, **options)

        return jax.lax.scan(step, 0, q.reshape(3, 1, 50, 1, 32))[1].reshape(q.shape)

    whole = partial(jax_nn, is_causal=True)
    assert_close(*(jit_with_gradients(fn, q, k, v) for fn in (in_chunks, whole)))


@pytest.mark.parametrize(
    ("implementation", "check_vma"), [("xla", False), ("pallas", True), ("pallas", False)]
)
def test_shard_map_over_heads_that_share_their_keys(implementation, check_vma):
    """Under check_vma the interpreter cannot run, so "pallas" then tests the loops."""
    (q, k, v, bias), _ = Case(40, 40, group=4, bias_shape=(40, 40)).arrays()
    options = {"is_causal": True, "key_value_seq_lengths": np.array([33], np.int32)}
    sharded = jax.shard_map(
        partial(flashlib.attention, implementation=implementation, **options),
        mesh=jax.sharding.Mesh(jax.devices()[:2], "x"),
        in_specs=(P(None, None, "x"), P(), P(), P()),
        out_specs=P(None, None, "x"),
        check_vma=check_vma,
    )
    functions = sharded, partial(jax_nn, **options)
    assert_close(*(jit_with_gradients(fn, q, k, v, bias) for fn in functions))


@pytest.mark.parametrize(
    ("of_queries", "of_keys"),
    [(P("x"), P("x")), (P(None, None, "x"),) * 2, (P(None, None, "x"), P()), (P(None, "x"),) * 2],
)
def test_arrays_that_are_sharded_over_explicit_axes(of_queries, of_keys):
    (q, k, v, bias), _ = Case(40, 40, batch=2, heads=2, group=2, bias_shape=(4, 1, 40)).arrays()
    options = {"is_causal": True, "key_value_seq_lengths": np.array([33, 2], np.int32)}

    def gradients(fn, *arrays):
        return jax.grad(lambda *x: (fn(*x, **options) ** 2).sum() / 10, (0, 1, 2, 3))(*arrays)

    expected = jax.jit(partial(gradients, jax_nn))(q, k, v, bias)
    with jax.set_mesh(jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Explicit,))):
        shards = jax.device_put((q, k, v, bias), (of_queries, of_keys, of_keys, P()))
        actual = jax.jit(partial(gradients, flashlib.attention))(*shards)
    assert_close(actual, expected)


@both
@pytest.mark.parametrize("precision", ["highest", "bfloat16", "F32_F32_F32"])
def test_any_default_precision(precision, implementation):
    case = Case(20, 20, dtype="bfloat16" if precision == "highest" else "float32")
    step, arguments = case.program(implementation)
    with jax.default_matmul_precision(precision):
        results = jax.jit(step)(*arguments)
    case.assert_right({implementation: results})


def test_64_bit_mode():
    options = {"is_causal": True, "segment_ids": np.arange(140)[None] // 50, "query_offset": 1}
    with jax.enable_x64():
        Case(140, 140, options=options).check("xla", "pallas")


def test_float64_keeps_its_precision():
    with jax.enable_x64():
        q, k, v, _ = reference.make_inputs(30, 600, dtype="float64", lead=(1,))
        out = jax.jit(heads_first)(q, k, v)
        np.testing.assert_allclose(out, reference.attention(q, k, v), atol=1e-13)


def test_the_loops_hold_no_square_of_scores():
    x = jax.ShapeDtypeStruct((1, 8192, 8, 64), "float32")
    program = jax.jit(partial(with_gradients, partial(flashlib.attention, is_causal=True)))
    assert program.lower(x, x, x).compile().memory_analysis().temp_size_in_bytes < 8 * 8192**2 / 2


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"query": [1.0]}, TypeError, "query is a list"),
        ({"query": zeros(4, 16)}, ValueError, r"query has shape \(4, 16\)"),
        ({"key": zeros(4, 8, 16)}, ValueError, "key has batch size 1 but query has 2"),
        ({"key": zeros(3, 4, 8, 16)}, ValueError, "key has batch size 3 but query has 2"),
        ({"key": zeros(2, 4, 8, 32)}, ValueError, "key has head size 32 but query has 16"),
        ({"value": zeros(2, 5, 8, 16)}, ValueError, "value has length 5 but key has 4"),
        ({"value": zeros(2, 4, 4, 16)}, ValueError, "value has head count 4 but key has 8"),
        (dict.fromkeys(["key", "value"], zeros(2, 4, 6, 16)), ValueError, "pass 1, 2, 4 or 8"),
        ({"query": zeros(2, 4, 0, 16)}, ValueError, "query .* at least one"),
        ({"query": zeros(2, 4, 8, 16, dtype="int32")}, TypeError, "query has dtype int32"),
        ({"value": zeros(2, 4, 8, 16, dtype=jnp.bfloat16)}, TypeError, "but query has float32"),
        ({"implementation": "triton"}, ValueError, "implementation is 'triton'"),
        ({"is_causal": "yes"}, TypeError, "is_causal is 'yes'"),
        ({"scale": "1"}, TypeError, "scale is '1'"),
        (
            {"scale": np.ones((8, 1, 1))},
            TypeError,
            r"scale has shape \(8, 1, 1\); .* multiply query",
        ),
        ({"scale": np.nan}, ValueError, "scale is nan"),
        ({"mask": zeros(4, 4)}, TypeError, "mask has dtype float32; pass booleans"),
        ({"mask": zeros(3, 4, dtype=bool)}, ValueError, r"mask .* \(2, 8, 4, 4\)"),
        ({"bias": zeros(1, 2, 8, 4, 4)}, ValueError, "bias has shape"),
        ({"bias": zeros(4, 4, dtype=bool)}, TypeError, "bias has dtype bool.* mask="),
        ({"segment_ids": np.tile([1, 2**32 + 1], (2, 2))}, ValueError, "ids holds 4294967297"),
        ({"query_seq_lengths": np.array([1, 2**32])}, ValueError, "lengths holds 4294967296"),
        ({"key_value_seq_lengths": np.array([2**31, 1])}, ValueError, "lengths holds 2147483648"),
        ({"query_offset": np.array([0, -(2**32)])}, ValueError, "offset holds -4294967296"),
        ({"query_offset": np.int64(2**32 + 1)}, ValueError, "query_offset is 4294967297"),
        ({"bias": "none"}, TypeError, "bias is 'none'"),
        ({"query_seq_lengths": [1, 2, 3]}, ValueError, r"query_seq_lengths .* pass \(2,\)"),
        ({"key_value_seq_lengths": zeros(2)}, TypeError, "key_value_seq_lengths .* integers"),
        ({"local_window_size": -1}, ValueError, "local_window_size is -1"),
        ({"local_window_size": (3, -1)}, ValueError, "0 or more"),
        ({"local_window_size": (1, 2, 3)}, ValueError, "or a pair"),
        ({"local_window_size": 1.5}, TypeError, "local_window_size .* integers"),
        ({"segment_ids": zeros(2, 5, dtype=int)}, ValueError, r"segment_ids .* pass \(2, 4\)"),
        ({"segment_ids": (zeros(2, 4, dtype=int),)}, ValueError, "segment_ids .* a pair"),
        ({"segment_ids": zeros(2, 4)}, TypeError, "segment_ids .* integers"),
        ({"query_offset": 0.5}, TypeError, "query_offset .* integers"),
        ({"query_offset": [1, 2, 3]}, ValueError, "query_offset has shape"),
        ({"logit_softcap": 0}, ValueError, "logit_softcap is 0.0; pass a positive"),
        ({"logit_softcap": np.inf}, ValueError, "logit_softcap is inf"),
        ({"implementation": "cudnn"}, ValueError, "cannot serve a dtype"),
    ],
)
def test_bad_input_is_named(change, error, message):
    with pytest.raises(error, match=message):
        flashlib.attention(**dict.fromkeys(["query", "key", "value"], zeros(2, 4, 8, 16)) | change)


@pytest.mark.parametrize("name", ["is_causal", "logit_softcap"])
def test_what_must_be_static_says_so(name):
    x = zeros(4, 1, 16)
    with pytest.raises(TypeError, match=f"(?s){name} is .* make it static"):
        jax.jit(flashlib.attention)(x, x, x, **{name: 1})


@pytest.mark.parametrize("name", ["scale", "is_causal", "logit_softcap"])
def test_one_for_each_head_is_not_told_that_static_would_do(name):
    x = zeros(4, 2, 16)
    with pytest.raises(TypeError, match=rf"{name} has shape \(2, 1, 1\)") as refusal:
        jax.jit(flashlib.attention)(x, x, x, **{name: zeros(2, 1, 1)})
    assert "static" not in str(refusal.value)


def test_the_advice_for_a_scale_for_each_head_is_true():
    (q, k, v, _), _ = Case(9, 9, heads=2).arrays()
    scales = jnp.array([0.1, 0.4])
    ours = flashlib.attention(q * scales.reshape(1, 1, 2, 1), k, v, scale=1)
    assert_close(ours, jax.jit(jax_nn)(q, k, v, scale=scales.reshape(2, 1, 1)))


@pytest.mark.parametrize("implementation", ["pallas", "cudnn"])
def test_float64_is_refused_by_the_back_ends_that_lack_it(implementation):
    x = zeros(4, 1, 16, dtype="float64")
    with jax.enable_x64(), pytest.raises((TypeError, ValueError), match=r"dtype .* pass .*'xla'"):
        flashlib.attention(x, x, x, implementation=implementation)


def test_the_docs_example_of_one_new_query():
    docs = (Path(__file__).parents[1] / "docs" / "attention.md").read_text(encoding="utf-8")
    example = re.search(r"## Decoding.*?```python\n(.*?)```", docs, re.DOTALL)[1]
    (q, k, v, _), _ = Case(8, 8).arrays()
    names = {"flashlib": flashlib, "q": q[:, 5:6], "k_cache": k, "v_cache": v}
    exec(example, names)
    assert_close(names["out"], jax.jit(partial(jax_nn, is_causal=True))(q, k, v)[:, 5:6])


@pytest.mark.parametrize("options", [{"is_causal": True}, {"local_window_size": (3, 0)}])
def test_one_query_against_a_cache_must_say_where_it_is(options):
    (q, k, v, _), _ = Case(1, 8).arrays()
    with pytest.raises(ValueError, match=f"8 keys, and {min(options)} .* pass query_offset"):
        flashlib.attention(q, k, v, **options)
    assert_close(flashlib.attention(q, k, v, **options, query_offset=0), v[:, :1])
    assert_close(flashlib.attention(q, k[:, :1], v[:, :1], **options), v[:, :1])


def keys_seen(**options):
    x, attend = zeros(4, 1, 8), partial(flashlib.attention, return_residual=True, **options)
    return np.exp(jax.jit(attend)(x, x, x)[1])[:, 0].round()


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({"segment_ids": np.array([1, 1, 1, 2**32 + 1])}, [3, 3, 3, 1]),
        ({"key_value_seq_lengths": np.array([2**32 + 1])}, [4, 4, 4, 4]),
        ({"query_seq_lengths": np.array([2**32 + 1])}, [4, 4, 4, 4]),
        ({"query_offset": np.array([-(2**32)]), "is_causal": True}, [0, 0, 0, 0]),
        ({"local_window_size": np.array([2**32, 0])}, [1, 2, 3, 4]),
    ],
    ids=lambda x: min(x) if isinstance(x, dict) else "",
)
def test_64_bit_integers_do_not_wrap_round(options, counts):
    with jax.enable_x64():  # without it they are refused
        assert keys_seen(**options).tolist() == counts


def test_unsigned_lengths_do_not_wrap_round():
    assert keys_seen(key_value_seq_lengths=jnp.uint32([2**31 + 1])).tolist() == [4, 4, 4, 4]


def test_the_furthest_offset_is_within_a_wider_window():
    assert keys_seen(query_offset=2**29, local_window_size=(2**40, 0)).tolist() == [4, 4, 4, 4]
