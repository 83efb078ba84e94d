import jax
import jax.numpy as jnp
import numpy as np

from flashlib.classroom.activations import heads_of
from flashlib.gpt import GPT


def test_heads_of_a_model_come_layer_by_layer():
    model, tokens = GPT(10, 8, 12, heads=3, layers=2, dtype=jnp.float32), [3, 1, 4, 1, 5]
    heads, x = heads_of(model, tokens), model.embed(jnp.array([tokens]))
    for layer in range(2):
        block = jax.tree.map(lambda stacked, n=layer: stacked[n], model.blocks)
        expected = np.stack(block.attention.split(block.norm_1(x)))[:, 0, :, 2]
        np.testing.assert_allclose(heads[3 * layer + 2], expected, atol=1e-5)
        x = block(x)
