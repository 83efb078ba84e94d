"""The kernels under the real TPU compiler. Times are estimates from its schedule."""

import functools

import jax
import numpy as np
import pytest

import flashlib
from flashlib import measure
from flashlib.measure import Workload, shaped
from flashlib.measure.versions import sequence_first, with_gradients
from tests.cases import EDGE_CASES, Case, drawn
from tests.measure.compiling import needs_compiler

pytestmark = needs_compiler


def assert_compiles(case, chip, wrap=lambda fn: fn):
    step, arguments = case.program(None, wrap)
    leaves, tree = jax.tree.flatten(arguments)
    reading = measure.estimate(lambda *x: step(*tree.unflatten(x)), *leaves, chip=chip)
    assert reading.vmem, reading


def price(workload, *arrays, names=(), **options):
    def program(*args):
        traced = dict(zip(names, args[len(args) - len(names) :], strict=True))
        fn = functools.partial(sequence_first, flashlib.attention, **options, **traced)
        own = args[: len(args) - len(names)]
        return with_gradients(fn, *own) if workload.gradients else fn(*own)

    return measure.estimate(program, *workload.arguments, *arrays)


@pytest.mark.parametrize("chip", measure.CHIPS)
@pytest.mark.parametrize("name", EDGE_CASES)
def test_each_edge_case_compiles(name, chip):
    assert_compiles(EDGE_CASES[name], chip)


@pytest.mark.parametrize("seed", range(200, 208))
def test_any_shape_dtype_and_options_compile(seed):
    assert_compiles(drawn(seed, longest=600), ["v5e", "v6e"][seed % 2])


@pytest.mark.parametrize("chip", measure.CHIPS)
def test_a_million_tokens_in_packed_segments(chip):
    def step(q, k, v, d_out, ids):
        fn = functools.partial(flashlib.attention, is_causal=True, segment_ids=ids)
        return with_gradients(fn, q, k, v, d_out)

    x, ids = shaped(1, 2**20, 2, 128), shaped(1, 2**20, dtype="int32")
    assert measure.estimate(step, x, x, x, x, ids, chip=chip).vmem


def test_vmap_with_several_chunks_and_traced_lengths():
    def loss(q, k, v, n):
        return flashlib.attention(q, k, v, is_causal=True, key_value_seq_lengths=n).sum()

    q, k = shaped(3, 1, 128, 1, 128), shaped(3, 1, 40000, 1, 128)
    gradient = jax.vmap(jax.grad(loss, (0, 1, 2)))
    assert measure.estimate(gradient, q, k, k, shaped(3, 1, dtype="int32")).vmem


@pytest.mark.parametrize("precision", ["highest", "float32", "tensorfloat32"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_any_default_precision(precision, dtype):
    with jax.default_matmul_precision(precision):
        assert_compiles(Case(128, 128, dtype=dtype), "v5e")


@pytest.mark.parametrize("dim", [64, 128])
def test_temporaries_are_small_with_heads_first(dim):
    forward, both = (Workload(4000, heads=64, dim=dim, gradients=g) for g in (False, True))
    assert price(forward, is_causal=True).temporaries.value < 3 * forward.array_bytes / 10
    assert price(both, is_causal=True).temporaries.value <= 3 * both.array_bytes


def test_hidden_tiles_cost_no_matmul():
    workload, quarter = Workload(16384, heads=2), np.array([4096], np.int32)
    causal = price(workload, is_causal=True).time.value
    documents = np.arange(16384, dtype=np.int32)[None] // 1000
    for name, array, share in [
        ("segment_ids", documents, 0.2),
        ("query_seq_lengths", quarter, 0.15),
        ("key_value_seq_lengths", quarter, 0.5),
        ("query_offset", -2 * quarter - 1, 0.35),
    ]:
        assert price(workload, array, names=[name], is_causal=True).time.value < share * causal
    assert price(workload, local_window_size=(1023, 0)).time.value < 0.25 * causal


def test_under_shard_map():
    def sharded(fn):
        spec = jax.sharding.PartitionSpec("chip")
        return jax.shard_map(fn, in_specs=spec, out_specs=spec)

    case = Case(130, 130, bias_shape=(1, 1, 1, 130), options={"is_causal": True, "query_offset": 1})
    assert_compiles(case, "v5e", sharded)


def test_in_64_bit_mode():
    step, arguments = Case(130, 130, options={"query_offset": 1, "is_causal": True}).program(None)
    device = jax.sharding.AbstractDevice(device_kind="TPU v5 lite", num_cores=1, platform="tpu")
    mesh = jax.sharding.AbstractMesh((), (), abstract_device=device)
    with jax.enable_x64(), jax.sharding.use_abstract_mesh(mesh):
        lowered = jax.jit(step).trace(*arguments).lower(lowering_platforms=("tpu",))
    assert lowered.as_text().count("tpu_custom_call") == 2
