import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import flashlib
from flashlib.nn import Attention
from flashlib.rotary import rotate
from tests import reference


def normal(*shape):
    return jax.device_put(np.random.default_rng(0).standard_normal(shape).astype("float32"))


def turned(x, positions, base=10_000):
    """In float64, with each pair as one complex number."""
    real, imaginary = np.split(np.asarray(x).astype(np.float64), 2, axis=-1)
    pairs = real.shape[-1]
    angles = np.multiply.outer(positions, [base ** (-p / pairs) for p in range(pairs)])
    z = (real + 1j * imaginary) * np.exp(1j * angles)[..., None, :]
    return np.concatenate([z.real, z.imag], axis=-1)


def layer_of(**options):
    return Attention(
        32, 4, key_heads=2, rotary=True, dtype=jnp.float32, rngs=nnx.Rngs(0), **options
    )


@pytest.mark.parametrize(
    ("dtype", "start", "base", "tolerance"),
    [
        ("float32", 0, 10_000, 1e-5),
        ("float32", 900, 500_000, 1e-3),
        ("bfloat16", 30_000, 1e4, 0.02),
    ],
)
def test_each_pair_turns_by_its_position(dtype, start, base, tolerance):
    x, positions = normal(2, 9, 3, 16).astype(dtype), start + np.arange(18).reshape(2, 9)
    out = jax.jit(rotate, static_argnums=2)(x, positions, base)
    assert out.dtype == dtype
    np.testing.assert_allclose(out.astype("float32"), turned(x, positions, base), atol=tolerance)


@pytest.mark.parametrize(
    ("shape", "positions", "words"),
    [
        ((4, 2, 7), np.arange(4), "an even d"),
        ((4, 8), np.arange(4), r"n, heads, d"),
        ((4, 2, 8), np.arange(1), "each of the 4 tokens"),
        ((4, 2, 8), np.arange(4).astype(jnp.bfloat16), "pass an integer"),
    ],
)
def test_what_cannot_be_turned_is_refused(shape, positions, words):
    with pytest.raises(ValueError, match=words):
        rotate(np.zeros(shape), positions)


@pytest.mark.parametrize("implementation", ["xla", "pallas"])
def test_a_grouped_rotary_layer_and_its_gradient(implementation):
    layer, x = layer_of(), normal(1, 1100, 32)
    w_qkv, w_out = reference.as_float64(layer.qkv.kernel[...], layer.out.kernel[...])

    def expected(x):
        q, k, v = np.split((x @ w_qkv).reshape(1100, 8, 8), [4, 6], axis=1)
        q, k = (turned(part, np.arange(1100)) for part in (q, k))
        heads = (part.swapaxes(0, 1) for part in (q, k.repeat(2, axis=1), v.repeat(2, axis=1)))
        return reference.attention(*heads, is_causal=True).swapaxes(0, 1).reshape(x.shape) @ w_out

    @jax.jit
    def ours(x):
        out, pullback = jax.vjp(
            lambda x: layer(x, is_causal=True, implementation=implementation), x
        )
        return out, *pullback(x)

    out, gradient, exact = *ours(x), np.asarray(x, float)
    np.testing.assert_allclose(out, expected(exact), atol=2e-4)
    nudge = 1e-6 * np.random.default_rng(1).standard_normal(x.shape)
    change = np.vdot(exact, expected(exact + nudge) - expected(exact))
    assert np.vdot(np.asarray(gradient, float), nudge) == pytest.approx(change, rel=1e-3)


def test_new_tokens_against_a_cache_each_sequence_from_its_own_traced_start():
    @jax.jit
    def alone_and_together(layer, x, starts):
        places = (starts[:, None] + jnp.arange(2))[..., None]
        _, k, v = layer.split(x, start=0)
        q, _, _ = layer.split(jnp.take_along_axis(x, places, axis=1), start=starts)
        alone = layer.join(flashlib.attention(q, k, v, is_causal=True, query_offset=starts))
        return alone, jnp.take_along_axis(layer(x, is_causal=True), places, axis=1)

    results = alone_and_together(layer_of(), normal(2, 20, 32), jnp.array([5, 17]))
    np.testing.assert_allclose(*results, atol=1e-5)


def test_a_rotary_layer_does_not_guess_its_start():
    with pytest.raises(ValueError, match="needs a start"):
        layer_of().split(normal(1, 1, 32))


@pytest.mark.parametrize("key_heads", [0, 3, 8])
def test_key_heads_must_divide_the_heads(key_heads):
    with pytest.raises(ValueError, match=f"key_heads={key_heads} must divide heads=4"):
        Attention(32, 4, key_heads=key_heads, rngs=nnx.Rngs(0))
