import functools
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx

import flashlib
from flashlib.nn import Attention, attention_fn
from tests import reference


def normal(*shape):
    return jnp.asarray(np.random.default_rng(0).standard_normal(shape), jnp.float32)


def assert_close(ours, theirs):
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert a.dtype == b.dtype
        np.testing.assert_allclose(a, b, atol=1e-4, rtol=1e-4)


def output_and_gradients(x, call, **options):
    layer = nnx.MultiHeadAttention(4, 16, decode=False, rngs=nnx.Rngs(0), **options)
    out, pullback = jax.vjp(lambda layer, x: layer(x, **call), layer, x)
    return out, pullback(jnp.cos(out))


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
    ours = functools.partial(attention_fn, implementation=implementation)
    assert_close(output_and_gradients(x, call, attention_fn=ours), output_and_gradients(x, call))


def test_with_shared_key_heads_and_a_mask_by_name():
    x, options = normal(2, 20, 16), {"num_kv_heads": 2, "precision": "highest"}
    causal = functools.partial(attention_fn, local_window_size=(20, 0))
    theirs = output_and_gradients(x, {"mask": nnx.make_causal_mask(x[..., 0])}, **options)
    assert_close(output_and_gradients(x, {}, attention_fn=causal, **options), theirs)
    assert_close(
        output_and_gradients(x, {"is_causal": True}, attention_fn=attention_fn, **options), theirs
    )


def test_flaxs_decoding_and_its_older_modules():
    x = normal(2, 5, 16)

    def decoded(**options):
        layer = nnx.MultiHeadAttention(4, 16, decode=True, rngs=nnx.Rngs(0), **options)
        layer.init_cache(x.shape)
        return [layer(x[:, n : n + 1]) for n in range(5)]

    def older(**options):
        layer = linen.MultiHeadDotProductAttention(4, **options)
        return layer.init_with_output(jax.random.key(0), x, mask=linen.make_causal_mask(x[..., 0]))

    assert_close(decoded(attention_fn=attention_fn), decoded())
    assert_close(older(attention_fn=attention_fn), older())


def test_a_window_is_refused_where_flax_does_not_say_where_the_query_is():
    windowed = functools.partial(attention_fn, local_window_size=(3, 0))
    layer = nnx.MultiHeadAttention(4, 16, decode=True, attention_fn=windowed, rngs=nnx.Rngs(0))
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
    options = {"dropout_rate": 0.1, "decode": False, "attention_fn": attention_fn}
    layer, x = nnx.MultiHeadAttention(4, 16, rngs=nnx.Rngs(0), **options), normal(5, 16)
    assert layer(x, deterministic=True).shape == x.shape
    with pytest.raises(ValueError, match="pass dropout_rate=0"):
        layer(x, deterministic=False)
    with pytest.raises(ValueError, match="drop sow_weights"):
        layer(x, deterministic=True, sow_weights=True)


def test_our_layer_is_attention_between_two_dense_layers():
    layer, x = Attention(16, 2, dtype=jnp.float32, rngs=nnx.Rngs(0)), normal(3, 20, 16)
    qkv = np.asarray(x, float) @ np.asarray(layer.qkv.kernel[...])
    q, k, v = qkv.reshape(3, 20, 3, 2, 8).transpose(2, 0, 3, 1, 4)
    heads = reference.attention(q, k, v, is_causal=True).swapaxes(1, 2).reshape(x.shape)
    expected = heads @ np.asarray(layer.out.kernel[...])
    np.testing.assert_allclose(layer(x, is_causal=True), expected, atol=1e-5)


def test_parameters_stay_in_f32_and_any_back_end_gets_bf16():
    seen = []

    def attend(q, k, v):
        seen.append(q.dtype)
        return flashlib.attention(q, k, v)

    layer = flashlib.nn.Attention(16, 2, attend=attend, rngs=nnx.Rngs(0))
    gradients = jax.grad(lambda layer: layer(normal(1, 8, 16)).sum())(layer)
    assert seen == [jnp.bfloat16]
    assert {x.dtype.name for x in jax.tree.leaves([layer, gradients])} == {"float32"}
    with pytest.raises(ValueError, match="heads=3 must divide width=16"):
        Attention(16, 3, rngs=nnx.Rngs(0))


@pytest.mark.parametrize(("module", "absent"), [("nn", "flax"), ("pretrained", "safetensors")])
def test_a_missing_extra_gives_the_command(module, absent):
    code = f"import sys; sys.modules['{absent}'] = None; import flashlib.{module}"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert re.search(r'pip install "flax>=.* "jax(\[tpu\])?!=0.12.2"$', result.stderr)
