import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from flashlib.measure import shaped
from flashlib.measure.compiler.program_key import program_key
from flashlib.measure.jaxprs import lowering
from flashlib.pallas_basics import pallas_matmul
from tests.measure.compiling import on_the_reference_stack, request_for

pytestmark = on_the_reference_stack  # no other makes keys
X = shaped(256, 256, dtype="float32")


def key_of(fn, *args, **how):
    request = request_for(fn, *args or [X], **how)
    try:
        return program_key(request, lowering.lower(request)[0])
    except lowering.LoweringError as error:
        return program_key(request, str(error))


def doubling(x_ref, out_ref):
    out_ref[...] = 2 * x_ref[...]


def blocked(kernel=doubling, rows=128, index=lambda i: (i, 0), **options):
    spec = pl.BlockSpec((rows, 256), index)
    return pl.pallas_call(kernel, X, grid=(2,), in_specs=[spec], out_specs=spec, **options)


@pytest.mark.parametrize("rows", [128, 12], ids=["lowered", "refused"])
def test_names_and_lines_do_not_count(rows):
    def twice(source, target):
        doubled = 2 * source[...]
        target[...] = doubled

    key = key_of(blocked(rows=rows))
    assert key == key_of(blocked(twice, rows)) == key_of(blocked(rows=rows, name="other"))
    assert key == key_of(lambda y: {"named result": blocked(rows=rows)(y)})


def test_nor_does_how_the_work_is_shared_among_jitted_functions():
    def step(x):
        return jnp.where(x > 0, pallas_matmul(x, x, 128), x)

    shared = jax.jit(step)
    ways = [
        lambda x: step(step(x)),
        lambda x: shared(shared(x)),
        jax.jit(lambda x: shared(step(x))),
    ]
    assert len(set(map(key_of, ways))) == 1


def test_all_that_the_compiler_or_the_replay_sees_counts():
    def tripling(x_ref, out_ref):
        out_ref[...] = 3 * x_ref[...]

    def gather(table, x):
        return x[table]

    table = np.arange(5000) % 256
    changed = np.where(np.arange(5000) == 2500, 0, table)  # where a printed array has "..."
    keys = [
        key_of(blocked()),
        key_of(blocked(tripling)),
        key_of(blocked(rows=64)),
        key_of(blocked(rows=12)),
        key_of(blocked(rows=20)),
        key_of(blocked(index=lambda i: (1 - i, 0))),
        key_of(blocked(input_output_aliases={0: 0})),
        key_of(blocked(compiler_params=pltpu.CompilerParams(vmem_limit_bytes=2**26))),
        key_of(blocked(compiler_params=pltpu.CompilerParams(dimension_semantics=["parallel"]))),
        key_of(blocked(), chip="v6e"),
        key_of(blocked(), vmem_mib=32),
        key_of(jax.jit(jnp.exp)),
        key_of(jax.jit(jnp.log)),
        key_of(jnp.exp, chips=2),
        key_of(jnp.exp, shaped(256, 256)),
        *(key_of(gather, t, X) for t in (table, changed, shaped(5000, dtype="int32"))),
        *(key_of(functools.partial(gather, t)) for t in (table, changed)),
    ]
    assert len(set(keys)) == len(keys)
