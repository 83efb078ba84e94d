import jax
import jax.numpy as jnp
import numpy as np
import pytest

from flashlib import measure
from flashlib.classroom import strictly
from flashlib.measure import shaped
from flashlib.paged import paged_decode, pages_to_hold
from tests import reference
from tests.measure.compiling import assert_lowers

PAGE_SIZE, POOL_SIZE = 32, 12
OWNED = [[9, 2, 7, 4], [9, 2, 0], [5, 11], [3], [6]]  # the first two share two pages
FILLS = np.array([128, 75, 64, 1, 0], np.int32)


def scattered(dtype="float32"):
    """Whole caches, and pools that hold their filled tokens and NaN in every other slot."""
    q, *caches, _ = reference.make_inputs(3, 128, 16, dim_v=24, logit=100, lead=(5,), dtype=dtype)
    q, *caches = map(np.array, (q, *caches))
    for x in caches:
        x[1, :64] = x[0, :64]
    pools = [np.full((POOL_SIZE, PAGE_SIZE, x.shape[2]), np.nan, x.dtype) for x in caches]
    for pool, x in zip(pools, caches, strict=True):
        for b, fill in enumerate(FILLS):
            for n in range(fill):
                pool[OWNED[b][n // PAGE_SIZE], n % PAGE_SIZE] = x[b, n]
    return q, caches, pools


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_shuffled_and_shared_pages(dtype):
    q, (k, v), pools = scattered(dtype)
    out, lse = map(np.asarray, strictly(paged_decode, q, *pools, pages_to_hold(OWNED, 4), FILLS))
    for b, fill in enumerate(FILLS[:-1]):
        reference.assert_output(out[b], q[b], k[b, :fill], v[b, :fill])
        np.testing.assert_allclose(lse[b, :, 0], reference.weights(q[b], k[b, :fill])[1], 1e-4)
    assert not out[-1].any()


def test_one_width_of_table_after_another():
    q, (k, v), pools = scattered()
    for columns in (2, 4, 1):
        fill, table = columns * PAGE_SIZE, np.array([OWNED[0][:columns]])
        out, _ = paged_decode(q[:1], *pools, table, np.array([fill]), interpret=True)
        reference.assert_output(out[0], q[0], k[0, :fill], v[0, :fill])


def test_the_strict_interpreter_stops_at_a_spare_entry_outside_the_pool():
    q, _, pools = scattered()
    table = pages_to_hold(OWNED, 4).at[3, 2].set(POOL_SIZE)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?i)out.of.bounds"):
        strictly(paged_decode, q, *pools, table, FILLS)


def test_spare_entries_repeat_the_last_page():
    assert pages_to_hold([[5, 2, 7], [5, 0], [3]], 3).tolist() == [[5, 2, 7], [5, 0, 0], [3, 3, 3]]


@pytest.mark.parametrize("pages", [[], [1, 2, 3]])
def test_a_row_that_is_empty_or_too_long_is_refused(pages):
    with pytest.raises(ValueError, match=f"has {len(pages)} pages; give each 1 to 2"):
        pages_to_hold([[0], pages], 2)


def test_bad_input_is_refused():
    q, _, (k_pages, v_pages) = scattered()
    good = {"q": q, "k_pages": k_pages, "v_pages": v_pages, "fills": FILLS}
    good["table"] = table = pages_to_hold(OWNED, 4)
    for change, error, words in [
        ({"q": q[0]}, ValueError, "two pools"),
        ({"v_pages": v_pages[:5]}, ValueError, "two pools"),
        ({"v_pages": v_pages[:, :8]}, ValueError, "the length of v"),
        ({"table": table[:2]}, ValueError, "each of the 5 sequences"),
        ({"table": table[:, 0]}, ValueError, "each of the 5 sequences"),
        ({"table": table[:, :0]}, ValueError, "each of the 5 sequences"),
        ({"fills": FILLS[:2]}, ValueError, "each of the 5 sequences"),
        ({"table": table.astype(jnp.float32)}, TypeError, "pass integers"),
    ]:
        with pytest.raises(error, match=words):
            paged_decode(**good | change, interpret=True)


def a_quarter_full(group, page_size):
    owned = np.random.default_rng(0).permutation(64 * 8192 // page_size).reshape(64, -1)
    pool, table = (
        shaped(owned.size, page_size, 128),
        pages_to_hold(owned.tolist(), 4 * len(owned.T)),
    )
    return paged_decode, shaped(64, group, 128), pool, pool, table, np.full(64, 8192, np.int32)


def test_only_the_pages_in_use_are_fetched():
    reading = measure.estimate(*a_quarter_full(4, 2048), using="trace")
    assert reading.traffic.value == pytest.approx(2**30 / 4, rel=0.02)


def test_it_lowers_for_one_query_head_and_small_pages():
    assert_lowers(*a_quarter_full(1, 128), kernels=1)
