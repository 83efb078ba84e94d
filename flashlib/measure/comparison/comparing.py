"""The versions side by side, over sequence length."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from flashlib.measure.chips import Chip, chip_of, find_chip
from flashlib.measure.comparison.versions import COMPARED, find_version
from flashlib.measure.comparison.workload import Workload
from flashlib.measure.device import gpus, timing
from flashlib.measure.estimating import Source, check_source, estimate
from flashlib.measure.pricing import can_run, price
from flashlib.measure.reading import Failure, Reading, format_bytes
from flashlib.measure.waiting import counted

LENGTHS = tuple(512 * 2**n for n in range(9))


@dataclasses.dataclass(frozen=True)
class Row:
    version: str
    workload: Workload
    reading: Reading

    @property
    def share_of_peak(self) -> float | None:
        """The program's own FLOPs, over those that the chip could do in its time and its dtype."""
        chip, time, flops = chip_of(self.reading.device), self.reading.time, self.reading.flops
        if not (chip and time and flops) or time.is_bound:
            return None
        return flops / (chip.peak_flops * chip.speed_up(self.workload.dtype)) / time.value


def sweep(lengths: Sequence[int] = LENGTHS) -> list[Workload]:
    """The course's workload at each length: forward, then with gradients."""
    return [Workload(n, gradients=gradients) for gradients in (False, True) for n in lengths]


def price_version(
    name: str,
    workload: Workload,
    *,
    fn: Callable[..., Any] | None = None,
    chip: str = "v5e",
    fresh: bool = True,
    use_device: bool = True,
    using: Source = None,
) -> Row:
    """`price` one version, or `fn` in its place. With use_device=False, `estimate` it.

    A GPU that lacks bfloat16 runs a bfloat16 workload in float16, and the reading says so.
    """
    version = find_version(name)
    spec = find_chip(chip)
    check_source(using)
    device = timing.accelerator() if use_device else None
    if not device and (failure := _too_large(workload, spec)):
        return Row(name, workload, Reading(chip, failure=failure))
    program, as_run = version.program(workload, fn), workload
    try:
        is_emulated = workload.dtype == "bfloat16" and gpus.lacks_bfloat16(device)
        if is_emulated and can_run(device, program, *workload.arguments):
            as_run = dataclasses.replace(workload, dtype="float16")
        reading = (price if device else estimate)(
            program,
            *as_run.arguments,
            chip=chip,
            vmem_mib=version.vmem_mib,
            fresh=fresh,
            using=using,
        )
    except (ValueError, TypeError, NotImplementedError) as error:
        if fn:
            raise
        refusal = Failure("refused", str(error))  # such as of a ragged length
        reading = Reading(device.device_kind if device else chip, failure=refusal)
    if as_run != workload:
        reading = dataclasses.replace(reading, note=f"{gpus.IN_FLOAT16} {reading.note}".strip())
    return Row(name, workload, reading)


def _too_large(workload: Workload, chip: Chip) -> Failure | None:
    """Such a program may take long to trace, and the verdict needs no trace."""
    wanted = workload.least.traffic
    if wanted <= chip.hbm_bytes:
        return None
    message = f"Its arguments and results alone take {format_bytes(wanted)}."
    return Failure("HBM", message, wanted, chip.hbm_bytes, "estimated")


def compare(
    workloads: Sequence[Workload],
    versions: Sequence[str] = COMPARED,
    *,
    chip: str = "v5e",
    fresh: bool = False,
    use_device: bool = True,
    using: Source = None,
) -> list[Row]:
    """Every version on every workload. Unless `fresh`, a program is priced only once."""
    for name in versions:
        find_version(name)
    pairs = [(name, workload) for workload in workloads for name in versions]
    return [
        price_version(name, w, chip=chip, fresh=fresh, use_device=use_device, using=using)
        for name, w in counted(pairs, "comparing")
    ]
