import functools
import importlib
import inspect
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx

import flashlib
from flashlib.nn import Attention, attention_fn
from flashlib.rotary import rotate
from tests import reference


def normal(*shape):
    return jax.device_put(np.random.default_rng(0).standard_normal(shape).astype("float32"))


def assert_close(ours, theirs):
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert a.dtype == b.dtype
        np.testing.assert_allclose(a, b, atol=1e-4, rtol=1e-4)


def output_and_gradients(x, call, **options):
    layer = nnx.MultiHeadAttention(4, 16, decode=False, rngs=nnx.Rngs(0), **options)

    @jax.jit
    def step(layer, x):
        out, pullback = jax.vjp(lambda layer, x: layer(x, **call), layer, x)
        return out, pullback(jnp.cos(out))

    return step(layer, x)


@pytest.mark.parametrize(
    ("batch", "mask", "implementation"),
    [
        ((2,), None, None),
        ((), "causal", None),
        ((2,), "causal and padding", "pallas"),
        ((2, 3), "causal and padding", None),
        ((2,), "shared", None),
    ],
)
def test_flaxs_layer_gives_the_same_output_and_gradients(batch, mask, implementation):
    x = normal(*batch, 20, 16)
    causal, is_real = nnx.make_causal_mask(x[..., 0]), (x[..., 0] > -0.5).at[..., 0].set(True)
    padding = nnx.make_attention_mask(jnp.ones_like(is_real), is_real)
    masks = {"causal": causal, "causal and padding": nnx.combine_masks(causal, padding)}
    call = {"mask": padding[:1] if mask == "shared" else masks.get(mask)}
    ours = flashlib.nn.attention_with(implementation=implementation)
    assert_close(output_and_gradients(x, call, attention_fn=ours), output_and_gradients(x, call))


def test_with_shared_key_heads_and_a_mask_by_name():
    x, options = normal(2, 20, 16), {"num_kv_heads": 2, "precision": "highest"}
    causal = flashlib.nn.attention_with(local_window_size=(20, 0))
    theirs = output_and_gradients(x, {"mask": nnx.make_causal_mask(x[..., 0])}, **options)
    assert_close(output_and_gradients(x, {}, attention_fn=causal, **options), theirs)
    assert_close(
        output_and_gradients(x, {"is_causal": True}, attention_fn=attention_fn, **options), theirs
    )


@pytest.mark.parametrize(("bound", "called"), [(True, False), (False, True), (True, True)])
def test_an_nnx_layer_is_causal_if_either_the_binding_or_the_call_says_so(bound, called):
    x = normal(2, 20, 16)
    ours = flashlib.nn.attention_with(is_causal=bound)
    theirs = output_and_gradients(x, {"mask": nnx.make_causal_mask(x[..., 0])})
    assert_close(output_and_gradients(x, {"is_causal": called}, attention_fn=ours), theirs)


def test_a_linen_layer_keeps_what_is_bound_and_its_own_mask():
    x, bias = normal(2, 20, 16), normal(4, 20, 20)
    padding = jnp.broadcast_to(jnp.arange(20) < 15, (2, 1, 20, 20))

    def output(fn, mask):
        layer = linen.MultiHeadDotProductAttention(4, attention_fn=fn, force_fp32_for_softmax=True)
        return jax.jit(layer.init_with_output)(jax.random.key(0), x, mask=mask)

    ours = flashlib.nn.attention_with(is_causal=True, bias=bias)
    theirs = functools.partial(linen.dot_product_attention, bias=bias)
    assert_close(output(ours, padding), output(theirs, jnp.tril(padding)))


@pytest.mark.parametrize("name", ["causal", "mask", "return_residual", "precision", "query"])
def test_what_cannot_be_bound_is_refused_at_once(name):
    with pytest.raises(TypeError, match=f"{name} is not an option here; .*is_causal"):
        flashlib.nn.attention_with(**{name: True})


@pytest.mark.skipif(
    "input_positions" not in inspect.signature(nnx.MultiHeadAttention.__call__).parameters,
    reason="this Flax passes no positions",
)
def test_positions_are_refused_and_the_cure_works():
    x, positions = normal(2, 5, 16), jnp.array([[0, 1, 2, 3, 4], [0, 2, 4, 6, 8]])
    with pytest.raises(ValueError, match=r"input_positions.*flashlib\.rotary\.rotate"):
        output_and_gradients(x, {"input_positions": positions}, attention_fn=attention_fn)

    def with_rope(query, key, value, *, input_positions, **rest):
        query, key = rotate(query, input_positions), rotate(key, input_positions)
        return attention_fn(query, key, value, **rest)

    ours = output_and_gradients(x[:1], {"input_positions": positions[:1]}, attention_fn=with_rope)
    theirs = functools.partial(nnx.dot_product_attention_with_rope, rope=nnx.RoPE())
    assert_close(ours[0], output_and_gradients(x[:1], {}, attention_fn=theirs)[0])


