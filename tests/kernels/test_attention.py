"""Both back ends against float64, with inputs that span several tiles, blocks and chunks."""

import inspect
import itertools

import jax
import numpy as np
import pytest
from jax.experimental.pallas import tpu as pltpu

import flashlib
from flashlib.kernels import plan
from flashlib.measure import pallas_calls
from tests.cases import Case, drawn

pytestmark = pytest.mark.usefixtures("small_chip", "strict_jax")
CAUSAL = {"is_causal": True}


def scattered(*shape):
    return np.random.default_rng(0).random(shape) < 0.8


def documents(*rows):
    """Each row has the lengths of a sequence's documents. The last is padding, numbered zero."""
    return np.stack([np.repeat([*range(1, len(row)), 0], row) for row in rows])


# Every two options come together in one of these, and each without the other.
PAIRWISE = {
    "heads of one feature": Case(534, 256, heads=2, group=3, dim=1, dtype="float16"),
    "a whole mask": Case(
        523,
        523,
        batch=2,
        dim=192,
        dim_v=7,
        options={
            "is_causal": True,
            "scale": 0.3,
            "mask": scattered(2, 1, 523, 523),
            "query_seq_lengths": np.array([524, 301]),
            "key_value_seq_lengths": np.array([400, 523]),
            "local_window_size": 370,
        },
    ),
    "a negative scale and offset": Case(
        768,
        515,
        group=3,
        dim=64,
        dtype="bfloat16",
        options={
            "is_causal": True,
            "scale": -0.1,
            "mask": scattered(3, 1, 515),
            "segment_ids": (documents([400, 300, 68]), documents([130, 370, 15])),
            "query_offset": -256,
            "logit_softcap": 2.0,
        },
    ),
    "an offset for each sequence": Case(
        256,
        768,
        batch=2,
        heads=2,
        group=2,
        dim=128,
        bias_shape=(4, 1, 1),
        options={
            "is_causal": True,
            "query_seq_lengths": np.array([256, 77]),
            "key_value_seq_lengths": np.array([700, 769]),
            "segment_ids": (documents([200, 56], [9, 247]), documents([640, 128], [200, 568])),
            "query_offset": np.array([500, 191]),
        },
    ),
    "a whole bias": Case(
        600,
        600,
        dim=20,
        dim_v=128,
        dtype="float16",
        bias_shape=(1, 1, 600, 600),
        options={
            "scale": 0.3,
            "query_seq_lengths": np.array([555]),
            "local_window_size": (127, 200),
            "segment_ids": np.random.default_rng(0).integers(-1, 2, (1, 600)),
            "logit_softcap": 30,
        },
    ),
    "a column of a mask and a row of a bias": Case(
        300,
        700,
        batch=2,
        dim=128,
        dim_v=7,
        dtype="bfloat16",
        bias_shape=(700,),
        options={
            "mask": scattered(300, 1),
            "key_value_seq_lengths": np.array([650, 140]),
            "local_window_size": (0, 413),
            "query_offset": 128,
            "logit_softcap": 2.0,
        },
    ),
}
DEGENERATE = {
    "a scale of zero": Case(
        300, 71, bias_shape=(), options={"scale": 0.0, "mask": np.ones((1, 1), bool)}
    ),
    "one key": Case(
        251,
        1,
        batch=2,
        dtype="bfloat16",
        bias_shape=(251, 1),
        options=CAUSAL | {"query_offset": -200, "mask": np.c_[[True, False]][..., None, None]},
    ),
    "one query": Case(
        1,
        660,
        group=3,
        options={"mask": scattered(660), "segment_ids": (np.array([[2]]), documents([9, 600, 51]))},
    ),
}


@pytest.mark.parametrize("name", PAIRWISE | DEGENERATE)
def test_shapes_dtypes_and_options(name):
    (PAIRWISE | DEGENERATE)[name].check("xla", "pallas")


def test_these_cases_do_pair_every_two_options():
    given = [{*c.options, "bias" if c.bias_shape else None} for c in PAIRWISE.values()]
    others = {"query", "key", "value", "return_residual", "implementation"}
    # test_formulas.py draws these with the rest, and has a call with every option.
    others |= {"score_mod", "mask_mod", "sinks", "dropout_rate", "dropout_key", "broadcast_dropout"}
    options = inspect.signature(flashlib.attention).parameters.keys() - others
    for a, b in itertools.combinations(options, 2):
        assert len({(a in names, b in names) for names in given}) == 4, (a, b)


# A bias under a diagonal, lengths in a window, segments with a cap, and several heads to a step.
@pytest.mark.parametrize(
    ("seed", "gradients"), [(100, [True]), (102, [False]), (103, [True]), (105, [False, True])]
)
def test_no_read_of_uninitialised_memory_or_out_of_bounds(seed, gradients):
    with pltpu.force_tpu_interpret_mode(pltpu.InterpretParams(uninitialized_memory="nan")):
        drawn(seed, longest=600).check("pallas", gradients=gradients)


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
    ],
    ids=["large", "causal", "few keys", "window", "offset window", "packed"],
)
def test_each_way_of_skipping(case):
    case.check("xla", "pallas", gradients=[True])


@pytest.mark.usefixtures("small_smem")
def test_a_batch_whose_tables_do_not_fit_smem_goes_in_parts():
    case = Case(100, 260, batch=3, options={"key_value_seq_lengths": np.array([129, 0, 260])})
    step, arguments = case.program("pallas", gradients=False)
    assert len(pallas_calls(jax.make_jaxpr(step)(*arguments))) == 2
    case.check("pallas", gradients=[True])


@pytest.mark.parametrize(
    ("heads", "group", "gradients"), [(3, 1, False), (2, 2, True), (1, 6, True), (2, 3, False)]
)
def test_several_short_heads_in_one_step(heads, group, gradients):
    case = Case(100, 90, batch=2, heads=heads, group=group, options=CAUSAL)
    case.check("pallas", gradients=[gradients])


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
