"""The dtype that the passes work in, and the precision of their matmuls."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array


def wants_the_highest_precision() -> bool:
    return jax.config.jax_default_matmul_precision in ("highest", "float32", "F32_F32_F32")


def working_dtype(q: Array) -> Any:
    """A TPU's kernels have no float16, and multiply only float32 at full precision."""
    is_too_coarse = q.dtype == jnp.bfloat16 and wants_the_highest_precision()
    return jnp.float32 if q.dtype == jnp.float16 or is_too_coarse else q.dtype


def sum_dtype(x: Array) -> Any:
    """Of scores and sums. jnp.promote_types would raise under strict dtype promotion."""
    return jnp.float64 if x.dtype == jnp.float64 else jnp.float32


def to_bfloat16(x: Array) -> Array:
    """Rounded, but in x's own dtype. XLA may drop a cast there and back, but not this."""
    return jax.lax.reduce_precision(x, exponent_bits=8, mantissa_bits=7)


def as_multiplied(x: Array, dtype: Any, precision: jax.lax.Precision) -> Array:
    """x as a matmul of `dtype` sees it. At the default precision a TPU rounds float32 too."""
    if dtype == jnp.bfloat16:
        return to_bfloat16(x)
    if dtype == jnp.float32 and precision == jax.lax.Precision.DEFAULT:
        return jax.lax.platform_dependent(x, tpu=to_bfloat16, default=lambda x: x)
    return x


def matmul_precision(dtype: Any) -> jax.lax.Precision:
    """Follow JAX's setting. Mosaic knows two precisions, and refuses the higher for bf16."""
    one_pass = (None, "default", "bfloat16", "BF16_BF16_F32")
    is_quick = dtype == jnp.bfloat16 or jax.config.jax_default_matmul_precision in one_pass
    return jax.lax.Precision.DEFAULT if is_quick else jax.lax.Precision.HIGHEST
