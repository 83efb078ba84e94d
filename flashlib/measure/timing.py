"""A program's cost on a device that is here: run, timed and traced."""

import dataclasses
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from flashlib.measure.calls import check_arrays, compiler_options, footprint_of, without_interpreter
from flashlib.measure.estimating import memory_reading
from flashlib.measure.reading import Failure, Quantity, Reading

FEWEST_CALLS, MOST_CALLS = 3, 20
SECONDS_A_PROGRAM = 1.0


def accelerator() -> Any | None:
    """The attached TPU or GPU, if there is one."""
    device = jax.local_devices()[0]
    return None if device.platform == "cpu" else device


def run(
    fn: Callable[..., Any], *args: Any, device: Any | None = None, vmem_mib: int | None = None
) -> Reading:
    """Time `fn` on `device`, by default JAX's first. Stand-ins from `shaped` get random values."""
    check_arrays(args)
    fn, device = without_interpreter(fn), device or jax.local_devices()[0]
    here = jax.device_put(0, device).sharding
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=here) for x in args]
    options = compiler_options(vmem_mib) if device.platform == "tpu" else {}
    traced = jax.jit(fn).trace(*shapes)
    try:
        compiled = traced.lower().compile(options)
        arrays = [jax.device_put(_filled(x, seed), here) for seed, x in enumerate(args)]
        times = _wall_times(lambda: compiled(*arrays))
    except Exception as error:
        return Reading(device.device_kind, failure=Failure.from_error(error))
    on_chip = (
        _traced_times(lambda: compiled(*arrays), len(times)) if device.platform == "tpu" else []
    )
    times, clock = (on_chip, "the chip's own trace") if on_chip else (times, "the wall clock")
    method = f"the median on {device.device_kind}, by {clock}"
    return dataclasses.replace(
        _memory(compiled, device),
        time=Quantity(statistics.median(times), "seconds", "measured", method),
        times=tuple(times),
    )


def _filled(x: Any, seed: int) -> Any:
    if not isinstance(x, jax.ShapeDtypeStruct):
        return x
    if jnp.issubdtype(x.dtype, jnp.floating):
        return jax.random.normal(jax.random.key(seed), x.shape, x.dtype)
    return jnp.zeros(x.shape, x.dtype)


def _wall_times(call: Callable[[], Any]) -> list[float]:
    jax.block_until_ready(call())  # the first call also loads the program
    times: list[float] = []
    while len(times) < (MOST_CALLS if sum(times) < SECONDS_A_PROGRAM else FEWEST_CALLS):
        start = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    return times


def _traced_times(call: Callable[[], Any], calls: int) -> list[float]:
    """Times on the chip itself, free of dispatch; none unless the trace shows each call once."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            with jax.profiler.trace(folder):
                for _ in range(calls):
                    jax.block_until_ready(call())
            (trace,) = Path(folder).rglob("*.xplane.pb")
            times = program_times(jax.profiler.ProfileData.from_file(str(trace)))
    except Exception:  # whatever the profiler's trouble, the wall clock still stands
        return []
    return times if len(times) == calls else []


def program_times(profile: Any) -> list[float]:
    """The seconds of each program that a trace shows on a TPU."""
    return [
        event.duration_ns / 1e9
        for plane in profile.planes
        if plane.name.startswith("/device:TPU:")
        for line in plane.lines
        if line.name == "XLA Modules"
        for event in line.events
    ]


def _memory(compiled: Any, device: Any) -> Reading:
    reading = Reading(device.device_kind)
    if memory := compiled.memory_analysis():
        reading = memory_reading(
            device.device_kind, footprint_of(memory), memory.temp_size_in_bytes
        )
    if peak := (device.memory_stats() or {}).get("peak_bytes_in_use"):
        method = "since this process began; may miss temporaries"
        return dataclasses.replace(reading, device_peak=Quantity(peak, "bytes", "measured", method))
    return reading
