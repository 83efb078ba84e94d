"""The package's float64 attention against the tests' own, which shares no code with it."""

import numpy as np
import pytest

from flashlib.measure.reference import (
    exact_attention,
    exact_gradients,
    exact_logsumexp,
    exact_softmax,
)
from tests import reference


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("logit", [None, 1000])
def test_they_agree(is_causal, logit):
    q, k, v, d_out = map(np.asarray, reference.make_inputs(9, 13, dim_v=5, logit=logit, lead=(2,)))
    visible = np.tri(9, 13, dtype=bool) if is_causal else True
    pairs = [
        (exact_attention(q, k, v, visible), reference.attention(q, k, v, is_causal)),
        (exact_logsumexp(q, k, visible), reference.weights(q, k, is_causal)[1]),
        *zip(
            exact_gradients(q, k, v, d_out, visible),
            reference.gradients(q, k, v, d_out, is_causal),
            strict=True,
        ),
    ]
    for got, wanted in pairs:
        np.testing.assert_allclose(got, wanted, atol=1e-9, rtol=1e-9, strict=True)


def test_a_count_repeats_a_key_and_a_query_with_none_gets_zeros():
    counts, x = np.array([[3, 1], [0, 0]]), np.zeros((2, 2))
    assert exact_softmax(x, counts).tolist() == [[0.75, 0.25], [0, 0]]
    np.testing.assert_allclose(exact_logsumexp(x, x, counts), [np.log(4), -np.inf])
