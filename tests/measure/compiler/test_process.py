"""The worker's own steps, with CPU devices standing in for those that libtpu would give it."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from flashlib.measure import shaped
from flashlib.measure.compiler import process
from flashlib.measure.compiler.report import Report
from flashlib.measure.jaxprs import lowering
from flashlib.pallas_basics import pallas_matmul
from tests.measure.compiling import request_for
from tests.measure.test_estimating import SQUARE, gather

X = shaped(8, 1024, dtype="float32")


@pytest.fixture
def report_on(tmp_path, monkeypatch):
    def mesh_of(_, count):
        return jax.sharding.Mesh(np.array(jax.devices()[:count]), ("chip",))

    monkeypatch.setattr(process, "mesh_of", mesh_of)
    monkeypatch.setattr(process.cache, "_versions", list)
    return lambda *call, **how: process.report_on(request_for(*call, **how), tmp_path, tmp_path)


@pytest.mark.parametrize("chips", [1, 4])
def test_a_program_is_compiled_for_the_devices_and_shared_among_them(report_on, chips):
    assert report_on(jnp.exp, X, chips=chips).footprint == 2 * 4 * X.size / chips


def test_what_does_not_lower_is_reported_and_what_does_not_trace_is_raised(report_on):
    square = shaped(256, 256)
    kernel = functools.partial(pallas_matmul, block_size=128)  # which no CPU can take
    assert report_on(kernel, square, square).failure.kind == "refused"
    with pytest.raises(ValueError, match="must divide"):
        report_on(functools.partial(kernel, block_size=100), square, square)


@pytest.mark.parametrize(
    "call",
    [
        lambda order: (gather, order, SQUARE),
        lambda order: (functools.partial(gather, order), SQUARE),
    ],
    ids=["passed", "closed over"],
)
def test_kernels_with_different_tables_do_not_share_a_cached_report(report_on, monkeypatch, call):
    """jax 0.12 leaves a closed-over table out of the lowered text, as if it were an argument."""
    compiles = itertools.count(1)
    monkeypatch.setattr(process, "lower", lambda request, _: lowering.lower(request))
    monkeypatch.setattr(process, "_compile", lambda *_: Report(next(compiles), 0))
    # Longer than the grid needs, since a table of up to 1 KiB stays in the text.
    in_turn, all_the_same = np.arange(512) % 16, np.zeros(512, int)
    reports = [report_on(*call(order)) for order in (in_turn, all_the_same, in_turn)]
    assert [report.footprint for report in reports] == [1, 2, 1]
