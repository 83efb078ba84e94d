"""Attention in float64 NumPy: what the checker, and the check of a chip's values, call right.

Any axes before the last two are batch axes. `visible` says which query sees which key; a count
above 1 stands for a key that is there that many times.
"""

import numpy as np
from jaxtyping import Float, Shaped

Visible = Shaped[np.ndarray, "#q #k"] | bool


def exact_softmax(
    s: Float[np.ndarray, "*b q k"], visible: Visible = True
) -> Float[np.ndarray, "*b q k"]:
    """A query that sees no key gets weights of zero."""
    s = np.where(visible, s, -np.inf)
    top = s.max(axis=-1, keepdims=True, initial=np.finfo(np.float64).min)
    weights = visible * np.exp(s - top)
    # The largest raw weight of a row is 1, so only an empty row's sum is raised.
    return weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1)


def exact_attention(
    q: Float[np.ndarray, "*b q d"],
    k: Float[np.ndarray, "*b k d"],
    v: Float[np.ndarray, "*b k e"],
    visible: Visible = True,
) -> Float[np.ndarray, "*b q e"]:
    return exact_softmax(_scores(q, k), visible) @ v


def exact_logsumexp(
    q: Float[np.ndarray, "*b q d"], k: Float[np.ndarray, "*b k d"], visible: Visible = True
) -> Float[np.ndarray, "*b q"]:
    with np.errstate(divide="ignore"):  # a hidden key's log is -inf, as it should be
        return np.logaddexp.reduce(_scores(q, k) + np.log(visible, dtype=np.float64), axis=-1)


def exact_gradients(
    q: Float[np.ndarray, "*b q d"],
    k: Float[np.ndarray, "*b k d"],
    v: Float[np.ndarray, "*b k e"],
    d_out: Float[np.ndarray, "*b q e"],
    visible: Visible = True,
) -> tuple[Float[np.ndarray, "*b q d"], Float[np.ndarray, "*b k d"], Float[np.ndarray, "*b k e"]]:
    """dQ, dK and dV."""
    p = exact_softmax(_scores(q, k), visible)
    dp = d_out.astype(np.float64) @ v.mT
    ds = p * (dp - (p * dp).sum(axis=-1, keepdims=True)) * q.shape[-1] ** -0.5
    return ds @ k, ds.mT @ q, p.mT @ d_out


def _scores(
    q: Float[np.ndarray, "*b q d"], k: Float[np.ndarray, "*b k d"]
) -> Float[np.ndarray, "*b q k"]:
    return q.astype(np.float64) @ k.mT * q.shape[-1] ** -0.5
