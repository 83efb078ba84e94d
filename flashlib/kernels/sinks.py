"""A sink is one more logit in each softmax, with no value: it takes a share of every weight."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def with_sinks(
    out: Float[Array, "b h q e"], lse: Float[Array, "b h q"], sinks: Float[Array, "1 h 1 1"]
) -> tuple[Float[Array, "b h q e"], Float[Array, "b h q"]]:
    """The results without the sinks become those with them. XLA fuses this with what follows."""
    sinks, sees_none = sinks[..., 0], lse == -jnp.inf
    lse = jnp.where(sees_none, 0.0, lse)  # two infinities would make a gradient NaN
    share = jnp.where(sees_none, 0.0, jax.nn.sigmoid(lse - sinks))
    out = (out.astype(share.dtype) * share[..., None]).astype(out.dtype)
    return out, jnp.where(sees_none, sinks, jnp.logaddexp(lse, sinks))