def test_linens_own_einsums_are_refused_and_not_ignored():
    names = ("qk_attn_weights_einsum_cls", "attn_weights_value_einsum_cls")
    einsums = dict.fromkeys(names, lambda: jnp.einsum)
    layer = linen.MultiHeadDotProductAttention(4, attention_fn=attention_fn, **einsums)
    with pytest.raises(ValueError, match="drop qk_attn_weights_einsum_cls"):
        jax.eval_shape(layer.init, jax.random.key(0), normal(2, 5, 16))


def test_a_keyword_that_flax_may_add_gets_our_own_error():
    q = normal(1, 5, 2, 8)
    with pytest.raises(TypeError, match="novelty is not an option here"):
        attention_fn(q, q, q, novelty=1)


def test_flaxs_decoding_and_its_older_modules():
    x = normal(2, 5, 16)

    def decoded(**options):
        layer = nnx.MultiHeadAttention(4, 16, decode=True, rngs=nnx.Rngs(0), **options)
        layer.init_cache(x.shape)
        step = nnx.jit(lambda layer, token: layer(token))
        return [step(layer, token) for token in np.split(np.asarray(x), 5, axis=1)]

    def older(**options):
        layer = linen.MultiHeadDotProductAttention(4, **options)
        mask = linen.make_causal_mask(x[..., 0])
        return jax.jit(layer.init_with_output)(jax.random.key(0), x, mask=mask)

    assert_close(decoded(attention_fn=attention_fn), decoded())
    assert_close(older(attention_fn=attention_fn), older())
    doubled = flashlib.nn.attention_with(score_mod=lambda s, *_: 2 * s, query_offset=0)
    assert_close(
        decoded(attention_fn=doubled), decoded(attention_fn=flashlib.nn.attention_with(scale=1))
    )


@pytest.mark.parametrize(
    "options",
    [
        {"local_window_size": (3, 0)},
        {"is_causal": True, "query_offset": None},
        {"mask_mod": lambda b, h, i, j: j <= i},
        {"score_mod": lambda s, b, h, i, j: s + j - i},
    ],
)
def test_a_band_or_a_formula_is_refused_where_flax_does_not_say_where_the_query_is(options):
    banded = flashlib.nn.attention_with(**options)
    layer = nnx.MultiHeadAttention(4, 16, decode=True, attention_fn=banded, rngs=nnx.Rngs(0))
    layer.init_cache((2, 5, 16))
    with pytest.raises(ValueError, match="put any window in the mask"):
        layer(normal(2, 1, 16))


@pytest.mark.usefixtures("strict_jax")
@pytest.mark.parametrize(("batch", "queries"), [(2, 5), (0, 5), (2, 0)])
def test_a_boolean_mask_under_strict_settings_and_empty_axes(batch, queries):
    q, k = normal(batch, 3, queries, 2, 8), normal(batch, 3, 5, 2, 8)
    out = attention_fn(q, k, k, mask=jnp.arange(5).reshape(1, 1, 5) == 4)
    assert_close(out, jnp.broadcast_to(k[:, :, 4:], q.shape))


def test_what_needs_the_weights_is_refused():
    layer = nnx.MultiHeadAttention(4, 16, decode=False, attention_fn=attention_fn, rngs=nnx.Rngs(0))
    with pytest.raises(ValueError, match="drop sow_weights"):
        layer(normal(5, 16), sow_weights=True)


@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize("api", ["nnx", "linen"])
def test_a_layers_dropout(api, is_shared):
    weights = []

    @functools.wraps(attention_fn)
    def spy(query, key, value, **from_flax):
        """With equal scores and one-hot values, the output is the weights."""
        one_hot = jnp.broadcast_to(jnp.eye(32)[:, None], value.shape)
        out = flashlib.nn.attention_with(scale=0)(query, key, one_hot, **from_flax)
        weights.append(np.asarray(out).swapaxes(1, 2).reshape(4, 32, 32) * 32)
        return out

    x = normal(2, 32, 64)
    options = {"dropout_rate": 0.25, "broadcast_dropout": is_shared, "attention_fn": spy}
    layer = nnx.MultiHeadAttention(2, 64, decode=False, rngs=nnx.Rngs(0), **options)
    older = linen.MultiHeadDotProductAttention(2, **options)
    for seed, deterministic in enumerate([False, False, True]):
        if api == "nnx":
            layer(x, deterministic=deterministic)
        else:
            older.init(jax.random.key(seed), x, deterministic=deterministic)
    first, second, undropped = weights
    np.testing.assert_allclose(undropped, 1, rtol=1e-5)
    np.testing.assert_allclose(first[first != 0], 1 / 0.75, rtol=1e-5)
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.05)
    assert [np.array_equal(first[0], other) for other in first[1:]] == [is_shared] * 3
    assert not np.array_equal(first, second)


