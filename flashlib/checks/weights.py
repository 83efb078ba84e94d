"""Reads an attention answer's weights from outside, and says what is wrong with them.

The output is the weights times V. So if V is a piece of the identity, the output is the weights.
"""

import numpy as np

from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import ROUGH, Case, Values
from flashlib.checks.evidence import listed, tile_map
from flashlib.checks.verdict import Diagnosis

Q, V = 0, 2  # their places among the arrays
SLIGHT = 3 * ROUGH  # as a share of a weight


def probe_weights(answer: Answer, model: Function, case: Case) -> Diagnosis | None:
    level = case.with_array(Q, np.zeros_like(case.arrays[Q]))  # equal scores lay the mask bare
    for probed, explain in ((level, _of_the_mask), (case, _of_the_scores)):
        got, expected = read_weights(answer, model, probed)
        wrong = ~np.isclose(got, expected, rtol=SLIGHT, atol=1e-6)
        if wrong.any():
            if found := _of_the_sums(got, expected) or explain(got, expected, case.block):
                found.more = f"The wrong rows are those of queries {_rows(wrong)}."
                found.maps = [tile_map("the weights", wrong, case.block, axes=("query", "key"))]
            return found
    return None


def read_weights(answer: Answer, model: Function, case: Case) -> tuple[Values, Values]:
    """The answer's, which takes V only at the head's size, and the model's, which takes any."""
    v = case.arrays[V]
    *_, keys, dim = v.shape
    pieces = (np.eye(keys, dim, -n, v.dtype) + np.zeros_like(v) for n in range(0, keys, dim))
    got = np.concatenate([answer.values(case.with_array(V, x))[0] for x in pieces], axis=-1)
    return got[..., :keys], case.with_array(V, np.eye(keys)).in_float64(model)[0]


def _rows(wrong: Values) -> str:
    return listed(np.flatnonzero(wrong.any(axis=1)))


def _of_the_sums(got: Values, expected: Values) -> Diagnosis | None:
    sums = got.sum(axis=1)
    odd = np.flatnonzero(~np.isclose(sums, expected.sum(axis=1), atol=SLIGHT))
    if not len(odd):
        return None
    if not expected[odd].any():
        return Diagnosis("empty_row_wrong")
    if not np.nan_to_num(got[odd]).any():
        what = "NaN" if np.isnan(sums[odd[0]]) else "zeros"
        return Diagnosis("no_weights", queries=listed(odd), what=what)
    return Diagnosis("weights_do_not_sum", query=odd[0], total=sums[odd[0]])


def _of_the_mask(got: Values, expected: Values, block: int) -> Diagnosis:
    seen, visible = got > 1e-6, expected > 0
    if not (differs := seen != visible).any():
        query = np.flatnonzero(~np.isclose(got, expected, rtol=SLIGHT).all(axis=1))[0]
        is_heavy = got[query] > (1 + SLIGHT) * got[query, seen[query]].min()
        return Diagnosis("keys_counted_again", query=query, keys=listed(np.flatnonzero(is_heavy)))
    query = np.flatnonzero(differs.any(axis=1))[0]
    tiles = np.arange(got.shape[1]) // block
    # A mask would hide other keys from each query; a dropped tile is lost to all its queries.
    rows = slice(query // block * block, (query // block + 1) * block)
    is_dropped = not seen[rows][:, np.isin(tiles, tiles[differs[rows].any(axis=0)])].any()
    if is_dropped and not (seen & ~visible).any():
        return Diagnosis("tile_dropped", query=query, keys=listed(np.flatnonzero(differs[query])))
    keys, wanted = (listed(np.flatnonzero(x[query])) for x in (seen, visible))
    return Diagnosis("wrong_keys_seen", query=query, keys=keys, wanted=wanted)


def _of_the_scores(got: Values, expected: Values, block: int) -> Diagnosis | None:
    """Each query sees the right keys, and its weights sum to 1."""
    query = np.abs(got - expected).max(axis=1).argmax()
    keys = np.flatnonzero((got[query] > 1e-20) & (expected[query] > 0))
    if len(keys) < 4:
        return None
    yours, right = np.log(got[query, keys]), np.log(expected[query, keys])
    slope, shift = np.polyfit(right, yours, 1)
    if np.allclose(yours, slope * right + shift, atol=SLIGHT):
        return Diagnosis("scores_scaled", factor=slope) if abs(slope) > ROUGH else None
    in_one_tile = np.diff(keys // block) == 0
    if in_one_tile.any() and np.allclose(np.diff(yours - right)[in_one_tile], 0, atol=SLIGHT):
        return Diagnosis("tiles_misweighted")
    if len(twins := np.flatnonzero(np.isclose(expected, got[query], rtol=SLIGHT).all(axis=1))):
        return Diagnosis("rows_misplaced", query=query, other=twins[0])
    if np.allclose(np.sort(yours), np.sort(right), atol=SLIGHT):
        return Diagnosis("values_misplaced")
    return Diagnosis("wrong_scores")
