"""A stand-in for an attached TPU or GPU, for tests only. Its figures are made up.

    with attached("v6e") as host:   # or any other name in KINDS
        rows = measure.compare(...)

In a notebook's kernel, with the repository on `sys.path`, this line lasts until the kernel ends:

    from tests.stand_in import attach; host = attach("v6e")

The seam is the name `jax` in measure's timing.py and pricing.py, so all of their code runs.
To every other module the machine is still a CPU. Nothing is executed: a program's memory is the
record's, or else the trace's, and its time is `host.kind.slowdown` times the estimate for
`host.kind.model`. The check of values before results are saved is made up too.

The library's kernels with gradients are not in the record, and take seconds to trace at each
length. So lesson 07's stand in for them, or on a GPU its loop, unless `attached` is given
traces_the_library=True.

While it is attached, `time.perf_counter()` is a fake clock, which `host.now` also gives. It starts
at 0, and only compiling (COMPILE_SECONDS) and running (DISPATCH_SECONDS more than the program's
time) advance it. Call it as `time.perf_counter()`: a name imported earlier is the real clock.
"""

import contextlib
import dataclasses
import functools
import inspect
import math
import time
import weakref
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import pallas as pl

from flashlib.measure import estimating, pricing
from flashlib.measure.chips import CHIPS, GiB, MiB
from flashlib.measure.comparison import results_file
from flashlib.measure.comparison.correctness import ValueCheck
from flashlib.measure.comparison.versions import VERSIONS, Version
from flashlib.measure.compiler import recorded
from flashlib.measure.device import timing
from flashlib.measure.jaxprs.lowering import as_if_on

COMPILE_SECONDS, DISPATCH_SECONDS, CHECK_SECONDS = 2.0, 65e-6, 3.0
# As XLA words it, when it compiles for compute capability 7.5.
NO_BF16 = "UNIMPLEMENTED: Unsupported algorithm on the current device(s): ALG_DOT_BF16_BF16_F32"


@dataclasses.dataclass(frozen=True)
class Kind:
    device_kind: str
    model: str  # the chip whose estimates its figures are made from
    slowdown: float
    hbm_bytes: float
    vmem_bytes: int = 128 * MiB
    count: int = 1
    platform: str = "tpu"
    compute_capability: str = ""


KINDS = {
    "v5e": Kind("TPU v5 lite", "v5e", 1.25, 15.75 * GiB),
    "v6e": Kind("TPU v6 lite", "v6e", 1.25, 31.24 * GiB),
    "eight v5e": Kind("TPU v5 lite", "v5e", 1.25, 15.75 * GiB, count=8),
    "unknown": Kind("TPU v3", "v5e", 0.7, 30.75 * GiB, vmem_bytes=16 * MiB),
    "gpu": Kind(
        "NVIDIA A100-SXM4-40GB", "v5e", 0.6, 30 * GiB, platform="gpu", compute_capability="8.0"
    ),
    "t4": Kind("Tesla T4", "v5e", 4, 11 * GiB, platform="gpu", compute_capability="7.5"),
}


def _exhausted(message):
    return jax.errors.JaxRuntimeError(f"RESOURCE_EXHAUSTED: {message}")


def _out_of_vmem(size, limit):
    return _exhausted(
        "Ran out of memory in memory space vmem while allocating on stack. Scoped allocation with "
        f"size {size / MiB:.2f}M and limit {limit / MiB:.2f}M exceeded scoped vmem limit."
    )


def _size(x):
    return math.prod(x.shape) * jnp.dtype(x.dtype).itemsize


def _as_on_a_tpu(x):
    """The figures are made from a TPU's, whose 16-bit float is bfloat16."""
    return x.update(dtype=jnp.bfloat16) if x.dtype == jnp.float16 else x