def test_dropout_comes_from_the_layer_alone():
    q = normal(1, 5, 2, 8)
    with pytest.raises(TypeError, match="give the Flax layer its dropout_rate"):
        flashlib.nn.attention_with(dropout_rate=0.1)
    with pytest.raises(ValueError, match="no dropout_rng; pass a key"):
        attention_fn(q, q, q, dropout_rate=0.1)


def test_formulas_and_sinks_in_flaxs_layer():
    x, at = normal(2, 20, 16), np.arange(20)
    prefixes, slopes, sinks = jnp.array([3, 11]), jnp.array([0.1, 0.2, 0.3, 0.4]), normal(4)
    ours = flashlib.nn.attention_with(
        score_mod=lambda s, b, h, i, j: s - slopes[h] * abs(i - j),
        mask_mod=lambda b, h, i, j: (j <= i) | (j < prefixes[b]),
        sinks=sinks,
    )

    def theirs(query, key, value, **_):
        """A sink is one more key and value, both zero, whose bias is its logit."""
        seen = (at <= at[:, None]) | (at < prefixes[:, None, None, None])
        bias = jnp.where(seen, -slopes[:, None, None] * abs(at - at[:, None]), -jnp.inf)
        bias = jnp.concatenate([bias, jnp.broadcast_to(sinks[:, None, None], (2, 4, 20, 1))], 3)
        key, value = (jnp.pad(x, ((0, 0), (0, 1), (0, 0), (0, 0))) for x in (key, value))
        return jax.nn.dot_product_attention(query, key, value, bias)

    assert_close(*(output_and_gradients(x, {}, attention_fn=fn) for fn in (ours, theirs)))


@pytest.mark.parametrize(("heads", "head_dim"), [(2, None), (3, 8)])
def test_our_layer_is_attention_between_two_dense_layers(heads, head_dim):
    layer = Attention(16, heads, head_dim=head_dim, dtype=jnp.float32, rngs=nnx.Rngs(0))
    x = normal(3, 20, 16)
    qkv = np.asarray(x, float) @ np.asarray(layer.qkv.kernel[...])
    q, k, v = qkv.reshape(3, 20, 3, heads, 8).transpose(2, 0, 3, 1, 4)
    joined = reference.attention(q, k, v, is_causal=True).swapaxes(1, 2).reshape(3, 20, -1)
    expected = joined @ np.asarray(layer.out.kernel[...])
    np.testing.assert_allclose(layer(x, is_causal=True), expected, atol=1e-5)


def test_a_layer_of_gpt_oss_whose_heads_do_not_divide_its_width():
    def build_and_call():
        layer = Attention(2880, 64, key_heads=8, head_dim=64, rotary=True, rngs=nnx.Rngs(0))
        return layer.qkv.kernel[...], layer.out.kernel[...], layer(jnp.ones((1, 8, 2880)))

    shapes = [x.shape for x in jax.eval_shape(build_and_call)]
    assert shapes == [(2880, 5120), (4096, 2880), (1, 8, 2880)]


@pytest.mark.parametrize("head_dim", [0, -8, 8.0])
def test_a_bad_head_size_is_refused(head_dim):
    with pytest.raises(ValueError, match=f"head_dim is {head_dim}; pass an int"):
        Attention(16, 2, head_dim=head_dim, rngs=nnx.Rngs(0))


def test_parameters_stay_in_f32_and_any_back_end_gets_bf16():
    seen = []

    def attend(q, k, v):
        seen.append(q.dtype)
        return flashlib.attention(q, k, v)

    layer = flashlib.nn.Attention(16, 2, attend=attend, rngs=nnx.Rngs(0))
    gradients = jax.eval_shape(jax.grad(lambda layer: layer(normal(1, 8, 16)).sum()), layer)
    assert seen == [jnp.bfloat16]
    assert {x.dtype.name for x in jax.tree.leaves([layer, gradients])} == {"float32"}
    with pytest.raises(ValueError, match="heads=3 must divide width=16"):
        Attention(16, 3, rngs=nnx.Rngs(0))


@pytest.mark.parametrize(("module", "absent"), [("nn", "flax"), ("pretrained", "safetensors")])
def test_a_missing_extra_gives_the_command(module, absent, monkeypatch):
    for name in (absent, f"{absent}.numpy"):
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"flashlib.{module}", raising=False)
    with pytest.raises(ImportError, match=r'pip install "flax>=.* "jax(\[tpu\])?!=0.12.2"$'):
        importlib.import_module(f"flashlib.{module}")
