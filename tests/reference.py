"""Attention and its gradients in float64 NumPy, and the rule that holds a result to them.

Arrays are (..., seq, dim). Nothing here comes from flashlib.
"""

import jax
import jax.numpy as jnp
import numpy as np

SLACK = {
    "float32": 2e-5,
    "bfloat16": 4e-3,
    "float16": 5e-4,
}  # as a share of the largest expected value


def as_float64(*arrays):
    return [np.asarray(x).astype(np.float64) for x in arrays]


def weights(q, k, is_causal=False, scale=None):
    """The softmax weights and each row's logsumexp."""
    q, k = as_float64(q, k)
    s = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        s = np.where(np.tri(*s.shape[-2:], dtype=bool), s, -np.inf)
    lse = np.logaddexp.reduce(s, axis=-1)
    return np.exp(s - lse[..., None]), lse


def attention(q, k, v, is_causal=False, scale=None):
    return weights(q, k, is_causal, scale)[0] @ as_float64(v)[0]


def gradients(q, k, v, d_out, is_causal=False, scale=None):
    p, _ = weights(q, k, is_causal, scale)
    q, k, v, d_out = as_float64(q, k, v, d_out)
    dp = d_out @ v.swapaxes(-1, -2)
    ds = p * (dp - (p * dp).sum(-1, keepdims=True))
    ds *= q.shape[-1] ** -0.5 if scale is None else scale
    return ds @ k, ds.swapaxes(-1, -2) @ q, p.swapaxes(-1, -2) @ d_out


def plain_attention(q, k, v, is_causal=False, scale=None):
    """The textbook formula in the inputs' dtype. Its error sets the tolerance."""
    s = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        s = jnp.where(np.tri(*s.shape[-2:], dtype=bool), s, -jnp.inf)
    return jax.nn.softmax(s) @ v


def make_inputs(n_q, n_k, dim=32, *, dim_v=None, dtype="float32", logit=None, lead=(), seed=0):
    """q, k, v and d_out. With `logit`, even rows score near +logit and odd rows near -logit.

    The scores of a row stay within a few units of each other, so every key still counts, and they
    drift upwards, so the maximum arrives in a late tile.
    """
    rng = np.random.default_rng(seed)
    shapes = [(n_q, dim), (n_k, dim), (n_k, dim_v or dim), (n_q, dim_v or dim)]
    q, k, v, d_out = (rng.standard_normal((*lead, *shape)) for shape in shapes)
    if logit is not None:
        size = (logit * dim**0.5) ** 0.5
        q[..., 0], k[..., 0] = size * (-1) ** np.arange(n_q), size
        q[..., 1], k[..., 1] = dim**0.5, np.linspace(-2, 2, n_k)
    return [jnp.asarray(x, dtype) for x in (q, k, v, d_out)]


def assert_within(actual, expected, plain, factor, name):
    """flash-attention's rule: at most `factor` times plain attention's error, plus a little."""
    assert actual.shape == expected.shape, name
    assert actual.dtype == plain.dtype, name
    error, plain_error = (np.abs(x - expected).max() for x in as_float64(actual, plain))
    allowed = factor * plain_error + SLACK[actual.dtype.name] * max(np.abs(expected).max(), 1)
    assert error <= allowed, f"{name} is off by {error:.3g}; {allowed:.3g} is allowed"


def assert_output(out, q, k, v, **options):
    expected, plain = attention(q, k, v, **options), plain_attention(q, k, v, **options)
    assert_within(out, expected, plain, 2, "the output")


def assert_gradients(actual, q, k, v, d_out, **options):
    expected = gradients(q, k, v, d_out, **options)
    plain = jax.vjp(lambda *qkv: plain_attention(*qkv, **options), q, k, v)[1](d_out)
    for got, want, rough, name in zip(actual, expected, plain, ("dq", "dk", "dv"), strict=True):
        assert_within(got, want, rough, 3, name)
