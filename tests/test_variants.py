"""Each recipe against a dense pattern that is built another way, from slices and NumPy's blocks."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import flashlib
from flashlib import variants

BATCH, HEADS, N = 2, 3, 24
CAUSAL = np.tri(N, dtype=bool)
IDS = np.random.default_rng(0).integers(-1, 3, (BATCH, N))
GLOBAL = np.stack([np.isin(np.arange(N), chosen) for chosen in ([0, 13], [23])])
DISTANCES = np.abs(np.subtract.outer(np.arange(N), np.arange(N)))


def everywhere(mod):
    """The function's value at every (b, h, q_idx, kv_idx), from calls on scalars."""
    indices = np.indices((BATCH, HEADS, N, N), np.int32)
    return jax.vmap(mod)(*indices.reshape(4, -1)).reshape(indices.shape[1:])


def diagonals(offsets):
    return sum(np.eye(N, k=offset) for offset in offsets).astype(bool)


def with_prefix(length):
    seen = CAUSAL.copy()
    seen[:, :length] = True
    return seen


def same_id(ids):
    members = np.eye(4)[ids]
    return members @ members.T > 0


def with_globals(radius, is_global):
    seen = diagonals(range(-radius, radius + 1))
    seen[is_global] = seen[:, is_global] = True
    return seen


def squares(height, width, size):
    def nearest(side):
        return [np.argsort(np.abs(np.arange(side) - i))[:size] for i in range(side)]

    rows, columns = (np.eye(side)[nearest(side)].sum(axis=1) for side in (height, width))
    return np.kron(rows, columns).astype(bool)


