"""Which weights dropout keeps. test_formulas.py holds its values and gradients to float64."""

import functools

import jax
import numpy as np
import pytest

import flashlib
from flashlib.measure import pallas_calls
from tests.cases import Case
from tests.formulas import kept_weights

pytestmark = pytest.mark.usefixtures("strict_jax")
SHAPE = 3, 4, 256, 256


@functools.cache
def kept(rate=0.5, seed=0, shape=SHAPE, **options):
    return kept_weights(*shape, dropout_rate=rate, dropout_key=jax.random.key(seed), **options)


def assert_as_by_chance(is_kept, rate=0.5, axis=None):
    """Each mean is within five standard deviations of 1 - rate."""
    means = is_kept.mean(axis)
    deviation = (rate * (1 - rate) * means.size / is_kept.size) ** 0.5
    assert np.abs(means - (1 - rate)).max() < 5 * deviation


@pytest.mark.parametrize("rate", [0.001, 0.5, 0.9])
def test_the_rate(rate):
    assert_as_by_chance(kept(rate), rate)


@pytest.mark.parametrize("axis", [2, 3, (0, 1)])
def test_no_query_key_or_pair_is_favoured(axis):
    assert_as_by_chance(kept(), axis=axis)


@pytest.mark.parametrize("axis", range(4), ids=["sequences", "heads", "queries", "keys"])
def test_no_two_are_correlated(axis):
    rows = np.moveaxis(np.where(kept(), 1.0, -1.0), axis, 0).reshape(SHAPE[axis], -1)
    products = np.triu(rows @ rows.T, 1)
    assert np.abs(products).max() < 5.5 * rows.shape[1] ** 0.5


def test_no_head_is_another_shifted():
    """As it would be if a counter were a sum of indices. This tries every shift, its own too."""
    spectra = np.fft.rfft2(np.where(kept(), 1.0, -1.0).reshape(-1, *SHAPE[2:]))
    products = np.fft.irfft2(spectra[:, None] * spectra.conj())
    products[*np.diag_indices(len(spectra)), 0, 0] = 0
    assert np.abs(products).max() < 6.5 * 256 * 2**0.5  # a head meets itself twice at a half turn


@pytest.mark.parametrize("step", [1, 2, 128])
def test_three_corners_of_a_rectangle_do_not_tell_the_fourth(step):
    """As they would if a row's bits and a column's were only XORed."""
    rows = kept()[:, :, step:] ^ kept()[:, :, :-step]
    assert_as_by_chance(rows[..., step:] ^ rows[..., :-step])


def test_another_key_drops_other_weights():
    assert_as_by_chance(kept(seed=1) == kept(), axis=3)


def test_a_key_in_the_old_form_drops_the_same():
    old = kept_weights(*SHAPE, dropout_rate=0.5, dropout_key=jax.random.PRNGKey(0))
    assert (old == kept()).all()


def test_broadcast_dropout_has_one_pattern():
    shared = kept(broadcast_dropout=True)
    assert (shared == shared[0, 0]).all()
    assert_as_by_chance(shared[0, 0])


@pytest.mark.parametrize(
    ("queries", "implementation"), [(300, "xla"), (300, "pallas"), (3, "pallas")]
)
def test_both_passes_drop_the_same_on_any_back_end_and_tiling(queries, implementation, request):
    """With dO = I, dV is the weights transposed. Here two heads share V, so one has 2 I."""
    expected = kept(shape=(2, 2, queries, 380))
    request.getfixturevalue("small_chip")
    q, k = np.zeros((2, queries, 2, 8), "float32"), np.zeros((2, 380, 1, 8), "float32")
    v = np.tile(np.eye(380, dtype="float32")[:, None], (2, 1, 1, 1))
    d_out = np.tile(np.eye(queries, 380)[:, None] * [[1], [2]], (2, 1, 1, 1)).astype("float32")
    options = {"dropout_rate": 0.5, "dropout_key": jax.random.key(0)}

    @jax.jit
    def step(v):
        attend = functools.partial(flashlib.attention, implementation=implementation, **options)
        out, pullback = jax.vjp(functools.partial(attend, q, k), v)
        return attend(q, k, v), out, *pullback(d_out)

    kernels = list(pallas_calls(step.trace(v).jaxpr.jaxpr))  # a wider V would take the loops
    assert len(kernels) == (3 if implementation == "pallas" else 0)
    *outputs, dv = map(np.asarray, step(v))
    for out in outputs:
        np.testing.assert_allclose(190 * out.swapaxes(1, 2), expected, atol=1e-4)
    both_heads = expected[:, 0] + 2 * expected[:, 1]
    np.testing.assert_allclose(190 * dv[:, :, 0, :queries].mT, both_heads, atol=1e-4)


def test_a_rate_of_zero_needs_no_key_and_changes_nothing():
    (q, k, v, _), _ = Case(9, 9).arrays()
    lower = [
        jax.jit(functools.partial(flashlib.attention, **options)).lower(q, k, v).as_text()
        for options in (
            {},
            {"dropout_rate": 0},
            {"dropout_rate": 0.0, "dropout_key": jax.random.key(0)},
        )
    ]
    assert len(set(lower)) == 1
