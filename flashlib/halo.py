"""A window that reaches only the next chip on each side needs no ring, just those chips' edges."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Shaped

from flashlib.api import attention
from flashlib.ring_options import Options

__all__ = ["attend_with_halo"]


def attend_with_halo(
    q: Float[Array, "b n h d"],
    k: Float[Array, "b n g d"],
    v: Float[Array, "b n g d_v"],
    axis_name: str,
    window: tuple[int, int],
    options: Options,
) -> Float[Array, "b n h d_v"]:
    """One chip's part, inside shard_map. Neither side of the window may exceed n."""
    (left, right), length = window, q.shape[1]
    here, chips = lax.axis_index(axis_name), lax.axis_size(axis_name)

    def sent(x: Shaped[Array, "b edge ..."], hop: int) -> Shaped[Array, "b edge ..."]:
        pairs = [(c, (c + hop) % chips) for c in range(chips)]
        return lax.ppermute(x, axis_name, pairs) if x.size else x

    def widened(x: Shaped[Array, "b n ..."]) -> Shaped[Array, "b wider ..."]:
        """What comes round the ring's ends goes last, where it counts as padding."""
        before, after = sent(x[:, length - left :], 1), sent(x[:, :right], -1)
        first, other = (jnp.concatenate(a, 1) for a in ([x, after, before], [before, x, after]))
        return jnp.where(here == 0, first, other)

    offset = jnp.where(here == 0, 0, left)
    real_keys = offset + length + jnp.where(here == chips - 1, 0, right)
    keywords = options.at(0, axis_name)
    keywords.update(local_window_size=window, query_offset=offset)
    if ids := keywords.get("segment_ids"):
        keywords["segment_ids"] = ids[0], widened(ids[1])
    lengths = jnp.full(len(q), real_keys)
    return attention(q, widened(k), widened(v), key_value_seq_lengths=lengths, **keywords)
