"""A program's cost on a device that is here: run, timed and traced."""

import contextlib
import dataclasses
import functools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.pallas import tpu as pltpu

from flashlib.measure.calls import compiler_options, flat_call, footprint_of
from flashlib.measure.chips import MiB
from flashlib.measure.device import allocator, gpus
from flashlib.measure.reading import Failure, Quantity, Reading, memory_reading

FEWEST_CALLS, MOST_CALLS = 3, 20
SECONDS_A_PROGRAM = 1.0


def accelerator() -> Any | None:
    """The attached TPU or GPU, if there is one."""
    device = jax.local_devices()[0]
    return None if device.platform == "cpu" else device


def half_dtype() -> str:
    """The 16-bit float to time in: bfloat16, unless the attached GPU lacks it, as a T4 does."""
    return "float16" if gpus.lacks_bfloat16(accelerator()) else "bfloat16"


def run(
    fn: Callable[..., Any], *args: Any, device: Any | None = None, vmem_mib: int | None = None
) -> Reading:
    """Time `fn` on `device`, by default JAX's first. Stand-ins from `shaped` get random values."""
    fn, args = flat_call(fn, args)
    compiler_options(vmem_mib)  # a bad allowance is an error even where it has no effect
    device = device or jax.local_devices()[0]
    allowed = vmem_allowance(device, vmem_mib)
    options = compiler_options(allowed) if device.platform == "tpu" else {}
    with jax.set_mesh(None), jax.default_device(device):
        reading = _compile_and_time(fn, args, device, options)
    if allowed == vmem_mib:
        return reading
    note = f"vmem_mib={vmem_mib} was lowered to the {allowed} MiB that a {device.device_kind} has."
    return dataclasses.replace(reading, note=note)


def vmem_allowance(device: Any, vmem_mib: int | None) -> int | None:
    """What was asked for, or all the VMEM of a TPU that has less."""
    if vmem_mib is None or device.platform != "tpu":
        return vmem_mib
    chip = jax.sharding.AbstractDevice(device_kind=device.device_kind, num_cores=1, platform="tpu")
    mesh = jax.sharding.AbstractMesh((1,), ("chip",), abstract_device=chip)
    try:
        with jax.set_mesh(None), jax.sharding.use_abstract_mesh(mesh):
            return min(vmem_mib, pltpu.get_tpu_info().vmem_capacity_bytes // MiB)
    except ValueError:  # the chip is newer than this JAX
        return vmem_mib


def _compile_and_time(
    fn: Callable[..., Any], args: Sequence[Any], device: Any, options: dict[str, Any]
) -> Reading:
    try:
        here = jax.block_until_ready(jax.device_put(jnp.zeros((8,), "int32"), device)).sharding
    except RuntimeError as error:  # no verdict on this program: an earlier one may have halted it
        cause = Failure.from_error(error).message
        message = f"{device.device_kind} runs nothing now; restart the notebook. It says: {cause}"
        return Reading(device.device_kind, failure=Failure("unavailable", message))
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=here) for x in args]
    # A new function each time, or JAX's caches would keep the program loaded on the device.
    traced = jax.jit(functools.partial(fn)).trace(*shapes)
    note = " ".join(gpus.notes(device, traced.jaxpr, args)) if device.platform == "gpu" else ""
    reading, at_first = Reading(device.device_kind), allocator.counters(device)
    try:
        compiled = traced.lower().compile(options)
        if memory := compiled.memory_analysis():
            reading = memory_reading(
                reading.device, footprint_of(memory), memory.temp_size_in_bytes
            )
        with _on_device(args, here) as arrays:
            return dataclasses.replace(_timed(compiled, arrays, device, reading), note=note)
    except Exception as error:
        failure = Failure.from_error(error)
    if failure.kind == "HBM" and reading.footprint:
        resident = sum(x.nbytes for x in args if isinstance(x, jax.Array))
        failure = allocator.explained(failure, reading.footprint.value, at_first, resident)
    return Reading(device.device_kind, failure=failure, note=note)


@contextlib.contextmanager
def _on_device(args: Sequence[Any], here: Any) -> Iterator[list[Any]]:
    """What we made is freed at the end, even if a notebook keeps an interrupt's traceback."""
    with contextlib.ExitStack() as made:
        arrays = []
        for seed, x in enumerate(args):
            arrays.append(jax.device_put(_filled(x, seed), here))
            if isinstance(x, jax.ShapeDtypeStruct):
                made.callback(arrays[-1].delete)
        yield jax.block_until_ready(arrays)


def _timed(compiled: Any, arrays: Sequence[Any], device: Any, reading: Reading) -> Reading:
    call, before = functools.partial(compiled, *arrays), allocator.counters(device)
    results = jax.tree.leaves(jax.block_until_ready(call()))  # this also loads the program
    needs_more = not reading.temporaries or reading.temporaries.value > 0
    peak = allocator.own_peak(device, before, arrays, results, needs_more)
    del results  # a program that only just fits has no room for two sets
    times, clock = _wall_times(call), "the wall clock"
    if device.platform == "tpu" and (on_chip := _traced_times(call, len(times))):
        times, clock = on_chip, "the chip's own profiler"
    method = f"the median on {device.device_kind}, by {clock}"
    median = Quantity(statistics.median(times), "seconds", "measured", method)
    return dataclasses.replace(reading, time=median, times=tuple(times), device_peak=peak)


def _filled(x: Any, seed: int) -> Any:
    if not isinstance(x, jax.ShapeDtypeStruct):
        return x
    if jnp.issubdtype(x.dtype, jnp.floating):
        return jax.random.normal(jax.random.key(seed), x.shape, x.dtype)
    return jnp.zeros(x.shape, x.dtype)


def _wall_times(call: Callable[[], Any]) -> list[float]:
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
    return times if len(times) == calls and all(times) else []


def program_times(profile: Any) -> list[float]:
    """The seconds of each program that a trace shows, on the TPU that ran the most."""
    chips = [
        [event.duration_ns / 1e9 for event in line.events]
        for plane in profile.planes
        if plane.name.startswith("/device:TPU:")
        for line in plane.lines
        if line.name == "XLA Modules"
    ]
    return max(chips, key=len, default=[])
