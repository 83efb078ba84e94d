"""Attention and its gradients in float64 NumPy, and the rule that holds a result to them.

Arrays are (..., seq, dim). Nothing here comes from flashlib.
"""

import functools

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
    return [jax.device_put(x.astype(jnp.dtype(dtype))) for x in (q, k, v, d_out)]


def assert_within(actual, expected, plain, factor, name):
    """flash-attention's rule: at most `factor` times plain attention's error, plus a little.

    `plain` is a function, so that it is compiled only if that little is not enough.
    """
    assert actual.shape == expected.shape, name

    def error_of(x):
        is_same = (x := as_float64(x)[0]) == expected  # a logsumexp may be -inf
        return np.abs(np.subtract(x, expected, where=~is_same, out=np.zeros(x.shape))).max()

    largest = np.abs(expected).max(where=np.isfinite(expected), initial=1)
    error, allowed = error_of(actual), SLACK[actual.dtype.name] * largest
    if error > allowed:
        allowed += factor * error_of(plain())
    assert error <= allowed < np.inf, f"{name} is off by {error:.3g}; {allowed:.3g} is allowed"


def assert_output(out, q, k, v, **options):
    assert out.dtype == q.dtype
    plain = functools.partial(jax.jit(functools.partial(plain_attention, **options)), q, k, v)
    assert_within(out, attention(q, k, v, **options), plain, 2, "the output")


def assert_gradients(actual, q, k, v, d_out, **options):
    @jax.jit
    def plain(q, k, v, d_out):
        return jax.vjp(functools.partial(plain_attention, **options), q, k, v)[1](d_out)

    expected = gradients(q, k, v, d_out, **options)
    for n, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert got.dtype == q.dtype
        assert_within(got, wanted, lambda n=n: plain(q, k, v, d_out)[n], 3, f"d{'qkv'[n]}")
