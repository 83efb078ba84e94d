"""Calls that released lessons price and the current ones do not. Learners' copies still make them.

The index goes by source, so each is written exactly as it was released.
"""

import functools
from typing import Any

import jax
from jax.experimental import pallas as pl

from flashlib import measure


def add_kernel(x_ref: Any, y_ref: Any, out_ref: Any) -> None:
    out_ref[...] = x_ref[...] + y_ref[...]


def add(x: jax.Array, y: jax.Array, block: tuple[int, int], interpret: bool = False) -> jax.Array:
    spec = pl.BlockSpec(block, lambda i, j: (i, j))
    return pl.pallas_call(
        add_kernel,
        out_shape=jax.ShapeDtypeStruct(x.shape, x.dtype),
        grid=(x.shape[0] // block[0], x.shape[1] // block[1]),
        in_specs=[spec, spec],
        out_specs=spec,
        interpret=interpret,
    )(x, y)


def price(fresh: bool = False) -> None:
    """Lesson 05's trials of the (8, 128) rule, on 64 rows."""
    for block, dtype in [
        ((8, 128), "float32"),
        ((4, 128), "float32"),
        ((16, 64), "bfloat16"),
        ((16, 128), "bfloat16"),
    ]:
        x = measure.shaped(64, 256, dtype=dtype)
        measure.estimate(functools.partial(add, block=block), x, x, fresh=fresh)
