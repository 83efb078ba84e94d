import functools

import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas import tpu as pltpu

from flashlib.pallas_basics import pallas_matmul, strip_attention
from tests import reference
from tests.heads import every_case, hold_to_reference


@every_case
def test_agrees_with_the_reference(n_q, n_k, dtype, logit, is_causal):
    fn = functools.partial(strip_attention, block_q=32, interpret=True)
    hold_to_reference(fn, n_q, n_k, dtype, logit, is_causal, gradients=False)


@pytest.mark.parametrize("interpret", [True, pltpu.InterpretParams()])
def test_matmul_sums_over_several_blocks(interpret):
    a, b, _, _ = reference.make_inputs(256, 128, 384)
    expected = np.asarray(a, float) @ np.asarray(b, float).T
    np.testing.assert_allclose(pallas_matmul(a, b.T, 128, interpret), expected, atol=2e-4)


@pytest.mark.parametrize(("shape", "message"), [((64, 32), "shapes"), ((32, 48), "must divide")])
def test_matmul_refuses_what_it_cannot_cut(shape, message):
    with pytest.raises(ValueError, match=message):
        pallas_matmul(jnp.ones((32, 32)), jnp.ones(shape), 32, interpret=True)


def test_matmul_takes_one_grid_after_another():
    for inner in (256, 384, 128):
        out = pallas_matmul(jnp.ones((128, inner)), jnp.ones((inner, 128)), 128, interpret=True)
        np.testing.assert_array_equal(out, inner)
