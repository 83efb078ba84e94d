"""The benchmark gives splash the same masks as flashlib, and its short cuts change no time."""

import jax
import numpy as np
import pytest
from jax.experimental.pallas.ops.tpu import splash_attention as splash

from benchmarks import best_splash, variant_masks

N = 4096
CASES = variant_masks.recipes(N) | variant_masks.others(N)
Q, K = np.ogrid[:N, :N]


def dense(case):
    return np.asarray(jax.jit(case.mask_mod)(0, 0, Q, K))


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.formula])
def test_splashs_formula_is_the_same_mask(name):
    case = CASES[name]
    seen = np.asarray(jax.jit(case.formula)(Q, K))
    if case.ids is not None and not case.are_ids_traced:
        seen = seen & (case.ids[Q] == case.ids[K])
    assert np.array_equal(seen, dense(case))


@pytest.mark.parametrize("name", ["documents", "block_diffusion"])
def test_a_surveyed_mask_gives_splash_the_tables_of_the_whole_one(name):
    surveyed, _ = best_splash.forms_of(CASES[name], N)["stored"]
    whole = splash.MultiHeadMask([splash.NumpyMask(dense(CASES[name]))])
    sizes = splash.BlockSizes(256, 512)
    got, wanted = (
        splash.make_splash_mha_single_device(mask, block_sizes=sizes).fwd_mask_info
        for mask in (surveyed, whole)
    )
    for table in ("block_mask", "data_next", "mask_next"):
        np.testing.assert_array_equal(getattr(got, table), getattr(wanted, table))
