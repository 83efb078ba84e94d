"""A program's reading, from its jaxpr alone."""

import dataclasses
from typing import Any

from flashlib.measure.chips import CHIPS, Chip
from flashlib.measure.jaxprs.flattening import Value, flatten
from flashlib.measure.jaxprs.known import KnownValues
from flashlib.measure.reading import TRACE, Failure, Quantity, Reading, Work, format_bytes
from flashlib.measure.request import Request
from flashlib.measure.trace.cost import Cost
from flashlib.measure.trace.faults import faults_of
from flashlib.measure.trace.footprint import Footprint, traced_footprint, usable_hbm
from flashlib.measure.trace.fusing import compact_bytes, fuse
from flashlib.measure.trace.kernel import Kernel
from flashlib.measure.trace.totals import Adder
from flashlib.measure.trace.vmem import Vmem, vmem_of

# Of the temporaries beside the largest: which of those are held at once is XLA's choice.
HBM_DOUBT = 0.35
NOTABLE = 0.05  # of the traffic


@dataclasses.dataclass(frozen=True)
class Traced:
    """All that the trace says of a program."""

    chip: Chip
    chips: int
    footprint: Footprint
    cost: Cost
    kernels: list[Kernel]
    vmem: list[Vmem]  # of each kernel


def read_trace(jaxpr: Any, request: Request) -> Traced:
    def share(value: Value) -> int:
        is_one_chips = request.chips == 1 or value.aval.sharding.mesh.manual_axes
        return compact_bytes(value) // (1 if is_one_chips else request.chips)

    chip, body = CHIPS[request.chip], flatten(jaxpr)
    program = fuse(body, share)
    adder = Adder(chip, program)
    # A chip's share of a table is not the table.
    cost = adder.cost(program, KnownValues(body, request.tables if request.chips == 1 else []))
    kernels = list(adder.kernels.values())
    vmem = [vmem_of(kernel, chip, request.vmem_mib) for kernel in kernels]
    return Traced(chip, request.chips, traced_footprint(program, chip), cost, kernels, vmem)


def reading_of(traced: Traced, work: Work | None) -> Reading:
    if failure := _out_of_vmem(traced) or _out_of_hbm(traced):
        return Reading(traced.chip.name, failure=failure)
    most_vmem = max((vmem.total for vmem in traced.vmem), default=0)
    cost = traced.cost
    traffic, time = _kernels_cost(cost) if traced.kernels else _roofline(traced, work)
    is_one_chip = traced.chips == 1  # we do not model the links
    return Reading(
        traced.chip.name,
        footprint=_bytes(traced.footprint.total, "arguments, results and temporaries"),
        temporaries=_bytes(traced.footprint.temporaries, "set aside for intermediate results"),
        traffic=traffic if is_one_chip else None,
        time=time if is_one_chip else None,
        vmem=_bytes(most_vmem, "blocks, scratch and live values") if most_vmem else None,
        flops=cost.flops if is_one_chip and not cost.hides_flops else None,
        are_flops_a_bound=bool(cost.leaves_out),
        note=" ".join(_notes(traced)),
    )


def _bytes(size: float, how: str, is_bound: bool = False) -> Quantity:
    return Quantity(size, "bytes", "estimated", f"{TRACE}: {how}", is_bound)


def _seconds(seconds: float, how: str, is_bound: bool) -> Quantity:
    return Quantity(seconds, "seconds", "estimated", f"{TRACE}: {how}", is_bound)


def _kernels_cost(cost: Cost) -> tuple[Quantity | None, Quantity | None]:
    is_bound = bool(cost.leaves_out)
    traffic = _bytes(cost.traffic, "every block that moves", is_bound)
    time = _seconds(cost.seconds, "each unit's work, and the DMAs", is_bound)
    return None if cost.hides_traffic else traffic, None if cost.hides_time else time


def _roofline(traced: Traced, work: Work | None) -> tuple[Quantity, Quantity]:
    if work:
        flops, least = work.flops, work.least_traffic(traced.footprint.temporaries)
        traffic = _bytes(least + work.rereads, "a formula", not work.rereads)
    else:
        cost, held = traced.cost, traced.footprint
        flops = cost.flops
        least = min(cost.from_arguments, held.arguments) + held.results + cost.spilled
        traffic = _bytes(least, "each array in HBM, once each way", is_bound=True)
    return traffic, _seconds(traced.chip.floor(flops, least), "the roofline", is_bound=True)


def _notes(traced: Traced) -> list[str]:
    cost = traced.cost
    notes = [f"Take care: {k.name} {fault}." for k in traced.kernels for fault in faults_of(k)]
    if traced.chips == 1 and (cause := cost.hides_traffic or cost.hides_time):
        lost = "traffic and no time" if cost.hides_traffic else "time"
        notes.append(f"No {lost}, since a kernel has {cause}.")
    if traced.chips == 1 and cost.leaves_out:
        notes.append(f"The figures marked ≥ leave out {cost.leaves_out}.")
    is_notable = traced.kernels and cost.avoidable > NOTABLE * cost.traffic
    if traced.chips == 1 and is_notable and not cost.hides_traffic:
        notes.append(
            f"{format_bytes(cost.avoidable)} of the traffic is in arrays that XLA may keep in VMEM."
        )
    if close := next((vmem for vmem in traced.vmem if vmem.is_too_close_to_call), None):
        notes.append(
            f"Whether it fits {format_bytes(close.allowance)} of VMEM is too close to call."
        )
    if _is_hbm_too_close_to_call(traced):
        notes.append("Whether it fits in HBM is too close to call.")
    return notes


def _out_of_vmem(traced: Traced) -> Failure | None:
    for kernel, vmem in zip(traced.kernels, traced.vmem, strict=True):
        if not vmem.fits:
            shares = ", ".join(
                f"{format_bytes(size)} for {name}"
                for name, kinds in _KINDS.items()
                if (size := vmem.size_of(*kinds))
            )
            limit = "its vmem_limit_bytes" if kernel.vmem_limit else "vmem_mib"
            message = (
                f"By its trace, {kernel.name} needs {shares}. "
                f"{_doubt(vmem.is_too_close_to_call)}Take smaller blocks, or raise {limit}."
            )
            return Failure("VMEM", message, vmem.total, vmem.allowance, "estimated")
    return None


_KINDS = {"blocks": ("input", "output"), "scratch": ("scratch",), "live values": ("values",)}


def _out_of_hbm(traced: Traced) -> Failure | None:
    wanted, available = traced.footprint.total, usable_hbm(traced.chip)
    if wanted <= available:
        return None
    temporaries = traced.footprint.temporaries
    message = (
        f"By its trace, it needs {format_bytes(wanted - temporaries)} for arguments and results, "
        f"and {format_bytes(temporaries)} for temporaries. "
        f"{_doubt(_is_hbm_too_close_to_call(traced))}"
    )
    return Failure("HBM", message.strip(), wanted, available, "estimated")


def _is_hbm_too_close_to_call(traced: Traced) -> bool:
    margin = abs(traced.footprint.total - usable_hbm(traced.chip))
    return margin < HBM_DOUBT * (traced.footprint.temporaries - traced.footprint.largest)


def _doubt(is_close: bool) -> str:
    return "That is too close to call: the compiler may find room. " if is_close else ""
