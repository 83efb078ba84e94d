"""The test that every one-head version of attention must pass."""

import functools

import jax
import pytest

from tests import reference

every_case = pytest.mark.parametrize(
    ("n_q", "n_k", "dtype", "logit", "is_causal"),
    [
        (96, 160, "float32", None, False),
        (160, 96, "float32", None, True),
        (96, 160, "float32", 1000, False),
        (96, 160, "float32", 1000, True),
        (128, 128, "bfloat16", None, True),
    ],
)


def hold_to_reference(fn, n_q, n_k, dtype, logit, is_causal, gradients=True):
    q, k, v, d_out = reference.make_inputs(n_q, n_k, 16, dim_v=24, dtype=dtype, logit=logit)
    fn = functools.partial(fn, is_causal=is_causal)

    @jax.jit
    def both_passes(q, k, v, d_out):
        out, pullback = jax.vjp(fn, q, k, v)
        return out, pullback(d_out)

    if gradients:
        out, found = both_passes(q, k, v, d_out)
        reference.assert_gradients(found, q, k, v, d_out, is_causal=is_causal)
    else:
        out = jax.jit(fn)(q, k, v)
    reference.assert_output(out, q, k, v, is_causal=is_causal)
