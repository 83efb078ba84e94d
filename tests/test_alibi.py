import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas import tpu as pltpu

from flashlib import measure
from flashlib.alibi import alibi_attention, with_sinks
from flashlib.measure import shaped
from tests import reference
from tests.measure.compiling import assert_lowers

SLOPES, SINKS = np.array([0.25, 0.002], "float32"), np.array([-1.0, 4.0], "float32")
i = np.arange(384)
RANGES = {
    "prefix": np.stack([0 * i, np.maximum(i + 1, 200)]),
    "window, then padding": np.stack([i - 150, np.where(i < 250, i + 20, 0)]),
}


def in_float64(q, k, v, d_out, ranges):
    """The sink as a real key, which is not how the module does it. The output, then gradients."""
    q, k, v, d_out = reference.as_float64(q, k, v, d_out)
    j, scale = np.arange(k.shape[1]), q.shape[2] ** -0.5
    distance = np.abs(i[:, None] - j)
    s = q @ k.mT * scale - SLOPES[:, None, None] * distance
    s = np.where((ranges[0, :, None] <= j) & (j < ranges[1, :, None]), s, -np.inf)
    s = np.concatenate([s, np.broadcast_to(SINKS[:, None, None], (*s.shape[:2], 1))], axis=2)
    v = np.concatenate([v, 0 * v[:, :1]], axis=1)
    p = np.exp(s - np.logaddexp.reduce(s, axis=2, keepdims=True))
    dp = d_out @ v.mT
    ds = p * (dp - (p * dp).sum(2, keepdims=True))
    ds, d_sinks = ds[..., :-1], ds[..., -1].sum(1)
    d_slopes = -(ds * distance).sum((1, 2))
    return p @ v, ds @ k * scale, ds.mT @ q * scale, (p.mT @ d_out)[:, :-1], d_slopes, d_sinks


@pytest.mark.parametrize(
    ("mask", "dtype", "tolerance", "interpret"),
    [
        ("prefix", "float32", 1e-4, True),
        ("prefix", "bfloat16", 2e-2, True),
        ("window, then padding", "float32", 1e-4, pltpu.InterpretParams()),
    ],
)
def test_the_output_and_every_gradient_match_float64(mask, dtype, tolerance, interpret):
    q, k, v, d_out = reference.make_inputs(384, 512, dtype=dtype, lead=(2,))

    def attend(ranges, q, k, v, slopes, sinks):
        return with_sinks(*alibi_attention(q, k, v, slopes, ranges, 128, interpret), sinks)

    @jax.jit
    def step(ranges, d_out, *arrays):
        out, pull_back = jax.vjp(functools.partial(attend, ranges), *arrays)
        return out, *pull_back(d_out)

    results = step(RANGES[mask], d_out, q, k, v, SLOPES, SINKS)
    assert [x.dtype for x in results] == [dtype] * 4 + ["float32"] * 2
    expected = in_float64(q, k, v, d_out, RANGES[mask])
    for got, wanted in zip(reference.as_float64(*results), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())


def test_a_batch_comes_from_vmap():
    q, k, v, _ = reference.make_inputs(384, 512, lead=(2, 2))

    def attend(q, k, v):
        return with_sinks(*alibi_attention(q, k, v, SLOPES, RANGES["prefix"], 128, True), SINKS)

    expected = in_float64(q[1], k[1], v[1], q[1], RANGES["prefix"])[0]
    np.testing.assert_allclose(jax.jit(jax.vmap(attend))(q, k, v)[1], expected, atol=1e-5)
    assert_lowers(jax.vmap(lambda *x: alibi_attention(*x, SLOPES, RANGES["prefix"], 128)), q, k, v)


def test_neither_pass_fetches_an_empty_tile_or_keeps_a_bias():
    def gradients(ranges, q, k, v):
        def total(*qkv):
            return alibi_attention(*qkv, SLOPES, ranges, 512)[0].astype("float32").sum()

        return jax.grad(total, (0, 1, 2))(q, k, v)

    place, x = np.arange(8192, dtype="int32"), shaped(2, 8192, 128)
    dense, diagonal = (
        measure.estimate(gradients, np.stack(ranges), x, x, x, using="trace")
        for ranges in ([0 * place, 0 * place + 8192], [place, place + 1])
    )
    assert diagonal.traffic.value < dense.traffic.value / 2.5
    assert dense.footprint.value < 8192**2


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"slopes": jnp.ones(3)}, "a slope for each of the 2 heads"),
        ({"block": 3}, "block=3"),
        ({"k": jnp.ones((1, 8, 4)), "v": jnp.ones((1, 8, 4))}, r"must both be \(2, 8, 4\)"),
        ({"v": jnp.ones((2, 8, 2))}, r"must both be \(2, 8, 4\)"),
        ({"ranges": jnp.zeros((8, 2), int)}, r"must be \(2, 8\)"),
    ],
)
def test_bad_input_is_refused(change, words):
    good = dict.fromkeys("qkv", jnp.ones((2, 8, 4)))
    good |= {"slopes": SLOPES, "ranges": jnp.zeros((2, 8), int), "block": 8}
    with pytest.raises(ValueError, match=words):
        alibi_attention(**good | change, interpret=True)


def test_sinks_refuse_an_output_with_its_tokens_first():
    with pytest.raises(ValueError, match="heads first"):
        with_sinks(jnp.ones((8, 2, 4)), jnp.ones((8, 2)), SINKS)
