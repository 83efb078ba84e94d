"""The strict interpreter stays on the CPU. A second CPU device plays the chip."""

import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import nbformat
import numpy as np
import pytest
from jax._src.interpreters import pxla
from jax.experimental import pallas as pl

from flashlib import classroom
from flashlib.pallas_backward import flash_attention
from tests.cells import run_cells
from tools import record

CPU, CHIP = jax.devices("cpu")[:2]


@pytest.fixture
def places(monkeypatch):
    """The devices of each program that calls back to Python, as the strict interpreter's do."""
    seen, execute = [], pxla.ExecuteReplicated.__call__

    def spy(program, *arrays):
        if program.has_host_callbacks:
            seen.extend(program.xla_executable.local_devices())
            seen.extend(d for x in arrays if isinstance(x, jax.Array) for d in x.devices())
        return execute(program, *arrays)

    monkeypatch.setattr(pxla.ExecuteReplicated, "__call__", spy)
    with jax.default_device(CHIP):
        yield seen


def add(x, y, rows=8, interpret=False):
    def kernel(x_ref, y_ref, out_ref):
        out_ref[...] = x_ref[...] + y_ref[...]

    spec = pl.BlockSpec((rows, 128), lambda i: (i, 0))
    shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return pl.pallas_call(
        kernel, shape, grid=(1,), in_specs=[spec] * 2, out_specs=spec, interpret=interpret
    )(x, y)


def on_the_chip():
    return jax.device_put(jnp.ones((8, 128)), CHIP)


def test_arrays_on_the_chip_are_moved_and_the_result_mixes_with_them(places):
    x = on_the_chip()
    total = classroom.strictly(functools.partial(add, rows=8), x, y=x)
    assert set(places) == {CPU}
    np.testing.assert_array_equal(total + x, 3)


@pytest.mark.skipif(
    getattr(jax.config, "jax_use_simplified_jaxpr_constants", True),
    reason="this JAX refuses a closed-over array that is committed elsewhere",
)
def test_so_are_arrays_that_the_function_closes_over_or_makes(places):
    x = on_the_chip()
    total = classroom.strictly(lambda interpret: add(x, jnp.ones((8, 128)), 8, interpret))
    assert set(places) == {CPU}
    np.testing.assert_array_equal(total, 2)


def test_works_where_jax_was_started_without_the_cpu():
    code = """
import jax
from jax._src import xla_bridge
from jax.experimental import pallas as pl

from flashlib.classroom import strictly

xla_bridge.register_backend_factory("chip", xla_bridge.make_cpu_client)
jax.config.update("jax_platforms", "chip")
x = jax.numpy.ones((8, 128))
assert "cpu" not in xla_bridge.backends()

def kernel(x_ref, out_ref):
    out_ref[...] = 2 * x_ref[...]

def double(x, interpret):
    return pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype), interpret=interpret)(x)

print((strictly(double, x) + x).max())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "3.0\n"


def test_refuses_another_interpreter():
    with pytest.raises(TypeError, match="leave out `interpret`"):
        classroom.strictly(add, interpret=True)


def test_lesson_05_finds_its_fault_on_the_cpu_and_can_go_on(places, capsys, caplog):
    run_cells("05", "import functools", "def total_kernel(", "for a TPU:", verdict=str)
    assert "Revisited block" in capsys.readouterr().out
    assert set(places) == {CPU}
    assert not caplog.records
    np.testing.assert_array_equal(classroom.strictly(add, on_the_chip(), on_the_chip()), 2)


def test_lesson_07_takes_its_gradients_on_the_cpu(places, capsys):
    names = run_cells("07", "import functools", "def gradients(")
    q, k, v = jax.device_put(classroom.random_head(128, 8, keys=256), CHIP)
    names |= {"flash_attention": flash_attention, "check_gradients": lambda _: None}
    run_cells("07", "strict interpreter:", **names, q=q, k=k, v=v, d_out=q)
    assert "strict interpreter: True" in capsys.readouterr().out
    assert set(places) == {CPU}


def test_no_notebook_starts_the_strict_interpreter_itself():
    culprits = {
        record.name_of(path)
        for path in [*record.notebooks(), *record.ROOT.glob("exercises/*.ipynb")]
        for cell in nbformat.read(path, as_version=4).cells
        if cell.cell_type == "code"
        and any(name in cell.source for name in ("InterpretParams", "tpu_interpret_mode"))
    }
    assert not culprits, "call it through classroom.strictly"
