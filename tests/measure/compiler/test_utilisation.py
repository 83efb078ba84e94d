import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from flashlib import measure
from flashlib.measure import shaped
from flashlib.pallas_forward import pallas_attention
from tests.measure.compiling import assert_lowers, by_compiler, needs_compiler

KERNEL = jax.vmap(functools.partial(pallas_attention, block_q=256, block_k=512))
ARRAYS = [shaped(16, 8192, 128)] * 3


def test_the_kernel_lowers():
    assert_lowers(KERNEL, *ARRAYS, kernels=1)


@needs_compiler
def test_the_units_add_up_to_the_kernels_arithmetic_and_traffic():
    chip = measure.CHIPS["v5e"]
    reading = by_compiler(KERNEL, *ARRAYS)
    busy = measure.units_in_use(KERNEL, *ARRAYS, using="compiler").busy
    seconds = reading.time.value
    arithmetic = measure.Workload(8192, heads=16).least.flops / chip.peak_flops
    assert np.mean(busy["MXU"]) == pytest.approx(100 * arithmetic / seconds, rel=0.1)
    copying = reading.traffic.value / chip.hbm_rate
    assert np.mean(busy["DMA"]) == pytest.approx(100 * copying / seconds, rel=0.1)
    assert busy["MXU"][0] == 0 < busy["DMA"][1]


@needs_compiler
def test_plain_jax_has_no_schedule():
    with pytest.raises(RuntimeError, match="no Pallas kernel"):
        measure.units_in_use(jnp.exp, shaped(8, 128), using="compiler")


@needs_compiler
def test_several_chips_each_hold_their_share():
    x = shaped(4, 8192, 128)
    assert by_compiler(jnp.exp, x, chips=8).footprint.value == pytest.approx(2**21, rel=0.01)


def test_chips_that_cannot_share_are_refused():
    x = shaped(4, 8192, 128)
    with pytest.raises(ValueError, match="pass 1, 2, 4 or 8"):
        measure.estimate(jnp.exp, x, chips=3)
    with pytest.raises(ValueError, match="8 chips cannot share axis 0"):
        measure.estimate(jnp.exp, x, chips=8, split_axis=0)
