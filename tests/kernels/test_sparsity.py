"""What a `mask_mod` lets the kernels skip, and what that saves."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import flashlib
from flashlib import api, measure
from flashlib.kernels import intervals, lists, mods
from flashlib.kernels.visibility import CLEAR, GRAIN, HIDDEN, PARTIAL, Mask
from flashlib.measure.comparison.versions import sequence_first, with_gradients
from tests.kernels.conftest import SMALL

N = 1024
IDS = jnp.array([3, 0, 2, 1])[jnp.arange(N) // 300]
LAYOUT = jnp.eye(8, dtype=bool)[::-1]
# The second of each pair says whether bounds alone decide every square.
MASKS = {
    "causal": (lambda b, h, q, k: k <= q, True),
    "a window for each head": (lambda b, h, q, k: abs(q - k) < 200 * (h + 1), True),
    "stripes": (lambda b, h, q, k: (q + k) % 512 < 100, True),
    "a lookup by blocks": (lambda b, h, q, k: LAYOUT[q // 128, k // 128], True),
    "a disc": (lambda b, h, q, k: jnp.sqrt((q - k) ** 2 + (q - 500.0) ** 2) < 2000, True),
    "shuffled ids": (lambda b, h, q, k: IDS[q] == IDS[k], False),
    "a tree": (lambda b, h, q, k: (q ^ k) < 256, False),
    "sums that wrap round": (lambda b, h, q, k: q * 2**21 + k * 2**21 > 0, False),
}


def grains_of(mask_mod, is_static):
    def find():
        return mods.with_formula(Mask(N, N, (None, None)), mask_mod, pairs)

    pairs = mods.Pairs((1, 2, N, N), 0, jnp.float32)
    grains = jax.eval_shape(find).known.grains if is_static else find().grains
    return np.broadcast_to(grains, (1, 2, N // GRAIN, N // GRAIN))


@pytest.mark.parametrize("name", MASKS)
def test_a_static_mask_is_exact_and_a_traced_one_is_safe(name):
    mask_mod, is_tight = MASKS[name]
    seen = np.asarray(mask_mod(*jnp.indices((1, 2, N, N)))).reshape(1, 2, 8, GRAIN, 8, GRAIN)
    true = np.where(seen.all((3, 5)), CLEAR, np.where(seen.any((3, 5)), PARTIAL, HIDDEN))
    np.testing.assert_array_equal(grains_of(mask_mod, is_static=True), true)
    bounded = grains_of(mask_mod, is_static=False)
    assert ((bounded == true) | (bounded == PARTIAL)).all()
    assert (bounded == true).all() or not is_tight


FUNCTIONS = {
    "integers": lambda q, k: (
        *(q + k, q - k, q * k, -(q - k), abs(q - k), (q - k) ** 2, (q + k) ** 3, jnp.sign(q - k)),
        *(q // k, q % k, (q + k) % 7, (q + k) % 8, (q + k) // 4, (q + k) & 5, q ^ k, q >> (k & 3)),
        *(q & k, (q + k) & ~63, q | k, ~q, q << 3, q % -5, jnp.minimum(q, k), jnp.fmod(q, k)),
        *(jnp.where(q < k, q, -k), jnp.clip(q, k, 9), q == k, q != k, (q - k).astype(bool)),
    ),
    "floats": lambda q, k: (
        *(x := q / 4 - k, x * k, q / (k + 0.0), x**2, x**-1, jnp.log(x), jnp.sqrt(x), jnp.sin(x)),
        *(jnp.exp(x) * k, jnp.floor(x), x.astype(int), jnp.log(x) < 1, jnp.log(x) != 0, x % 3),
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_bounds_hold_every_value_in_their_ranges(name):
    rng, fn, pairs = np.random.default_rng(0), FUNCTIONS[name], mods.Pairs((1, 1, 1, 1), 0, "f4")
    centres = rng.choice([0, 0, 0, 30, 46341, 2**31 - 30, 30 - 2**31], (2, 3000, 1))
    values = (centres + rng.integers(-12, 12, (2, 3000, 1))).astype(np.int32)
    values = values + rng.integers(0, rng.choice([1, 4, 9], (2, 3000, 1)), (2, 3000, 16), np.int32)

    @jax.jit
    def escapes(q, k):
        found = []
        for n, true in enumerate(fn(q, k)):
            # q stands for the score, and k depends on it, so that nothing is worked out beforehand.
            jaxpr = jax.make_jaxpr(lambda q, _, __, ___, k, n=n: fn(q, k + 0 * q)[n])(*[0] * 5)
            formula = pairs.split(jaxpr)
            ends = [
                intervals.Range(x.min(1, keepdims=True), x.max(1, keepdims=True)) for x in (q, k)
            ]
            least, most = formula.program.run(intervals.step, *ends)
            is_anything = jnp.isnan(least) & jnp.isnan(most)
            found.append((~(is_anything | ((least <= true) & (true <= most)))).sum())
        return jnp.stack(found)

    assert not np.flatnonzero(escapes(*values)).tolist()


@pytest.mark.parametrize("length", [1, 2, 37, 256])
def test_a_traced_list_has_the_true_places_in_order(length):
    flags = np.random.default_rng(0).random((200, length)) < np.linspace(0, 1, 200)[:, None]
    for row, places in zip(flags, np.asarray(jax.jit(lists.places_of)(flags)), strict=True):
        assert places[: row.sum()].tolist() == np.flatnonzero(row).tolist()


def reading(length, has_gradients=True, heads=2, **options):
    fn = functools.partial(sequence_first, flashlib.attention, **options)
    arrays = [measure.shaped(1, heads, length, 128)] * (3 + has_gradients)
    fn = functools.partial(with_gradients, fn) if has_gradients else fn
    return measure.estimate(fn, *arrays, chip="v6e", using="trace")


def test_hidden_cells_cost_no_arithmetic_wherever_they_lie():
    scattered = reading(4096, mask_mod=lambda b, h, q, k: (q // 256 + k // 256) % 4 == 0)
    assert scattered.flops == reading(4096).flops / 4


def test_hidden_keys_are_not_fetched():
    """Beside Q and O, a block needs a short chunk of the first keys, and one of its own."""
    length, one_array = 2**17, 2**17 * 2 * 128 * 2
    both_ends = reading(length, False, mask_mod=lambda b, h, q, k: (k < 4) | (q // 256 == k // 256))
    assert both_ends.traffic.value < 6.5 * one_array
    first = reading(length, False, mask_mod=lambda b, h, q, k: k < 1000)
    assert first.traffic.value < 2.2 * one_array


def test_a_list_for_each_of_many_heads_fits_smem_at_131072_tokens():
    found = reading(2**17, heads=8, mask_mod=lambda b, h, q, k: (k <= q) & (q - k < 512 << h % 4))
    assert not found.failure and found.vmem and found.time


@pytest.mark.parametrize("implementation", ["xla", "pallas"])
@pytest.mark.parametrize(("dim", "wrap"), [(32, jax.jit), (128, lambda fn: fn)])
def test_a_key_that_the_formula_hides_from_all_may_hold_nan(implementation, dim, wrap, small_chip):
    q, k, v = np.random.default_rng(0).normal(size=(3, 1, 300, 2, dim)).astype("f4")
    is_real = jnp.arange(300) % 7 != 0
    attend = functools.partial(
        flashlib.attention,
        mask_mod=lambda b, h, q, k: is_real[k] & (k <= q - 20),
        implementation=implementation,
    )
    run = wrap(lambda k, v: with_gradients(attend, q, k, v, q))
    is_seen = (is_real & (jnp.arange(300) < 280))[:, None, None]
    spoilt = run(*(jnp.where(is_seen, x, jnp.nan) for x in (k, v)))
    jax.tree.map(np.testing.assert_array_equal, spoilt, run(k, v))


def test_heads_whose_tables_overflow_smem_take_several_kernels(small_chip, monkeypatch):
    rng = np.random.default_rng(0)
    q, k, v = (rng.normal(size=(2, 200, heads, 16)).astype("f4") for heads in (6, 3, 3))

    def run(implementation):
        window = functools.partial(
            flashlib.attention,
            mask_mod=lambda b, h, q, k: abs(q - k) < 10 * (h + b + 1),
            implementation=implementation,
        )
        return jax.jit(lambda: with_gradients(window, q, k, v, q))

    monkeypatch.setattr(api, "find_limits", lambda: SMALL._replace(smem=80))
    assert str(jax.make_jaxpr(run("pallas"))()).count("pallas_call") == 2 * 2 * 2
    close = functools.partial(np.testing.assert_allclose, atol=1e-5)
    jax.tree.map(close, run("pallas")(), run("xla")())
