"""What is skipped must be hidden, what is left unmasked must be seen, and little else is done."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from flashlib.kernels import arguments
from flashlib.kernels.plan import Plan
from flashlib.kernels.tiles import kinds_of_block
from flashlib.kernels.visibility import Mask
from tests.cases import Case, drawn


def spans_of(case, block):
    return np.asarray(jax.jit(lambda: traced_spans(case, block))())


def traced_spans(case, block):
    get, (batch, queries, keys) = case.options.get, (case.batch, case.queries, case.keys)
    band = get("is_causal", False), get("local_window_size"), get("query_offset", 0)
    mask = Mask(
        queries,
        keys,
        **arguments.band(*band, batch),
        query_lengths=arguments.lengths("", get("query_seq_lengths"), batch, queries),
        key_lengths=arguments.lengths("", get("key_value_seq_lengths"), batch, keys),
        **arguments.segments(get("segment_ids"), batch, queries, keys),
    )
    return jnp.broadcast_to(jnp.stack(mask.spans(block), -1), (batch, -(-queries // block), 4))


@pytest.mark.parametrize("seed", range(12))
def test_spans_hold_every_visible_key_and_their_clear_part_no_hidden_one(seed):
    case = drawn(seed, longest=1500)
    case.options.pop("mask", None)
    lengths = np.broadcast_to(case.options.get("query_seq_lengths", case.queries), case.batch)
    for seen, length, spans in zip(case.visible()[:, 0], lengths, spans_of(case, 128), strict=True):
        for block, (start, stop, clear_start, clear_stop) in enumerate(spans):
            rows = seen[:length][128 * block : 128 * (block + 1)]
            assert rows[:, start:stop].sum() == rows.sum()
            assert rows[:, clear_start:clear_stop].all()


def test_packed_documents_are_skipped_even_with_padding_numbered_zero():
    ids = np.repeat([[1, 2, 3, 0]], [512, 256, 200, 56], axis=1)
    spans = spans_of(Case(1024, 1024, options={"segment_ids": ids}), 256)[0]
    assert spans[:3].tolist() == [[0, 512, 0, 512], [0, 512, 0, 512], [512, 768, 512, 768]]
    assert spans[3, :2].tolist() == [768, 1024]


def test_a_window_becomes_two_staircases():
    plan = Plan(1024, 1024, 2048, 256, 1024, ahead=0, heads=1, sums_on_the_mxu=False)
    kinds = kinds_of_block(Mask(8192, 8192, (-1023, 0)), plan)
    assert (kinds.clear, kinds.tail, sorted(kinds.edges)) == ([], [], [-1024, 0])
    for tiles in kinds.edges.values():
        steps = [len(tile.keys) * len(tile.queries) // 256**2 for tile in tiles]
        assert sum(steps) == 10
        assert [n for n, tile in zip(steps, tiles, strict=True) if tile.masked] == [1] * 4
