"""Both back ends against float64, with inputs that span several tiles, blocks and chunks."""

import jax
import numpy as np
import pytest
from jax.experimental.pallas import tpu as pltpu

from flashlib.kernels import plan
from tests.cases import Case, drawn

pytestmark = pytest.mark.usefixtures("small_chip", "strict_jax")
CAUSAL = {"is_causal": True}


@pytest.mark.parametrize("seed", range(16))
def test_any_shape_dtype_and_options(seed):
    case = drawn(seed, longest=768)
    case.check("xla")
    case.check("pallas")


@pytest.mark.parametrize("seed", range(100, 106))
def test_no_read_of_uninitialised_memory_or_out_of_bounds(seed):
    with pltpu.force_tpu_interpret_mode(pltpu.InterpretParams(uninitialized_memory="nan")):
        drawn(seed, longest=600).check("pallas")


@pytest.mark.parametrize("implementation", ["xla", "pallas"])
@pytest.mark.parametrize(
    "case",
    [
        Case(300, 1100, logit=1000),
        Case(700, 700, heads=2, group=2, logit=1000, options=CAUSAL),
        Case(1024, 300, dim=128, logit=1000, options=CAUSAL),
        Case(1280, 1280, options={"local_window_size": (300, 0)}),
        Case(512, 1100, options={"local_window_size": (256, 100), "query_offset": 640}),
        Case(
            1280, 1280, options={"segment_ids": np.repeat([[1, 2, 3, 0]], [600, 50, 530, 100], 1)}
        ),
        Case(260, 260, batch=5, options={"key_value_seq_lengths": np.array([260, 1, 0, 129, 7])}),
    ],
    ids=["large", "causal", "few keys", "window", "offset window", "packed", "too much for SMEM"],
)
def test_each_way_of_skipping(case, implementation):
    case.check(implementation)


@pytest.mark.parametrize(("heads", "group"), [(3, 1), (2, 2), (1, 6), (2, 3)])
def test_several_short_heads_in_one_step(heads, group):
    Case(100, 90, batch=2, heads=heads, group=group, options=CAUSAL).check("pallas")


def test_heads_too_large_for_vmem_take_the_loops():
    Case(3, 5, dim=4096).check("pallas")


def test_these_inputs_do_span_several_chunks_and_steps(monkeypatch):
    plans = []
    monkeypatch.setattr(
        plan, "Plan", lambda *a, make=plan.Plan, **k: plans.append(make(*a, **k)) or plans[-1]
    )
    step, arguments = Case(700, 700, options=CAUSAL).program("pallas")
    jax.eval_shape(step, *arguments)
    assert plans
    assert all(p.query_block < 700 and p.key_chunk < 700 for p in plans)
