"""One attention layer in the shape of each of three open models, with random weights."""

import math
import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from flashlib.measure import shaped
from flashlib.measure.jaxprs import lowering
from flashlib.nn import Attention
from tests import reference
from tests.measure.compiling import request_for

SINKS = np.linspace(-2, 12, 64, dtype="float32")
SLOPES = 2 ** -(np.arange(1, 17, dtype="float32") / 2)
# The width, heads, key heads and head size, and then the options besides is_causal.
MODELS = {
    "gpt-oss": ((2880, 64, 8, 64), {"local_window_size": (127, 0), "sinks": SINKS}),
    "Gemma 2": (
        (2304, 8, 4, 256),
        {"local_window_size": (4095, 0), "logit_softcap": 50, "scale": 256**-0.5},
    ),
    "BLOOM": (
        (1024, 16, 16, 64),
        {"score_mod": lambda s, b, h, q, k: s + jnp.asarray(SLOPES)[h] * (k - q)},
    ),
}
every_model = pytest.mark.parametrize("name", MODELS)


def layer_of(name, **settings):
    """A function of its weights, its input and more options, and those weights' shapes."""
    (width, heads, key_heads, dim), options = MODELS[name]
    settings |= {"key_heads": key_heads, "head_dim": dim}
    graph, shapes = nnx.split(
        nnx.eval_shape(lambda: Attention(width, heads, **settings, rngs=nnx.Rngs(0)))
    )

    def layer(weights, x, **more):
        return nnx.merge(graph, weights)(x, is_causal=True, **options, **more)

    return layer, shapes


def in_float64(name, weights, x):
    (_, heads, key_heads, dim), options = MODELS[name]
    x, w_in, b_in, w_out, b_out = reference.as_float64(
        x,
        *(
            weights[part][kind].get_value()
            for part in ("qkv", "out")
            for kind in ("kernel", "bias")
        ),
    )
    by_head = (x @ w_in + b_in).reshape(len(x), -1, dim).swapaxes(0, 1)
    q, *kv = np.split(by_head, [heads, heads + key_heads])
    k, v = (np.repeat(part, heads // key_heads, axis=0) for part in kv)
    s, back = q @ k.mT * dim**-0.5, np.subtract.outer(*[np.arange(len(x))] * 2)
    s = 50 * np.tanh(s / 50) if name == "Gemma 2" else s
    s = s - SLOPES[:, None, None] * back if name == "BLOOM" else s
    reach, _ = options.get("local_window_size", (len(x), 0))
    p = np.exp(s) * ((back >= 0) & (back <= reach))
    p /= p.sum(2, keepdims=True) + (np.exp(SINKS)[:, None, None] if name == "gpt-oss" else 0)
    return (p @ v).swapaxes(0, 1).reshape(len(x), -1) @ w_out + b_out


@every_model
def test_its_values_on_a_short_sequence(name):
    (layer, shapes), rng = layer_of(name, dtype="float32"), np.random.default_rng(0)
    # Scores then spread by about 6, so that the cap and the sinks both count.
    weights = jax.tree.map(
        lambda w: (rng.random(w.shape, "float32") - 0.5) * 8.5 / w.shape[0] ** 0.5, shapes
    )
    x = rng.standard_normal((1, 160, MODELS[name][0][0]), "float32")
    expected = in_float64(name, weights, x[0])
    for implementation in ("xla", "pallas"):
        step = jax.jit(layer, static_argnames="implementation")
        out = step(weights, x, implementation=implementation)[0]
        np.testing.assert_allclose(out, expected, atol=1e-4 * np.abs(expected).max())


def training(layer, weights, x):
    out, pullback = jax.vjp(layer, weights, x)
    return pullback(out)


@every_model
def test_training_on_a_long_one_lowers_to_kernels_and_holds_no_square(name):
    (layer, shapes), tokens = layer_of(name, rotary=name != "BLOOM"), 65536
    x = shaped(1, tokens, MODELS[name][0][0])
    request = request_for(partial(training, layer), shapes, x)
    text = lowering.lower(request).lowered.as_text()
    assert text.count("@tpu_custom_call") == 2
    sizes = [math.prod(map(int, x.split("x"))) for x in re.findall(r"tensor<([\dx]+)x\D", text)]
    assert tokens < max(sizes) < tokens**2 / 4
