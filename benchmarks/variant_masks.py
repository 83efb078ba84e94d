"""The masks that benchmarks/variants.py prices: the recipes, and five that are none."""

import dataclasses
import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from flashlib import variants

HEADS = 8
Positions = Int[Array, "q k"]


@dataclasses.dataclass(frozen=True)
class Case:
    """A mask for flashlib, and what splash needs to compute it in its kernel."""

    mask_mod: variants.MaskMod
    # Splash runs all of this on whole blocks, so it has shifts in place of divisions. It is told
    # neither the head nor any array but the ids of the documents.
    formula: Callable[[Positions, Positions], Bool[Array, "q k"]] | None = None
    ids: Int[np.ndarray, " seq"] | None = None
    are_ids_traced: bool = False  # then `mask_mod` is only what is known without them
    differs_by_head: bool = False


def causal(q: Positions, k: Positions) -> Bool[Array, "q k"]:
    return k <= q


def window(q: Positions, k: Positions, size: int) -> Bool[Array, "q k"]:
    return (k <= q) & (k > q - size)


def packed(length: int) -> Int[np.ndarray, " seq"]:
    """The ids of documents of 100 to 1,900 tokens."""
    ends = np.random.default_rng(0).integers(100, 1901, length // 100).cumsum()
    return np.searchsorted(ends, np.arange(length), side="right").astype(np.int32)


def documents(ids: Int[np.ndarray, " seq"]) -> Case:
    return Case(variants.and_masks(variants.causal, variants.documents(ids)), causal, ids)


def image(length: int, size: int) -> Case:
    """Square, or twice as wide as it is high."""
    bits = math.ceil(math.log2(length) / 2)
    height, width = length >> bits, 1 << bits

    def near(q: Positions, k: Positions, side: int) -> Bool[Array, "q k"]:
        return abs(jnp.clip(q, size // 2, side - 1 - size // 2) - k) <= size // 2

    return Case(
        variants.neighbourhood(height, width, size),
        lambda q, k: near(q >> bits, k >> bits, height) & near(q & width - 1, k & width - 1, width),
    )


def recipes(length: int) -> dict[str, Case]:
    """The length is a power of two."""
    prefix, half = length // 4, length // 2
    return {
        "causal": Case(variants.causal, causal),
        "sliding_window": Case(variants.sliding_window(1024), lambda q, k: window(q, k, 1024)),
        "dilated_window": Case(
            variants.dilated_window(512, 4), lambda q, k: window(q, k, 2048) & ((q ^ k) & 3 == 0)
        ),
        "prefix_lm": Case(variants.prefix_lm(prefix), lambda q, k: (k <= q) | (k < prefix)),
        "documents": documents(packed(length)),
        "global_window": Case(
            variants.global_window(512, np.arange(length) < 64),
            lambda q, k: (abs(q - k) <= 512) | (jnp.minimum(q, k) < 64),
        ),
        "neighbourhood": image(length, 13),
        "block_diffusion": Case(
            variants.block_diffusion(half, 32),
            lambda q, k: ((q ^ k) < 32) | ((k ^ half) < (q & half - 32)),
        ),
    }


def others(length: int) -> dict[str, Case]:
    ids = packed(length)
    return {
        "head_windows": Case(
            lambda b, h, q, k: (k <= q) & (q - k < 256 * (h + 1)), differs_by_head=True
        ),
        "strided_blocks": Case(
            lambda b, h, q, k: (k <= q) & (q // 512 % 4 == k // 512 % 4),
            lambda q, k: (k <= q) & ((q ^ k) & 3 * 512 == 0),
        ),
        "shuffled_ids": documents(np.random.default_rng(0).permutation(ids[-1] + 1)[ids]),
        "traced_ids": Case(variants.causal, causal, ids, are_ids_traced=True),
        "every_third": Case(
            lambda b, h, q, k: (k <= q) & (q - k < 2048) & ((q - k) % 3 == 0),
            lambda q, k: window(q, k, 2048) & (jnp.fmod(q - k, 3) == 0),
        ),
    }
