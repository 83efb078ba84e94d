"""A kernel's scalar code, followed for all steps at once or for one at a time."""

import itertools
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from flashlib import measure
from flashlib.measure.jaxprs import scalars
from flashlib.measure.jaxprs.flattening import flatten
from flashlib.measure.trace import stepping
from tests.measure.trace.kernels import copying_rows, core_mesh, traced

X = measure.shaped(1024, 128, dtype=jnp.float32)
EDGES = [0, 1, 7, -1, -7, 2**30, 2**31 - 1, -(2**31) + 1]
OPERATIONS = [
    *(lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.lt, lax.eq),
    *(lax.bitwise_and, lax.bitwise_xor, operator.floordiv, operator.mod),
    lambda a, b: lax.select(~(a > b), lax.sign(a), -b),
    lambda a, b: (a + b).astype(jnp.uint32),
    lambda a, b: (a + b).astype(jnp.int32),
    lambda a, b: (a ^ b).astype(bool).astype(jnp.int32),
]


def in_python(body, *numbers):
    values = dict(zip(body.inputs, numbers, strict=True))
    for op in body.ops:
        given = [values[x] if x in values else scalars.constant(x).item() for x in op.inputs]
        names = dict(zip("abc", given, strict=False))
        code = scalars.in_python(op, list(names), f"slow(op, {', '.join(names)})")
        scope = {"U": scalars.UNKNOWN, "slow": scalars.evaluate_one, "op": op}
        values[op.outputs[0]] = eval(code, scope | names)
    return values[body.outputs[0]]


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_python_does_whole_numbers_as_jax_does(operation, dtype):
    a, b = np.array([pair for pair in itertools.product(EDGES, EDGES) if pair[1]]).astype(dtype).T
    body = flatten(jax.make_jaxpr(operation)(a[0], b[0]))
    found = [in_python(body, *pair) for pair in zip(a.tolist(), b.tolist(), strict=True)]
    assert found == jax.jit(operation)(a, b).tolist()
    assert in_python(body, scalars.UNKNOWN, 3) is scalars.UNKNOWN


def with_a_counter(count):
    """Copies 8 rows as often as `count(the last step's count, x_ref)` says."""

    def kernel(x_hbm, out_ref, counter):
        @pl.when(pl.program_id(0) == 0)
        def _():
            counter[0] = 1

        counter[0] = count(counter[0], out_ref)
        pl.loop(0, counter[0])(lambda _: pltpu.sync_copy(x_hbm.at[:8], out_ref))

    return pl.pallas_call(
        kernel,
        measure.shaped(8, 128, dtype=jnp.float32),
        grid=(5,),
        in_specs=[pl.BlockSpec(memory_space=pl.ANY)],
        scratch_shapes=[pltpu.SMEM((1,), jnp.int32)],
    )


def test_a_step_reads_what_the_last_one_stored():
    reading = traced(with_a_counter(lambda last, _: 3 * last % 7), X)
    assert reading.traffic.value == (3 + 2 + 6 + 4 + 5 + 1) * 4096  # and the output, once


def test_what_is_stored_from_data_is_not_known():
    reading = traced(with_a_counter(lambda last, ref: last + ref[...].sum().astype("int32")), X)
    assert reading.traffic is None and "a loop whose length depends" in reading.note


def test_an_endless_loop_costs_only_the_figures(monkeypatch):
    monkeypatch.setattr(stepping, "MOST_ENTRIES", 1000)
    endless = with_a_counter(lambda last, _: lax.while_loop(lambda n: n > 0, lambda n: n | 1, last))
    reading = traced(endless, X)
    assert reading.footprint and "too long to follow" in reading.note


@pytest.mark.parametrize(
    ("first", "words"),
    [
        (64, "copies from x_hbm past its end: positions 832 to 1,087 along axis 0, of 1,024"),
        (-8, "copies from x_hbm before its start: positions -8 to 247"),
    ],
)
def test_a_copy_that_leaves_its_ref_is_warned_of(first, words):
    reading = traced(copying_rows(first), X)
    assert words in reading.note and "pad the array" in reading.note and reading.time


def test_a_copy_that_ends_with_its_ref_is_not():
    assert traced(copying_rows(0), X).note == ""


def load(rows, x_ref, out_ref):
    out_ref[:256] = x_ref[rows]


def store(rows, x_ref, out_ref):
    out_ref[rows] = x_ref[:256]


def by_its_function(rows, x_ref, out_ref):
    pltpu.store(out_ref.at[rows], x_ref[:256])


def skipped(rows, x_ref, out_ref):
    pl.when(pl.program_id(0) < 3)(lambda: load(rows, x_ref, out_ref))


def dropped(rows, x_ref, out_ref):
    out_ref[:256] = lax.select(pl.program_id(0) < 3, x_ref[rows], x_ref[:256])


@pytest.mark.parametrize("is_in_order", [False, True])
@pytest.mark.parametrize(
    ("access", "words"),
    [
        (load, ["loads from x_ref"]),
        (store, ["stores into out_ref"]),
        (by_its_function, ["stores into out_ref"]),
        (skipped, []),
        (dropped, []),
    ],
)
def test_a_slice_past_the_end_is_warned_of_only_if_it_is_used(access, words, is_in_order):
    def kernel(x_ref, out_ref, counter):
        if is_in_order:
            counter[0] = 0
        access(pl.ds(pl.multiple_of(64 + 256 * pl.program_id(0), 8), 256), x_ref, out_ref)

    scratch = [pltpu.SMEM((1,), jnp.int32)]
    reading = traced(pl.pallas_call(kernel, X, grid=(4,), scratch_shapes=scratch), X)
    found = [warning.split(" past its end")[0] for warning in reading.warnings]
    assert found == [f"kernel {phrase}" for phrase in words]


def test_a_pipeline_may_round_its_last_block_up_to_whole_tiles():
    def kernel(x_hbm, out_hbm):
        spec = pl.BlockSpec((256, 128), lambda i: (i, 0))
        options = {"grid": (4,), "in_specs": [spec], "out_specs": [spec]}
        pltpu.emit_pipeline(lambda x, out: out.set(x[...]), **options)(x_hbm, out_hbm)

    x = measure.shaped(1001, 128, dtype=jnp.float32)
    reading = traced(pl.kernel(kernel, x, mesh=core_mesh(num_cores=1)), x)
    assert (reading.note, reading.traffic.value) == ("", 2 * 1008 * 128 * 4)


def test_a_table_that_comes_a_block_at_a_time_is_followed():
    def kernel(row, x_hbm, out_ref):
        pl.loop(0, row[0, 1])(lambda _: pltpu.sync_copy(x_hbm.at[:8], out_ref))

    def copies(counts):
        table = np.array([[[9, count]] for count in counts], np.int32)
        rows = pl.BlockSpec((None, 1, 2), lambda i: (2 * i, 0, 0), memory_space=pltpu.SMEM)
        specs = [rows, pl.BlockSpec(memory_space=pl.ANY)]
        out = measure.shaped(8, 128, dtype=jnp.float32)
        call = pl.pallas_call(kernel, out, grid=(2,), in_specs=specs)
        return traced(lambda x: call(table, x), X).traffic.value // 4096

    assert copies([3, 50, 4]) - copies([0, 0, 0]) == 3 + 4
