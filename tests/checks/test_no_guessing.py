"""Slips whose symptoms other mistakes share. Each is told the truth, and no more than is proved."""

import itertools
import math
import re

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import flashlib
from flashlib.checks import checking
from flashlib.checks.cases import ROUGH, Case
from flashlib.checks.evidence import shown
from flashlib.checks.matching import explanation
from flashlib.checks.rubric import Outcome
from flashlib.checks.verdict import Diagnosis
from tests.checks.verdicts import failure_of, notes_of
from tools import answers

OFFSET, STARTS = "len(k) - len(q), q", "offset + i * block_size, j * block_size"
SLICED_BY_QUERY = (
    *("def sweep(q_tile):", "def sweep(i):\n        q_tile = q_tiles[i]"),
    *("p @ v_tile", "p @ v[i * block_size : (i + 1) * block_size]"),
    *("lax.map(sweep, q_tiles)", "jnp.stack([sweep(i) for i in range(len(q_tiles))])"),
)
V_IN_ORDER = "[rows, keys, pl.BlockSpec((block_size, d), lambda i, step, _: (step, 0))]"

# The exercise, the slip, what is found, and words that would be untrue of it.
SLIPS = [
    ("prefill_attention", (OFFSET, "len(q) - len(k), q"), "offset_negated block_skipped", r"\.at"),
    (
        "prefill_attention",
        (STARTS, "i * block_size, offset + j * block_size"),
        "offset_negated block_skipped",
        r"\.at",
    ),
    ("prefill_attention", (OFFSET, "len(k), q"), "no_mask?", "not applied"),
    (
        "prefill_attention",
        ("out_ref, *", "out_ref, lse_ref, *"),
        "state_refs_miscounted",
        "block's",
    ),
    ("prefill_attention", ("j == pl.num_programs(1) - 1", "j == i"), "written_too_early", "skip"),
    ("prefill_attention", (")(q, k, v)", ")(q, k, v),"), "wrong_count", "passed"),
    ("fast_window", ("jnp.maximum(i - reach + step, 0)", "step"), "block_skipped", "mask"),
    (
        "fast_window",
        ("(i - j) * block_size", "(step - reach) * block_size"),
        "last_tile_only?",
        "reset",
    ),
    ("tiled_attention", SLICED_BY_QUERY, "values_follow_queries", "transpos"),
    ("tiled_attention", ("return (new_m,", "return (m,"), "last_tile_only?", "reset"),
    ("windowed_tiles", ("step(j, state)", "step(state, j)"), "step_arguments_swapped", "No cause"),
    ("window_attention", ("(distance >= 0) & ", ""), "no_mask?", "computes"),
    ("chat_ranges", ("return start, stop", "return stop, start"), "wrong_order all_zero?", r"\.at"),
    ("sparse_attention", ("[rows, keys, keys]", V_IN_ORDER), "block_not_fetched", "mask|k_ref"),
]


@pytest.mark.parametrize(("name", "changes", "found", "untrue"), SLIPS)
def test_a_slip_is_not_blamed_on_another(name, changes, found, untrue):
    failure = failure_of(name, answers.edited(name, *changes))
    assert notes_of(failure) == set(found.split()), failure
    assert not re.search(untrue, str(failure)), failure


def test_a_kernel_whose_out_shape_is_a_list_is_told_that_it_returns_one():
    listed = ("jax.ShapeDtypeStruct(q.shape, q.dtype)", "[jax.ShapeDtypeStruct(q.shape, q.dtype)]")
    answer = answers.edited("prefill_attention", *listed, "specs=follows_i", "specs=[follows_i]")
    assert "of one item" in str(failure_of("prefill_attention", answer))
    assert failure_of("mxu_cycles", lambda queries, keys, dim: [1]).mistakes == ("wrong_count",)