def diffusion(block):
    def spread(blocks):
        return np.kron(blocks, np.ones((block, block)))[: N // 2, : N // 2]

    own, earlier = spread(np.eye(N)), spread(np.tri(N, k=-1))
    return np.block([[own, earlier], [0 * own, own + earlier]]).astype(bool)


def for_each_sequence(pattern, values):
    return np.stack([pattern(x) for x in values])[:, None]


PATTERNS = {
    "causal": (lambda: variants.causal, CAUSAL),
    "a window": (lambda: variants.sliding_window(5), diagonals(range(-4, 1))),
    "a window of one": (lambda: variants.sliding_window(np.int64(1)), diagonals([0])),
    "a window beyond 32 bits": (lambda: variants.sliding_window(2**40), CAUSAL),
    "dilated": (lambda: variants.dilated_window(4, 3), diagonals([0, -3, -6, -9])),
    "a prefix": (lambda: variants.prefix_lm(7), with_prefix(7)),
    "an image": (lambda: variants.neighbourhood(4, 6, 3), squares(4, 6, 3)),
    "diffusion": (lambda: variants.block_diffusion(N // 2, 4), diffusion(4)),
    "diffusion, a short last block": (lambda: variants.block_diffusion(N // 2, 5), diffusion(5)),
    "diffusion, blocks of one": (lambda: variants.block_diffusion(N // 2, 1), diffusion(1)),
    "and": (
        lambda: variants.and_masks(variants.causal, variants.documents(IDS[0])),
        CAUSAL & same_id(IDS[0]),
    ),
    "or": (
        lambda: variants.or_masks(*(variants.dilated_window(2, step) for step in (1, 5, 7))),
        diagonals([0, -1, -5, -7]),
    ),
}
FROM_ARRAYS = {
    "a prefix": (variants.prefix_lm, np.array(7), with_prefix(7)),
    "prefixes": (variants.prefix_lm, np.uint8([0, 9]), for_each_sequence(with_prefix, [0, 9])),
    "shared ids": (variants.documents, IDS[0], same_id(IDS[0])),
    "ids": (variants.documents, IDS, for_each_sequence(same_id, IDS)),
    "shared globals": (
        lambda x: variants.global_window(0, x),
        GLOBAL[0],
        with_globals(0, GLOBAL[0]),
    ),
    "globals": (
        lambda x: variants.global_window(2, x),
        GLOBAL,
        for_each_sequence(lambda x: with_globals(2, x), GLOBAL),
    ),
}


def assert_pattern(seen, wanted):
    np.testing.assert_array_equal(seen, np.broadcast_to(wanted, seen.shape), strict=True)


@pytest.mark.parametrize("name", PATTERNS)
def test_a_mask_is_its_pattern(name):
    recipe, wanted = PATTERNS[name]
    assert_pattern(jax.jit(lambda: everywhere(recipe()))(), wanted)


@pytest.mark.parametrize("name", FROM_ARRAYS)
def test_a_mask_takes_numpy_jax_and_traced_arrays(name):
    recipe, array, wanted = FROM_ARRAYS[name]
    for known in (array, jnp.asarray(array)):
        assert_pattern(jax.jit(lambda x=known: everywhere(recipe(x)))(), wanted)
    assert_pattern(jax.jit(lambda x: everywhere(recipe(x)))(array), wanted)


@pytest.mark.parametrize("name", FROM_ARRAYS)
def test_a_numpy_array_is_not_traced_by_making_its_mask_under_jit(name):
    recipe, array, _ = FROM_ARRAYS[name]

    def trace():
        consts = jax.make_jaxpr(recipe(array))(0, 0, 0, 0).consts
        assert not any(isinstance(x, jax.core.Tracer) for x in consts)

    jax.jit(trace).trace()


@pytest.mark.parametrize(
    ("heads", "halvings"),
    [
        (1, [8]),
        (8, [1, 2, 3, 4, 5, 6, 7, 8]),
        (6, [2, 4, 6, 8, 1, 3]),
        (112, [*np.arange(1, 65) / 8, *np.arange(1, 96, 2) / 16]),  # the largest BLOOM
    ],
)
def test_alibis_slopes_are_blooms(heads, halvings):
    np.testing.assert_allclose(variants.alibi_slopes(heads), 0.5 ** np.array(halvings), rtol=1e-6)


def scores_after(score_mod, score=2.0):
    return everywhere(lambda *indices: score_mod(jnp.float32(score), *indices))


def test_alibi_takes_a_head_count_or_slopes_that_are_learnt():
    slopes = np.float32([1 / 16, 1 / 256, 1 / 4])
    wanted = 2 - slopes[:, None, None] * DISTANCES
    for given in (HEADS, slopes, jnp.bfloat16(slopes)):
        np.testing.assert_allclose(scores_after(variants.alibi(given))[1], wanted)
    gradient = jax.jit(jax.grad(lambda x: scores_after(variants.alibi(x)).sum()))(slopes)
    np.testing.assert_allclose(gradient, -BATCH * DISTANCES.sum())


def test_a_soft_cap_bends_scores_and_can_be_learnt():
    def capped(cap):
        return scores_after(variants.soft_cap(cap), 40.0)[0, 0, 0, 0]

    bent = np.tanh(40 / 30)
    np.testing.assert_allclose(capped(30), 30 * bent, rtol=1e-6)
    slope = bent - 40 / 30 * (1 - bent**2)
    np.testing.assert_allclose(jax.jit(jax.grad(capped))(30.0), slope, rtol=1e-5)


@pytest.mark.parametrize(
    ("recipe", "arguments", "message"),
    [
        (variants.sliding_window, [0], "size is 0; pass 1 or more"),
        (variants.sliding_window, [2.5], "size is 2.5; pass an int"),
        (variants.sliding_window, [(3, 0)], r"size is \(3, 0\); pass an int"),
        (jax.jit(variants.sliding_window), [4], "size is traced"),
        (variants.dilated_window, [4, 0], "dilation is 0"),
        (variants.prefix_lm, [[3, -1]], "pass lengths of 0 or more"),
        (variants.prefix_lm, [0.5], "pass integers"),
        (variants.prefix_lm, [IDS], r"pass \(\) or \(batch,\)"),
        (variants.documents, [IDS[None]], r"pass \(seq,\) or \(batch, seq\)"),
        (variants.documents, [IDS[0, :0]], r"ids has shape \(0,\)"),
        (variants.documents, [np.array([0, 2**32])], "holds 4294967296"),
        (variants.global_window, [-1, GLOBAL], "radius is -1; pass 0 or more"),
        (variants.global_window, [2, [0, 13]], "pass booleans"),
        (variants.neighbourhood, [4, 6, 2], "pass an odd number"),
        (variants.neighbourhood, [4, 6, 5], "fits in 4 × 6"),
        (variants.block_diffusion, [12, 0], "block is 0"),
        (variants.alibi, [0], "heads is 0"),
        (variants.alibi, [0.5], r"pass \(heads,\)"),
        (variants.soft_cap, [0], "above 0"),
        (variants.soft_cap, [np.inf], "finite"),
        (variants.and_masks, [], "got nothing"),
        (variants.or_masks, [[variants.causal]], "got list"),
    ],
)
def test_bad_sizes_are_refused(recipe, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        recipe(*arguments)


def test_the_module_needs_no_import_of_its_own():
    subprocess.run([sys.executable, "-c", "import flashlib; flashlib.variants.causal"], check=True)


@pytest.mark.parametrize(
    ("option", "make", "shape", "said"),
    [
        ("mask_mod", variants.documents, (7,), r"ids has shape \(7,\).*pass \(8,\)"),
        ("mask_mod", variants.documents, (2, 8), r"pass \(3, 8\)"),
        ("mask_mod", variants.prefix_lm, (2,), r"prefix .*pass \(3,\)"),
        ("score_mod", lambda x: variants.alibi(x / 2), (3,), r"slopes .*pass \(4,\)"),
    ],
)
def test_an_array_that_is_too_short_for_the_call_is_refused(option, make, shape, said):
    x = np.zeros((3, 8, 4, 2), "float32")
    with pytest.raises(ValueError, match=said):
        flashlib.attention(x, x, x, **{option: make(np.ones(shape, "int32"))})