class Device:
    """An allocator. As on a TPU, a program's temporaries are reserved while it is loaded."""

    num_cores = 1

    def __init__(self, kind, number):
        self.kind, self.id = kind, number
        self.platform, self.device_kind = kind.platform, kind.device_kind
        self.compute_capability = kind.compute_capability
        self.sharding = jax.sharding.make_single_device_sharding(jax.devices("cpu")[0])
        self.buffers, self.loaded = weakref.WeakSet(), weakref.WeakSet()
        self.peak_in_use = self.peak_reserved = 0
        self.has_halted = False  # as after a kernel that read out of bounds

    @property
    def in_use(self):
        return sum(buffer.nbytes for buffer in self.buffers)

    @property
    def reserved(self):
        return max((program.temporaries for program in self.loaded), default=0)

    def memory_stats(self):
        return {
            "bytes_in_use": self.in_use,
            "peak_bytes_in_use": self.peak_in_use,
            "bytes_reserved": self.reserved,
            "peak_bytes_reserved": self.peak_reserved,
            "bytes_limit": int(self.kind.hbm_bytes),
        }

    def allocate(self, size):
        if self.has_halted:
            raise jax.errors.JaxRuntimeError("FAILED_PRECONDITION: The program has halted.")
        free = self.kind.hbm_bytes - self.in_use - self.reserved
        if size > free and self.platform == "gpu":
            raise _exhausted(f"Out of memory while trying to allocate {size / GiB:.2f}GiB.")
        if size > free:
            raise _exhausted(
                f"Error allocating device buffer: Attempting to allocate {size / GiB:.2f}G. That "
                f"was not possible. There are {free / GiB:.2f}G free.; (0x0x0_HBM0)"
            )
        buffer = Buffer(self, size)
        self.buffers.add(buffer)
        self.peak_in_use = max(self.peak_in_use, self.in_use)
        return buffer

    def load(self, program):
        free = self.kind.hbm_bytes - self.in_use
        if program.temporaries > free:
            raise _exhausted(
                "Error loading program 'jit_program': Attempting to reserve "
                f"{program.temporaries / GiB:.2f}G at the bottom of memory. That was not possible. "
                f"There are {free / GiB:.2f}G free, 0B reserved, and {free / GiB:.2f}G reservable."
            )
        self.loaded.add(program)
        self.peak_reserved = max(self.peak_reserved, self.reserved)


class Buffer:
    def __init__(self, device, nbytes):
        self.device, self.nbytes, self.sharding = device, nbytes, device.sharding

    def on_device_size_in_bytes(self):
        return self.nbytes

    def delete(self):
        self.device.buffers.discard(self)


@dataclasses.dataclass(eq=False)
class Program:
    host: "Host"
    device: Device
    arguments: int
    results: int
    temporaries: int
    seconds: float

    def memory_analysis(self):
        return SimpleNamespace(
            argument_size_in_bytes=self.arguments,
            output_size_in_bytes=self.results,
            alias_size_in_bytes=0,
            temp_size_in_bytes=self.temporaries,
        )

    def __call__(self, *buffers):
        assert all(buffer.device is self.device for buffer in buffers)
        if self.device.platform == "tpu":
            self.device.load(self)
        result = self.device.allocate(self.results)
        if self.device.platform == "gpu":
            self.device.allocate(self.temporaries)  # and freed at once
        self.host.now += DISPATCH_SECONDS + self.seconds
        self.host.calls.append((self.device.id, self.seconds))
        return result


class _Over:
    """A module, with some of its names replaced."""

    def __init__(self, module, **names):
        self.__dict__.update(names, _module=module)

    def __getattr__(self, name):
        return getattr(self._module, name)


def _arguments_of_price():
    frame = inspect.currentframe()
    while frame and frame.f_code is not pricing.price.__code__:
        frame = frame.f_back
    return frame.f_locals if frame else {}


def _asked_of_price():
    """A device is never told the allowance that `price` was given; a model is."""
    return {"vmem_mib": given["vmem_mib"]} if (given := _arguments_of_price()) else {}


@functools.cache
def _small_jaxpr(has_kernel):
    x = jax.ShapeDtypeStruct((8, 128), "float32")
    return jax.make_jaxpr(pl.pallas_call(lambda *refs: None, x) if has_kernel else jnp.exp)(x)


