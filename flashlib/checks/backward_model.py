"""The tiled backward pass as a learner might get it wrong, with a keyword for each mistake.

With no mistake, it gives the reference's values.
"""

import dataclasses
import itertools
from typing import Any

import numpy as np

from flashlib.checks.cases import Case, Values
from flashlib.checks.forward_model import CAUSAL, Variant, scale_of, visible
from flashlib.checks.inputs import normal
from flashlib.checks.rubric import Mistake
from flashlib.measure.reference import Visible, exact_attention, exact_gradients, exact_logsumexp


@dataclasses.dataclass(frozen=True)
class BackwardVariant(Variant):
    weights: str = "right"
    delta: str = "right"
    with_p: bool = True
    dq_scale: int = 1  # the power of the scale that each gradient gets
    dk_scale: int = 1
    keep_dq: int = 1  # 0 overwrites
    keep_dk: int = 1
    keep_dv: int = 1
    transposed: str = "kv"  # the gradients whose tile is transposed
    q_range: tuple[int, int | None] = (0, None)  # of the tiles that are visited
    k_range: tuple[int, int | None] = (0, None)


def model_backward(
    q: Values,
    k: Values,
    v: Values,
    out: Values,
    lse: Values,
    d_out: Values,
    block: int,
    **keywords: Any,
) -> tuple[Values, Values, Values]:
    r, scale = BackwardVariant(**keywords), q.shape[1] ** -0.5
    if r == BackwardVariant(causal=r.causal):
        return exact_gradients(q, k, v, d_out, _seen(len(q), len(k), r.causal))
    dq, dk, dv = (np.zeros_like(x) for x in (q, k, v))
    q_tiles = np.arange(len(q)).reshape(-1, block)[slice(*r.q_range)]
    k_tiles = np.arange(len(k)).reshape(-1, block)[slice(*r.k_range)]
    for i, j in itertools.product(q_tiles, k_tiles):
        s = q[i] @ k[j].T * scale_of(r.scale, q, k)
        seen = visible(r, i, j, block, None, 0)
        if not seen.any() and r.hidden_score < 0:
            continue
        p = _weights(r.weights, np.where(seen, s, r.hidden_score), lse[i])
        dp = d_out[i] @ v[j].T
        ds = (p if r.with_p else 1) * (dp - _delta(r.delta, p, dp, out[i], d_out[i]))
        dq[i] = r.keep_dq * dq[i] + ds @ k[j] * scale**r.dq_scale
        dk[j] = r.keep_dk * dk[j] + _transposed(ds, "k", r) @ q[i] * scale**r.dk_scale
        dv[j] = r.keep_dv * dv[j] + _transposed(p, "v", r) @ d_out[i]
    return dq, dk, dv


def _transposed(tile: Values, gradient: str, r: BackwardVariant) -> Values:
    return tile.T if gradient in r.transposed else tile


def _seen(queries: int, keys: int, causal: bool) -> Visible:
    return np.tri(queries, keys, dtype=bool) if causal else True


def _weights(how: str, s: Values, lse: Values) -> Values:
    if how == "per tile":
        return np.exp(s - np.logaddexp.reduce(s, axis=1, keepdims=True))
    return np.exp(s - {"right": lse[:, None], "along keys": lse[None], "bare": 0}[how])


def _delta(how: str, p: Values, dp: Values, out: Values, d_out: Values) -> Any:
    right = (out * d_out).sum(axis=1, keepdims=True)
    others = {
        "none": 0,
        "negative": -right,
        "along keys": right.T,
        "mean": right / out.shape[1],
        "all rows": right.sum(),
        "d_out alone": d_out.sum(axis=1, keepdims=True),
        "per tile": (p * dp).sum(axis=1, keepdims=True),
    }
    return others.get(how, right)


def with_forward_results(case: Case, causal: bool = False) -> Case:
    """(q, k, v) becomes (q, k, v, out, lse, d_out)."""
    q, k, v = case.arrays
    seen = _seen(len(q), len(k), causal)
    out, lse = exact_attention(q, k, v, seen), exact_logsumexp(q, k, seen)
    results = [out.astype("float32"), lse.astype("float32")]
    return dataclasses.replace(case, arrays=(*case.arrays, *results, *normal(q.shape, seed=2)))


WEIGHTS: list[Mistake] = [
    ("dv_overwritten", {"keep_dv": 0}),
    ("no_scale", {"scale": "none"}),
    ("backward_softmax_per_tile", {"weights": "per tile"}),
    ("wrong_scale", {"scale": "1/d"}),
    ("lse_unused", {"weights": "bare"}),
    ("lse_axis", {"weights": "along keys"}),
    ("transpose_missing", {"transposed": ""}),
    *(("end_tile_dropped", {"q_range": tiles}) for tiles in ((0, -1), (1, None))),
]
BACKWARD: list[Mistake] = [
    ("dq_unscaled", {"dq_scale": 0}),
    ("dk_overwritten", {"keep_dk": 0}),
    ("no_delta", {"delta": "none"}),
    *WEIGHTS,
    ("dk_unscaled", {"dk_scale": 0}),
    ("dq_overwritten", {"keep_dq": 0}),
    ("no_scale", {"scale": "none", "dq_scale": 0, "dk_scale": 0}),
    *(("scaled_twice", {"dq_scale": a, "dk_scale": b}) for a, b in ((2, 2), (2, 1), (1, 2))),
    ("delta_sign", {"delta": "negative"}),
    ("delta_per_tile", {"delta": "per tile"}),
    ("backward_softmax_per_tile", {"weights": "per tile", "delta": "per tile"}),
    *(("delta_wrong", {"delta": how}) for how in ("mean", "all rows", "d_out alone")),
    ("delta_axis", {"delta": "along keys"}),
    ("ds_without_p", {"with_p": False}),
    *(("transpose_missing", {"transposed": which}) for which in "kv"),
    *(("end_tile_dropped", {"k_range": tiles}) for tiles in ((0, -1), (1, None))),
]
CAUSAL_BACKWARD: list[Mistake] = [
    ("backward_softmax_per_tile", {"weights": "per tile"}),
    *BACKWARD,
    *(mistake for mistake in CAUSAL if mistake[0] != "mask_after_softmax"),
]
