"""One call for a program's cost: measured where that is possible, estimated where it is not."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from flashlib.measure.calls import flat_call
from flashlib.measure.chips import chip_of, find_chip
from flashlib.measure.device import gpus, timing
from flashlib.measure.estimating import Source, check_source, estimate
from flashlib.measure.jaxprs.equations import holds_the_interpreter
from flashlib.measure.reading import Failure, Reading, Work


def price(
    fn: Callable[..., Any],
    *args: Any,
    chip: str = "v5e",
    work: Work | None = None,
    vmem_mib: int | None = None,
    fresh: bool = True,
    using: Source = None,
) -> Reading:
    """Measure `fn` on the attached TPU or GPU; with neither, `estimate` it for `chip`.

    A GPU cannot run a TPU kernel, so there a function that would call one is estimated too.
    `using` chooses the source of any estimate, and never stops a measurement.
    """
    find_chip(chip)
    check_source(using)

    def estimate_for(name: str, mib: int | None = vmem_mib) -> Reading:
        return estimate(fn, *args, chip=name, work=work, vmem_mib=mib, fresh=fresh, using=using)

    device = timing.accelerator()
    if device is None or not can_run(device, fn, *args):
        return estimate_for(chip)  # which refuses the interpreter, and says why
    measured = timing.run(fn, *args, device=device, vmem_mib=vmem_mib)
    twin = chip_of(device.device_kind)
    if twin is None:
        return measured
    try:
        expected = estimate_for(twin.name, timing.vmem_allowance(device, vmem_mib))
    except Exception as error:  # a failed estimate must not cost the measurement
        expected = Reading(twin.name, failure=Failure("unavailable", str(error)))
    if measured.failure:
        return dataclasses.replace(measured, estimate=expected)
    return dataclasses.replace(
        measured,
        traffic=expected.traffic,
        vmem=expected.vmem,
        flops=expected.flops,
        estimate=expected,
    )


def can_run(device: Any, fn: Callable[..., Any], *args: Any) -> bool:
    flat_fn, arrays = flat_call(fn, args)
    jaxpr = jax.make_jaxpr(flat_fn)(*arrays)
    if device.platform == "tpu":
        return not holds_the_interpreter(jaxpr)
    return gpus.can_run(device, jaxpr)