@pytest.mark.parametrize(
    ("rounding", "more", "near"),
    list(itertools.product([math.floor, math.ceil], [-1, 0, 1], [1, 2])),
)
def test_a_wrong_count_of_partial_tiles_gets_its_evidence_and_no_cause(rounding, more, near):
    def partial_tiles(length, window, block_size):
        tiles = length // block_size
        return near * tiles + (tiles - rounding(window / block_size) + more)

    failure = failure_of("partial_tiles", partial_tiles)
    assert notes_of(failure) == {"wrong_values?"}
    assert re.search(r"It is right on \d+ of the \d+ inputs tried", str(failure))


@pytest.mark.parametrize(
    ("fill", "found"), [(0, "all_zero? wrong_keys_seen?"), (jnp.nan, "not_finite?")]
)
def test_all_zeros_or_all_nan_proves_nothing(fill, found):
    failure = failure_of("tiled_attention", lambda q, k, v, block_size: jnp.full(q.shape, fill))
    assert notes_of(failure) == set(found.split())


def test_a_scan_that_really_carries_a_number_is_not_said_to_have_swapped_it():
    def chunked_attention(q, k, v, chunk_size):
        def step(carry, pieces):
            return carry, pieces[0] @ k

        return lax.scan(step, 0, (q.reshape(-1, chunk_size, q.shape[1]),))[1]

    assert notes_of(failure_of("chunked_attention", chunked_attention)) == {"product_shapes?"}


def test_rounding_to_the_nearest_is_not_taken_for_two_other_mistakes():
    def spill_length(batch, heads):
        return 2 ** round(math.log2(2**25 / batch / heads) / 2)

    assert failure_of("spill_length", spill_length).mistakes == ("unnamed",)


def test_an_exercises_own_mistake_goes_first_and_any_other_must_be_the_only_one():
    mistakes = [("no_scale", {"a": 1}), ("own", {"b": 1}), ("no_max", {"c": 1})]

    def found(fits):
        return set(getattr(explanation(mistakes, fits, in_pairs=True), "notes", ()))

    assert found(lambda keywords: True) == {"own"}
    assert found(lambda keywords: keywords.keys() in ({"a"}, {"c"})) == set()
    assert found(lambda keywords: keywords.keys() == {"a", "b"}) == {"no_scale", "own"}
    assert found(lambda keywords: len(keywords) == 2) == set()


def test_with_no_cause_it_says_what_is_right_where_to_look_and_the_next_hint(monkeypatch):
    monkeypatch.setattr(checking, "_hints_read", {})
    answer = answers.edited("causal_chunks", "<= start +", "<= 2 * start +")
    for level in (1, 2, 3, 3):
        *evidence, look, hint = str(failure_of("causal_chunks", answer)).splitlines()
        assert hint == f'For a hint, run flashlib.hint("causal_chunks", {level}).'
        flashlib.hint("causal_chunks", level)
    assert "It is right in rows 0 to 31" in "".join(evidence)
    assert look.startswith(
        "No cause is proved. It may help to look at the mask of the second chunk"
    )


def test_what_is_seen_at_a_score_of_zero_is_not_claimed_for_all_equal_scores():
    answer = answers.edited("tiled_attention", "/ math.sqrt(d)", "/ math.sqrt(d) * k_tile[0, 0]")
    assert "With q = 0, so that every score is 0" in str(failure_of("tiled_attention", answer))


def test_an_error_shows_the_shapes_on_its_line():
    failure = failure_of("naive_attention", answers.edited("naive_attention", "k.T", "k"))
    assert "The shapes there: q (96, 24), k (128, 24)." in str(failure)


def test_a_row_is_called_right_only_by_its_own_size_and_the_words_say_by_what_measure():
    expected = np.array([[100.0, 1.0], [1.0, 0.5], [100.0, 1.0]])
    got = expected + np.array([[0, 0.5], [0, 0.5], [50, 0]])
    failure = Outcome(Case("ordinary", (), tolerance=ROUGH), [got], [expected])
    (words,) = shown(Diagnosis(), failure, ["the output"]).findings
    assert words.endswith("It is right, to within 1% of the largest value, in row 0.")
