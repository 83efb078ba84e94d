"""How a query's dot product with a key becomes a weight, and what the passes hand each other."""

import dataclasses
import math
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from flashlib.kernels.formula import Formula, Scores, Term
from flashlib.kernels.visibility import Mask

# Where the running maximum starts. Being finite, it makes no NaN of a hidden score's -inf.
LOWEST = float(jnp.finfo(jnp.float32).min)


class Inputs(NamedTuple):
    q: Float[Array, "b h q d"]
    k: Float[Array, "b g k d"]
    v: Float[Array, "b g k e"]
    bias: Float[Array, "#b #h #q #k"] | None
    mask: Mask
    # A traced scale. It multiplies the products of q and k, and Scoring's own scale is then 1.
    factor: Float[Array, "#b 1 1 1"] | None = None
    score_mod: Formula | None = None
    kept: Formula | None = None  # the weights that dropout leaves

    @property
    def formulas(self) -> dict[str, Formula]:
        found = {"mask_mod": self.mask.formula, "score_mod": self.score_mod, "kept": self.kept}
        return {name: x for name, x in found.items() if x is not None}

    @property
    def learnt(self) -> list[Term]:
        """The terms of `score_mod` that need gradients."""
        return [mod.program.terms[n] for n in mod.learnt] if (mod := self.score_mod) else []

    @property
    def learnt_shapes(self) -> list[tuple[int, ...]]:
        """Of those gradients, as a pass gives them. A kernel cannot sum over sequences or heads."""
        if (mod := self.score_mod) is None:
            return []
        terms = (mod.terms[n] for n in mod.learnt)
        return [x.shape if mod.program.obstacle else self.q.shape[:2] + x.shape[2:] for x in terms]

    @property
    def is_empty(self) -> bool:
        return 0 in (*self.q.shape, *self.k.shape)


class Wants(NamedTuple):
    """What will be asked of a forward pass's results, besides the output.

    D = dO · O needs a finer output than the caller does, or whatever the values have in common
    would not cancel in dP - D. So for gradients the output is divided by the sum of the weights
    as they were rounded for P V, and what its own rounding drops is kept as a remainder.
    """

    logsumexp: bool
    gradients: bool

    def remainder(self, inputs: Inputs) -> bool:
        return self.gradients and inputs.q.dtype == jnp.bfloat16


class Saved(NamedTuple):
    """What a backward pass takes besides the Inputs."""

    d_out: Float[Array, "b h q e"]
    out: tuple[Float[Array, "b h q e"], ...]  # parts to be added: the output, and any remainder
    stats: Float[Array, "b h 3 q"]  # each query's largest logit, 1 over its sum, and its dL


@dataclasses.dataclass(frozen=True)
class Scoring:
    scale: float
    cap: float | None
    has_bias: bool
    precision: jax.lax.Precision
    mod: Literal["adds", "bends"] | None = None  # what a score_mod does to a score
    dropout_rate: float = 0.0

    @property
    def is_curved(self) -> bool:
        """Whether a logit's derivative by its scaled product may be other than 1."""
        return bool(self.cap) or self.mod == "bends"

    def boosted(self, x: Scores) -> Scores:
        """Dropout makes up for the weights that it drops."""
        return x * (1 / (1 - self.dropout_rate)) if self.dropout_rate else x

    @property
    def scales_late(self) -> bool:
        """A positive scale keeps the order, so it can wait, and share a multiply with log₂e.

        Scaling q instead would round it again, an error that grows with the size of the scores.
        """
        return self.scale > 1e-20 and not (self.cap or self.has_bias or self.mod)

    @property
    def unit(self) -> float:
        """What `logits` must still be multiplied by."""
        return self.scale if self.scales_late else 1.0

    def logits(self, products: Scores, bias: Scores | None) -> Scores:
        """As a `score_mod` gets them."""
        if self.scales_late:
            return products
        if self.cap:
            scaled = self.cap * jnp.tanh(products * (self.scale / self.cap))
        else:
            scaled = products * self.scale
        return scaled if bias is None else scaled + bias

    def exp(self, logits: Scores) -> Scores:
        return jnp.exp2(logits * (self.unit * math.log2(math.e)))

    def cap_derivative(self, products: Scores) -> Scores:
        assert self.cap
        return 1 - jnp.tanh(products * (self.scale / self.cap)) ** 2


def reciprocal(row_sum: Scores) -> Scores:
    """Zero for a query that saw no key, which makes its output and its weights zero."""
    return jnp.where(row_sum == 0, 0.0, 1 / row_sum)
