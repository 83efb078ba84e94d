"""The capstone's attention in float64, the mistakes that it can make, and its longest window."""

import numpy as np

from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import ROUGH, Case, Values, is_wrong
from flashlib.checks.forward_model import skipping
from flashlib.checks.pallas_rules import INTERPRETED, traced_afresh
from flashlib.checks.rubric import Mistake
from flashlib.checks.verdict import Diagnosis, given
from flashlib.measure.reference import exact_softmax

MISTAKES: list[Mistake] = [
    ("no_cap", {"capped": lambda s, cap, scale: s * scale}),
    ("no_scale", {"capped": lambda s, cap, scale: cap * np.tanh(s / cap)}),
    ("scale_repeated", {"capped": lambda s, cap, scale: cap * np.tanh(s * scale**2 / cap)}),
    ("cap_before_scale", {"capped": lambda s, cap, scale: cap * np.tanh(s / cap) * scale}),
    *skipping(
        [
            *(("window_off_by_one", {"wider": n}) for n in (1, -1)),
            *(("anchors_off_by_one", {"anchored": lambda a, n=n: a + n}) for n in (1, -1)),
            ("anchors_unseen", {"anchored": lambda a: 0}),
            ("anchors_seen_early", {"is_early": True}),
            ("mask_off_by_one", {"diagonal": -1}),
            ("cap_after_mask", {"caps_hidden": True}),
        ]
    ),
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
    wider: int = 0,
    anchored: Function = lambda anchors: anchors,
    is_early: bool = False,
    diagonal: int = 0,
    caps_hidden: bool = False,
    skips: bool = False,  # the tiles that the right mask hides
) -> Values:
    i, j = np.ogrid[: q.shape[1], : k.shape[1]]
    is_anchor, is_near = j < anchored(anchors), i - j < windows[:, None, None] + wider
    seen = ((j <= i + diagonal) & (is_anchor | is_near)) | (is_early & is_anchor)
    s = capped(q @ k.mT, cap, q.shape[2] ** -0.5)
    if caps_hidden:
        s, seen = np.where(seen, s, -cap), np.ones_like(seen)
    if skips:
        i, j = i // block, j // block
        nearest = (i - j - 1) * block + 1
        seen = seen & (j <= i) & ((j * block < anchors) | (nearest < windows[:, None, None]))
    return exact_softmax(s, seen) @ v


def check_a_long_window(fn: Function) -> None:
    """A grid may be sized for the target's windows. With equal scores no N² model is needed."""
    length, block = 10240, 1024
    ramp = np.broadcast_to(np.linspace(0, 1, length, dtype="float32")[:, None], (1, length, 40))
    arrays = (0 * ramp, 0 * ramp, ramp, np.array([length], np.int32))
    case = Case("ordinary", arrays, (0, 2.0, block), keywords=INTERPRETED)
    with given(case):
        (got,) = Answer(traced_afresh(fn)).values(case)
        if (wrong := is_wrong(got, ramp / 2, ROUGH / 10)).any():
            raise Diagnosis("long_window_cut", query=np.argwhere(wrong)[0, 1])