def _frozen(x):
    if isinstance(x, functools.partial):
        return _frozen((x.func, x.args, tuple(x.keywords.items())))
    return tuple(map(_frozen, x)) if isinstance(x, tuple) else x


def _remembering(source_key):
    """Naming a program by its source is most of what is left of a sweep's time."""
    keys = {}

    def remembered(request):
        try:
            hash(found := _frozen(tuple(vars(request).values())))
        except TypeError:  # an array of integers
            return source_key(request)
        if found not in keys:
            keys[found] = source_key(request)
        return keys[found]

    return remembered


_source_key = _remembering(recorded.source_key)


@dataclasses.dataclass(frozen=True)
class _RecordedLibrary(Version):
    twin: str = "pallas"

    def program(self, w, fn=None):
        return VERSIONS[self.twin].program(w, fn) if w.gradients else super().program(w, fn)


class Host:
    def __init__(self, kind):
        self.kind = kind
        self.devices = [Device(kind, number) for number in range(kind.count)]
        self.now = 0.0
        self.compiled = []  # the options of each compile
        self.calls = []  # the device's id and the seconds of each call
        self._default, self._traced = self.devices[0], []

    def as_jax(self):
        profiles = _Over(jax.profiler.ProfileData, from_file=lambda path: self._profile())
        return _Over(
            jax,
            local_devices=lambda: self.devices,
            default_device=self._default_device,
            device_put=self._put,
            block_until_ready=lambda x: x,
            random=_Over(jax.random, normal=lambda key, shape, dtype: self.fill(shape, dtype)),
            jit=lambda fn: SimpleNamespace(trace=functools.partial(self._trace, fn)),
            make_jaxpr=lambda fn: functools.partial(self._jaxpr, fn),
            profiler=_Over(jax.profiler, trace=self._profiling, ProfileData=profiles),
        )

    def fill(self, shape, dtype):
        return self._default.allocate(_size(jax.ShapeDtypeStruct(shape, dtype)))

    @contextlib.contextmanager
    def _default_device(self, device):
        before, self._default = self._default, device
        try:
            yield
        finally:
            self._default = before

    def _device_at(self, place):
        return next(d for d in self.devices if place is d or place is d.sharding)

    def _put(self, x, place):
        device = self._device_at(place)
        if isinstance(x, Buffer):
            return x if x.device is device else device.allocate(x.nbytes)
        return device.allocate(_size(x) if hasattr(x, "shape") else 0)

    def _jaxpr(self, fn, *args):
        """For a TPU, a recorded program is not traced, which would take most of a sweep's time."""
        if self.kind.platform == "gpu":
            return jax.make_jaxpr(fn)(*args)
        vmem_mib = _asked_of_price().get("vmem_mib")
        request = estimating.request_for(fn, args, self.kind.model, vmem_mib)
        if answer := recorded.by_source(request, in_detail=False):
            failure = answer.report.failure
            is_plain = failure and failure.kind == "HBM"
            return _small_jaxpr(bool(answer.report.vmem or (failure and not is_plain)))
        with as_if_on(self.kind.model):
            return jax.make_jaxpr(fn)(*args)

    def _trace(self, fn, *args):
        if isinstance(fn, functools.partial) and not (fn.args or fn.keywords):
            fn = fn.func  # as the record knows it
        device = self._device_at(args[0].sharding) if args else self._default
        shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in args]
        jaxpr = self._jaxpr(fn, *shapes)

        def compile_(options):
            if self.kind.compute_capability == "7.5" and "BF16_BF16_F32" in str(jaxpr):
                raise jax.errors.JaxRuntimeError(NO_BF16)
            return self._compile(fn, list(map(_as_on_a_tpu, shapes)), device, options)

        return SimpleNamespace(jaxpr=jaxpr, lower=lambda: SimpleNamespace(compile=compile_))

    def _compile(self, fn, shapes, device, options):
        self.now += COMPILE_SECONDS
        self.compiled.append(options)
        limit = options.get("xla_tpu_scoped_vmem_limit_kib", 0) * 1024
        if limit > self.kind.vmem_bytes:
            raise jax.errors.JaxRuntimeError("INVALID_ARGUMENT: the scoped vmem limit exceeds vmem")
        asked = {"vmem_mib": limit // MiB or None} | _asked_of_price()
        model = estimating.estimate(fn, *shapes, chip=self.kind.model, fresh=False, **asked)
        if not (model.time or model.failure):  # it depends on a table's values, which a chip has
            given = _arguments_of_price()
            model = estimating.estimate(given["fn"], *given["args"], chip=self.kind.model, **asked)
        if limit and model.vmem and model.vmem.value > limit:
            raise _out_of_vmem(model.vmem.value, limit)
        if model.failure and model.failure.kind == "VMEM":
            raise _out_of_vmem(model.failure.wanted, limit or model.failure.available)
        arguments = sum(map(_size, shapes))
        if not model.failure:
            temporaries, seconds = int(model.temporaries.value), model.time.value
            results = max(int(model.footprint.value) - temporaries - arguments, 0)
        elif model.failure.kind == "HBM":  # this kind may have more HBM
            temporaries, results = int(model.failure.wanted), _size(shapes[0])
            seconds = CHIPS[self.kind.model].floor(0, 2 * temporaries)
        else:
            raise jax.errors.JaxRuntimeError(model.failure.message)
        if temporaries > self.kind.hbm_bytes and self.kind.platform == "tpu":
            raise _exhausted(
                "Ran out of memory on HBM, the total memory required for HLO temporaries "
                f"({temporaries / GiB:.2f}G) exceeds available HBM "
                f"({self.kind.hbm_bytes / GiB:.2f}G). HLO module: jit_program."
            )
        return Program(self, device, arguments, results, temporaries, seconds * self.kind.slowdown)

    @contextlib.contextmanager
    def _profiling(self, folder, **options):
        start = len(self.calls)
        yield
        self._traced = self.calls[start:]
        (Path(folder) / "host.xplane.pb").touch()

    def _profile(self):
        planes = []
        for device in self.devices:
            times = [seconds for number, seconds in self._traced if number == device.id]
            events = [SimpleNamespace(duration_ns=seconds * 1e9) for seconds in times]
            lines = [SimpleNamespace(name=n, events=events) for n in ("XLA Modules", "XLA Ops")]
            planes.append(SimpleNamespace(name=f"/device:TPU:{device.id}", lines=lines))
        return SimpleNamespace(planes=planes)

    def verify_versions(self, versions, sample):
        self.checked_in = sample.dtype
        self.now += CHECK_SECONDS * len(versions)
        return [
            ValueCheck(v, causal, "dQ", 0.004, 0.02) for causal in (False, True) for v in versions
        ]


@contextlib.contextmanager
def attached(kind, traces_the_library=False):
    """`kind` is a name in KINDS, or a Kind of your own."""
    host = Host(KINDS.get(kind, kind))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLASHLIB_COMPILER", "off")
        patch.setattr(timing, "jax", host.as_jax())
        patch.setattr(timing, "jnp", _Over(jnp, zeros=host.fill))
        patch.setattr(pricing, "jax", host.as_jax())
        patch.setattr(time, "perf_counter", lambda: host.now)
        patch.setattr(results_file, "verify_versions", host.verify_versions)
        patch.setattr(recorded, "source_key", _source_key)
        if not traces_the_library:
            twin = {"twin": "tiled" if host.kind.platform == "gpu" else "pallas"}
            patch.setitem(
                VERSIONS, "flashlib", _RecordedLibrary(**vars(VERSIONS["flashlib"]) | twin)
            )
        yield host


_for_good = contextlib.ExitStack()


def attach(kind):
    """Attach it for the rest of this process, in place of any that this attached before."""
    _for_good.close()
    return _for_good.enter_context(attached(kind))
