"""Makes q, k and v on which the textbook backward pass gives wrong gradients in 16 bits."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

Heads = Float[np.ndarray, "b n h d"]
QKV = tuple[Heads, Heads, Heads]
DOCUMENT = 300  # tokens


def positions(k: Heads) -> Int[np.ndarray, "n 1 1"]:
    return np.arange(k.shape[1])[:, None, None]


def on_one_axis(q: Heads, k: Heads, v: Heads, added: np.ndarray | float) -> QKV:
    """The queries ignore that axis, so the weights stay spread however large it is."""
    q[..., 0], k[..., :1] = 0, k[..., :1] + added
    return q, k, v


def by_document(q: Heads, k: Heads, v: Heads, rng: np.random.Generator) -> QKV:
    ids = np.arange(k.shape[1]) // DOCUMENT
    return q, k + 40 * rng.normal(size=(ids[-1] + 1, 1, k.shape[3]))[ids], v


def with_a_favourite(
    q: Heads, k: Heads, v: Heads, rng: np.random.Generator, score: float = 12
) -> QKV:
    direction = rng.normal(size=q.shape[3])
    direction *= (score * q.shape[3] ** 0.5 / 1.5) ** 0.5 / np.linalg.norm(direction)
    k[:, 0], v[:, 0] = 1.5 * direction, 4 * v[:, 0]
    return q / 2 + direction, k, v


# Each takes Gaussian q, k and v, which it may write over, and a generator.
KINDS: dict[str, Callable[..., QKV]] = {
    "ordinary": lambda q, k, v, _: (q, k, v),
    "32 added to K and V": lambda q, k, v, _: (q, k + 32, v + 32),
    "200 added to K": lambda q, k, v, _: (q, k + 200, v),
    "a shift for each document": by_document,
    "one key takes the weight": with_a_favourite,
    "keys that drift": lambda q, k, v, _: on_one_axis(q, k, v, positions(k) * 60 / k.shape[1]),
    "one huge entry": lambda q, k, v, _: on_one_axis(q, k, v + 8, 10_000),
    "two kinds in turn": lambda q, k, v, _: (q, k + np.where(positions(k) % 2, 50, -50), v - 20),
}
