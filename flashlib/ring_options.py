"""What a ring takes besides `is_causal`, and what that comes to at each of its steps."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from flashlib.kernels import centring
from flashlib.kernels.scoring import Scoring

__all__ = ["PLAIN", "Options"]

STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Options:
    """None of these gets a gradient from the ring. A window needs the tokens in runs, not dealt.

    Every chip has all the chips' ids, which are small, so that only K and V go round.
    """

    scale: float | None = dataclasses.field(default=None, metadata=STATIC)
    cap: float | None = dataclasses.field(default=None, metadata=STATIC)
    runs: tuple[int, int] = dataclasses.field(default=(0, 0), metadata=STATIC)  # queries, keys
    traced_scale: Float[Array, ""] | None = None
    window: tuple[Int[Array, ""], Int[Array, ""]] | None = None
    ids: tuple[Int[Array, "b chips q"], Int[Array, "b chips k"]] | None = None

    def at(self, step: Int[Array, ""] | int, axis_name: str) -> dict[str, Any]:
        """`attention`'s keywords for the shard that has come `step` chips round the ring."""
        keywords: dict[str, Any] = {
            "scale": self.scale if self.traced_scale is None else self.traced_scale,
            "logit_softcap": self.cap,
        }
        here = lax.axis_index(axis_name)
        source = (here - step) % lax.axis_size(axis_name)
        if self.ids is not None:
            keywords["segment_ids"] = self.ids[0][:, here], self.ids[1][:, source]
        if self.window is not None:
            keywords["local_window_size"] = self.window
            keywords["query_offset"] = here * self.runs[0] - source * self.runs[1]
        return keywords

    @property
    def sums(self) -> int:
        """How many numbers for each query follow P K in `share_of_gradients`."""
        return 4 if self.cap else 2

    def error_in_dq(
        self, pk: Float[Array, "b q h d"], *sums: Float[Array, "b q h 1"]
    ) -> Float[Array, "b q h d"]:
        """From the last results of `share_of_gradients`, added up over all the keys."""
        if self.cap is None and self.ids is None and self.window is None:
            p_sum, ds_sum = sums  # every query sees a key, so p_sum is near 1
            return ds_sum * pk / p_sum
        scoring = Scoring(1.0, self.cap, False, lax.Precision.DEFAULT)
        return centring.excess(sums, jnp.zeros_like(sums[0]), scoring) * pk


PLAIN = Options()
