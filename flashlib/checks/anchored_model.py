"""The capstone's attention in float64, the mistakes that it can make, and two looks at its mask."""

import numpy as np

from flashlib.checks import evidence
from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import ROUGH, Case, Values, is_wrong
from flashlib.checks.pallas_rules import INTERPRETED, traced_afresh
from flashlib.checks.rubric import Mistake
from flashlib.checks.verdict import Diagnosis, given
from flashlib.checks.weights import read_weights
from flashlib.measure.reference import exact_softmax

# A wrong mask has no model, since what it does depends on the tiles that the answer skips.
MISTAKES: list[Mistake] = [
    ("no_cap", {"capped": lambda s, cap, scale: s * scale}),
    ("no_scale", {"capped": lambda s, cap, scale: cap * np.tanh(s / cap)}),
    ("scale_repeated", {"capped": lambda s, cap, scale: cap * np.tanh(s * scale**2 / cap)}),
    ("cap_before_scale", {"capped": lambda s, cap, scale: cap * np.tanh(s / cap) * scale}),
    ("cap_half_applied", {"capped": lambda s, cap, scale: cap * np.tanh(s * scale)}),
    ("cap_half_applied", {"capped": lambda s, cap, scale: np.tanh(s * scale / cap)}),
]


def anchored(
    q: Values,
    k: Values,
    v: Values,
    windows: Values,
    anchors: int,
    cap: float,
    block: int,
    capped: Function = lambda s, cap, scale: cap * np.tanh(s * scale / cap),
) -> Values:
    i, j = np.ogrid[: q.shape[1], : k.shape[1]]
    seen = (j <= i) & ((j < anchors) | (i - j < windows[:, None, None]))
    return exact_softmax(capped(q @ k.mT, cap, q.shape[2] ** -0.5), seen) @ v


def check_a_long_window(fn: Function) -> None:
    """A grid may be sized for the target's windows. With equal scores no N² model is needed."""
    length, block = 12288, 1024
    ramp = np.broadcast_to(np.linspace(0, 1, length, dtype="float32")[:, None], (1, length, 32))
    arrays = (0 * ramp, 0 * ramp, ramp, np.array([length], np.int32))
    case = Case("ordinary", arrays, (0, 2.0, block), keywords=INTERPRETED)
    with given(case):
        (got,) = Answer(traced_afresh(fn)).values(case)
        if (wrong := is_wrong(got, ramp / 2, ROUGH / 10)).any():
            raise Diagnosis("long_window_cut", query=np.argwhere(wrong)[0, 1])


def probe_anchored(answer: Answer, model: Function, case: Case) -> Diagnosis | None:
    """With equal scores, and values that each mark one key, the output is the keys' weights."""
    q, _, _, windows = case.arrays
    got, right = read_weights(answer, model, case.with_array(0, 0 * q))
    if not np.isfinite(got).all():
        return None
    if (is_misplaced := (got > 0) != (right > 0)).any():
        head, query, key = np.argwhere(is_misplaced)[0]
        stray, cap = got[head, query, key], case.settings[1]
        if stray and np.isclose(stray, np.exp(-cap) * got[head, query].max(), rtol=ROUGH):
            return Diagnosis("cap_after_mask")
        keys, wanted = (evidence.listed(np.flatnonzero(x[head, query] > 0)) for x in (got, right))
        place = {"head": head, "window": windows[head], "query": query}
        return Diagnosis("wrong_keys_in_head", **place, keys=keys, wanted=wanted)
    if np.allclose(got, right, rtol=ROUGH):
        return Diagnosis("right_keys_wrong_scores")
    return _uneven_weights(got, right)


def _uneven_weights(got: Values, right: Values) -> Diagnosis:
    head, query, _ = np.argwhere(~np.isclose(got, right, rtol=ROUGH))[0]
    weights = got[head, query]
    if not np.isclose(weights.sum(), 1, rtol=ROUGH):
        return Diagnosis("weights_do_not_sum", query=query, total=weights.sum())
    keys = evidence.listed(np.flatnonzero(weights > right[head, query]))
    return Diagnosis("keys_counted_again", query=query, keys=keys)
