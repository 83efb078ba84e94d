"""Reads an attention answer's weights from outside, and says what is seen of them.

The output is the weights times V. So if V is a piece of the identity, the output is the weights.
"""

import numpy as np

from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import ROUGH, Case, Values, matches
from flashlib.checks.evidence import listed, tile_map
from flashlib.checks.verdict import Diagnosis

Q, V = 0, 2  # their places among the arrays
SLIGHT = 3 * ROUGH  # as a share of a weight


def probe_weights(answer: Answer, model: Function, case: Case) -> Diagnosis | None:
    level = case.with_array(Q, np.zeros_like(case.arrays[Q]))  # equal scores lay the mask bare
    for probed in (level, case):
        got, expected = _read_weights(answer, model, probed)
        if not matches([got @ case.arrays[V].astype(float)], answer.values(probed)[:1], ROUGH):
            return None  # its output is no weighted sum of V, so it has no weights to read
        if (wrong := ~np.isclose(got, expected, rtol=SLIGHT, atol=1e-6)).any():
            *head, query, _ = np.argwhere(wrong)[0]
            got, expected, wrong = (x[tuple(head)] for x in (got, expected, wrong))
            of_head = f" of head {head[0]}" if head else ""
            named = f"{query}{of_head}"
            found = _of_the_keys(got[query], expected[query], named) if probed is level else None
            found = found or _of_the_sum(got[query], expected[query], named)
            found = found or _of_the_scores(got, expected, case.block)
            found.maps = [
                tile_map(f"the weights{of_head}", wrong, case.block, axes=("query", "key"))
            ]
            return found
    return None


def _read_weights(answer: Answer, model: Function, case: Case) -> tuple[Values, Values]:
    """The answer's, which takes V only at the head's size, and the model's, which takes any."""
    v = case.arrays[V]
    *_, keys, dim = v.shape
    pieces = (np.eye(keys, dim, -n, v.dtype) + np.zeros_like(v) for n in range(0, keys, dim))
    got = np.concatenate([answer.values(case.with_array(V, x))[0] for x in pieces], axis=-1)
    return got[..., :keys], case.with_array(V, np.eye(keys)).in_float64(model)[0]


def _of_the_keys(got: Values, expected: Values, query: str) -> Diagnosis | None:
    """One query's weights, where all the scores are equal."""
    seen, visible = np.flatnonzero(got), np.flatnonzero(expected)
    if not np.array_equal(seen, visible):
        return Diagnosis("wrong_keys_seen", query=query, keys=listed(seen), wanted=listed(visible))
    if len(heavy := seen[got[seen] > got[seen].min() + SLIGHT * np.abs(got[seen]).min()]):
        return Diagnosis("keys_counted_again", query=query, keys=listed(heavy))
    return _of_the_sum(got, expected, query) or Diagnosis("wrong_values")


def _of_the_sum(got: Values, expected: Values, query: str) -> Diagnosis | None:
    if np.isclose(got.sum(), expected.sum(), atol=SLIGHT):
        return None
    return Diagnosis("weights_do_not_sum", query=query, total=got.sum(), wanted=expected.sum())


def _of_the_scores(got: Values, expected: Values, block: int) -> Diagnosis:
    """Two neighbours' weights are in the ratio exp(the step between their scores)."""
    with np.errstate(all="ignore"):
        yours, right = (np.diff(np.log(x), axis=1) for x in (got, expected))
    is_read = np.isfinite(yours) & np.isfinite(right)
    factor = yours[is_read] @ right[is_read] / (right[is_read] @ right[is_read] + 1e-30)
    is_scaled = np.allclose(yours[is_read], factor * right[is_read], atol=SLIGHT)
    if is_scaled and abs(factor - 1) > SLIGHT and factor:
        return Diagnosis("scores_scaled", factor=factor)
    in_a_tile = is_read & (np.arange(1, got.shape[1]) % block > 0)
    is_right_within = in_a_tile.any() and np.allclose(yours[in_a_tile], right[in_a_tile], 0, SLIGHT)
    return Diagnosis("tiles_misweighted" if is_right_within and not is_scaled else "wrong_weights")
