"""The measuring path, on the CPU device and on devices and traces made here."""

import dataclasses
import functools
import gc
import types

import jax
import jax.numpy as jnp
import pytest

from flashlib import measure
from flashlib.measure import pricing, shaped
from flashlib.measure.device import timing
from flashlib.pallas_basics import pallas_matmul

X = shaped(256, 256, dtype="float32")
SQUARE = shaped(4096, 4096)
KERNEL = functools.partial(pallas_matmul, block_size=512)
TRACE = """
planes { name: "/host:CPU" lines { name: "XLA Modules" events { duration_ps: 9000000 } } }
planes {
  name: "/device:TPU:0"
  lines { name: "XLA Ops" events { duration_ps: 1000000 } }
  lines { name: "XLA Modules" events { duration_ps: 2000000 } events { duration_ps: 4000000 } }
}
"""


def test_a_run_is_labelled_with_its_device_and_its_clock():
    reading = measure.run(jnp.add, X, jnp.ones(X.shape))
    assert (reading.device, reading.time.label) == ("cpu", "measured")
    assert reading.time.method == "the median on cpu, by the wall clock"
    assert len(reading.times) >= 3
    assert min(reading.times) <= reading.time.value <= max(reading.times)
    assert (reading.footprint.value, reading.footprint.label) == (3 * 4 * 256**2, "compiled")


def test_a_trace_gives_the_times_of_whole_programs_on_the_chip():
    profile = jax.profiler.ProfileData.from_text_proto(TRACE)
    assert timing.program_times(profile) == pytest.approx([2e-6, 4e-6])


def test_a_program_on_another_chip_does_not_spoil_the_trace():
    other = """planes { name: "/device:TPU:3" lines {
        name: "XLA Modules" events { duration_ps: 7000000 } } }"""
    profile = jax.profiler.ProfileData.from_text_proto(other + TRACE)
    assert timing.program_times(profile) == pytest.approx([2e-6, 4e-6])


def test_a_run_leaves_no_program_loaded_and_the_callers_array_whole():
    def double(x, y):
        return 2 * x + y

    mine, client = jnp.ones(X.shape), jax.devices()[0].client
    measure.run(jnp.add, X, mine)  # the programs that make inputs do stay
    gc.collect()
    before = len(client.live_executables())
    assert measure.run(double, X, mine).time
    assert len(client.live_executables()) == before
    assert mine.sum() == mine.size


def test_a_run_takes_one_device_whatever_mesh_is_set():
    with jax.set_mesh(jax.make_mesh((8,), ("x",))):
        assert measure.run(jnp.add, X, X, device=jax.devices()[3]).time


def test_a_real_trace_is_read_and_one_with_no_tpu_in_it_gives_no_times(monkeypatch):
    call = functools.partial(jax.jit(jnp.exp), jnp.ones(8))
    assert timing._traced_times(call, 2) == []
    monkeypatch.setattr(timing, "program_times", lambda profile: [1.0, 1.0] * any(profile.planes))
    assert timing._traced_times(call, 2) == [1.0, 1.0]
    assert timing._traced_times(call, 3) == []
    monkeypatch.setattr(timing, "program_times", lambda profile: [0.0, 0.0])
    assert timing._traced_times(call, 2) == []


def test_running_out_of_memory_on_the_device_is_a_result(monkeypatch):
    def exhausted(call):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr(timing, "_wall_times", exhausted)
    assert measure.run(jnp.exp, X).failure.kind == "HBM"


def test_a_cpu_is_never_what_price_measures(monkeypatch):
    monkeypatch.setenv("FLASHLIB_COMPILER", "off")
    reading = measure.price(KERNEL, SQUARE, SQUARE)
    assert (reading.device, reading.time.label) == ("v5e", "estimated")


@pytest.fixture
def attach(monkeypatch):
    """Pretend that a device is attached. What runs on it is a small sum on the CPU."""
    monkeypatch.setenv("FLASHLIB_COMPILER", "off")
    on_cpu = measure.run(jnp.add, X, X)

    def attach(platform, kind):
        device = types.SimpleNamespace(platform=platform, device_kind=kind)
        monkeypatch.setattr(timing, "accelerator", lambda: device)
        monkeypatch.setattr(
            timing, "run", lambda *_, **__: dataclasses.replace(on_cpu, device=kind)
        )

    return attach


def test_on_a_tpu_price_measures_and_sets_the_estimate_beside_it(attach):
    attach("tpu", "TPU v5 lite")
    reading = measure.price(KERNEL, SQUARE, SQUARE, chip="v6e")
    assert (reading.device, reading.time.label) == ("TPU v5 lite", "measured")
    assert (reading.estimate.device, reading.estimate.time.label) == ("v5e", "estimated")
    assert reading.traffic.label == "estimated"


def test_a_failed_estimate_costs_only_the_estimate(attach, monkeypatch):
    attach("tpu", "TPU v5 lite")
    monkeypatch.setattr(pricing, "estimate", lambda *_, **__: 1 / 0)
    reading = measure.price(KERNEL, SQUARE, SQUARE)
    assert reading.time.label == "measured"
    assert reading.estimate.failure.kind == "unavailable"


def test_a_gpu_measures_plain_jax_and_estimates_a_tpu_kernel(attach):
    attach("gpu", "some GPU")
    assert measure.price(jnp.add, X, X).device == "some GPU"
    assert measure.price(KERNEL, SQUARE, SQUARE).device == "v5e"


def test_price_really_runs_on_the_attached_device(monkeypatch):
    monkeypatch.setattr(timing, "accelerator", lambda: jax.devices()[0])
    row = measure.price_version("tiled", measure.Workload(256, heads=2, dim=16, gradients=True))
    assert (row.reading.device, row.reading.time.label) == ("cpu", "measured")
