"""Tables are worked out in NumPy. JAX itself says what they should be."""

import jax
import numpy as np
import pytest
from jax import lax

from flashlib.measure.jaxprs.flattening import flatten
from flashlib.measure.jaxprs.known import KnownValues

TABLE = np.arange(-12, 12, dtype=np.int32).reshape(2, 3, 4)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x - lax.broadcasted_iota("int32", x.shape, 1),
        lambda x: lax.broadcast_in_dim(x[:, :1], (2, 5, 3, 4), (0, 2, 3)),
        lambda x: lax.reshape(x, (4, 6), dimensions=(2, 0, 1)) + x.reshape(4, 6),
        lambda x: lax.select(x[0] > -7, x[0] // 5, lax.rem(x[0], 5)).clip(-3, -1),
        lambda x: (x * 0.3).astype("int32"),
    ],
)
def test_a_table_is_what_jax_would_compute(fn):
    body = flatten(jax.make_jaxpr(fn)(TABLE))
    (table,) = KnownValues(body, [TABLE]).tables(body.outputs)
    np.testing.assert_array_equal(table, np.asarray(jax.jit(fn)(TABLE)), strict=True)
