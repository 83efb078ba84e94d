"""The kernel for a few queries: its values in the interpreter, and its cost under the compiler."""

import functools

import jax
import numpy as np
import pytest
from jax.experimental.pallas import tpu as pltpu

import flashlib
from flashlib import measure
from flashlib.measure import shaped
from tests.cases import Case, with_nan_past
from tests.lowering import kernels_on
from tests.measure.compiling import (
    assert_lowers,
    by_compiler,
    needs_compiler,
    on_the_reference_stack,
)

pytestmark = pytest.mark.usefixtures("strict_jax")
FILLS = {"key_value_seq_lengths": np.array([700, 0, 193, 9999])}
LAST = {"is_causal": True, "query_offset": np.array([697, -1, 191, 384])}
WINDOW = {"local_window_size": (100, 0), "query_offset": np.array([257, -1])}
CASES = {
    "heads together": Case(1, 700, 4, heads=4, group=2, dim=128, logit=1000, options=FILLS),
    "three new tokens": Case(3, 700, 4, heads=2, group=3, dim=128, dtype="bfloat16", options=LAST),
    "heads apart": Case(2, 1700, 4, heads=3, group=2, dim=128, dim_v=64, options=FILLS | LAST),
    "narrow heads": Case(1, 3300, 1, heads=2, dim=64, options={"logit_softcap": 2.0}),
    "a window": Case(5, 260, 2, heads=8, dim=256, options=WINDOW | {"scale": -0.1}),
    "past the end": Case(
        1, 768, heads=2, dim=128, options={"local_window_size": (3, 0), "query_offset": 1024}
    ),
    "padded queries": Case(4, 300, 2, 2, dim=128, options={"query_seq_lengths": np.array([1, 4])}),
}


@pytest.mark.usefixtures("small_chip")
@pytest.mark.parametrize("name", CASES)
def test_values(name):
    step, arguments = CASES[name].program("pallas", gradients=False)
    assert "attention_decode" in str(jax.make_jaxpr(step)(*arguments))
    CASES[name].check("pallas", gradients=[False])


@pytest.mark.usefixtures("small_chip")
@pytest.mark.parametrize("name", ["padded queries", "past the end"])
def test_gradients_come_from_the_usual_kernels(name):
    step, arguments = CASES[name].program("pallas")
    assert "attention_decode" not in str(jax.make_jaxpr(step)(*arguments))
    CASES[name].check("pallas", gradients=[True])


@pytest.mark.usefixtures("small_smem")
def test_a_batch_whose_tables_do_not_fit_smem_goes_in_parts():
    CASES["three new tokens"].check("pallas", gradients=[False])


@pytest.mark.usefixtures("small_chip")
@pytest.mark.parametrize("name", ["heads together", "past the end"])
def test_no_read_of_uninitialised_memory_or_out_of_bounds(name):
    case = CASES[name]
    (q, k, v, _), _ = case.arrays()
    k, v = (with_nan_past(x, case.options.get("key_value_seq_lengths")) for x in (k, v))
    with pltpu.force_tpu_interpret_mode(pltpu.InterpretParams(uninitialized_memory="nan")):
        attend = functools.partial(flashlib.attention, implementation="pallas", **case.options)
        out = jax.jit(attend)(q, k, v)
    np.testing.assert_allclose(out, case.expected()[0], atol=1e-3)


def decode(q, k, v, fill, how):
    options = {"key_value_seq_lengths": fill}
    if how == "offset":
        options = {"is_causal": True, "query_offset": fill - 1}
    return flashlib.attention(q, k, v, **options)


@pytest.mark.parametrize(
    "how",
    [
        pytest.param("lengths", marks=() if measure.has_compiler() else on_the_reference_stack),
        pytest.param("offset", marks=needs_compiler),  # the record has only the other
    ],
)
def test_a_cache_is_read_once_in_place_and_only_where_it_is_filled(how):
    q, cache = shaped(8, 1, 32, 128), shaped(8, 32768, 8, 128)
    full, quarter = (
        by_compiler(functools.partial(decode, how=how), q, cache, cache, np.full(8, fill, "int32"))
        for fill in (32768, 8192)
    )
    size = 2 * cache.size * 2
    assert size / full.time.value >= 0.85 * measure.CHIPS["v5e"].hbm_rate
    assert full.temporaries.value < size / 1000
    assert quarter.traffic.value <= 0.3 * full.traffic.value


@pytest.mark.parametrize("how", ["lengths", "offset"])
def test_reading_a_cache_lowers_and_moves_only_its_filled_part(how):
    q, cache = shaped(8, 1, 32, 128), shaped(8, 32768, 8, 128)
    call = functools.partial(decode, how=how), q, cache, cache, np.full(8, 8192)
    assert kernels_on("v6e", *call) == 1
    assert measure.estimate(*call, using="trace").traffic.value == pytest.approx(2**28, rel=0.01)


OTHER_CACHES = {  # queries, heads, key heads and head size, and the chip to compile for
    (1, 12, 12, 64): "v5e",
    (3, 12, 2, 128): "v6e",
    (1, 24, 12, 128): "v5e",
    (8, 32, 8, 256): "v6e",
}


def nearly_full(queries, heads, key_heads, dim):
    q, cache = shaped(16, queries, heads, dim), shaped(16, 32768, key_heads, dim)
    return functools.partial(decode, how="offset"), q, cache, cache, np.full(16, 32000)


@needs_compiler
@pytest.mark.parametrize(("sizes", "chip"), OTHER_CACHES.items())
def test_other_caches_are_not_copied(sizes, chip):
    fn, q, k, v, fills = nearly_full(*sizes)
    reading = by_compiler(fn, q, k, v, fills, chip=chip)
    assert reading.traffic.value < 1.05 * 2 * k.size * 2


@pytest.mark.parametrize(("sizes", "chip"), OTHER_CACHES.items())
def test_other_caches_lower(sizes, chip):
    assert kernels_on(chip, *nearly_full(*sizes)) == 1


@pytest.mark.parametrize("dim", [1, 64])
def test_values_of_one_column_lower(dim):
    q, k, v = shaped(1, 4, 2, dim), shaped(1, 300, 2, dim), shaped(1, 300, 2, 1)
    assert_lowers(flashlib.attention, q, k, v)
