"""What fills a kernel's VMEM: its blocks, its scratch, and values that outgrow the registers."""

import contextlib
import dataclasses
from typing import Literal, NamedTuple

from flashlib.measure.trace.cores import Core
from flashlib.measure.trace.flattening import Body, UnpriceableError, Value
from flashlib.measure.trace.kernel import Kernel
from flashlib.measure.trace.sizes import REGISTER_BYTES, stored_bytes
from flashlib.measure.trace.work import WorkCounter

REGISTERS = 64
# Blocks and scratch are counted. Live values depend on the compiler's order, and may be this far
# from our figure either way.
DOUBT = 0.35


class Part(NamedTuple):
    name: str
    kind: Literal["input", "output", "scratch", "values"]
    size: int  # bytes of one buffer, with its padding
    buffers: int = 1


@dataclasses.dataclass(frozen=True)
class Vmem:
    parts: list[Part]
    allowance: int

    @property
    def total(self) -> int:
        return sum(part.size * part.buffers for part in self.parts)

    @property
    def fits(self) -> bool:
        return self.total <= self.allowance

    @property
    def is_too_close_to_call(self) -> bool:
        values = sum(part.size for part in self.parts if part.kind == "values")
        return abs(self.total - self.allowance) < DOUBT * values


def vmem_of(kernel: Kernel, core: Core, allowance: int) -> Vmem:
    """`allowance` holds unless the kernel sets its own."""
    parts = [
        Part(w.name, "output" if w.is_output else "input", w.bytes_of(w.block), w.buffers)
        for w in kernel.windows
        if w.ref.space == "vmem"
    ]
    parts += [
        Part(name, "scratch", stored_bytes(ref.shape, ref.aval.dtype))
        for name, ref in kernel.scratch
        if ref.space == "vmem"
    ]
    live = _most_live(kernel.body, WorkCounter(core, kernel.body.every_op()))
    parts.append(Part("live values", "values", max(live - REGISTERS, 0) * REGISTER_BYTES))
    return Vmem(parts, kernel.vmem_limit or allowance)


def _most_live(body: Body, counter: WorkCounter) -> int:
    """In registers. A result may take a spent operand's place, and a load can be done again."""
    last_use = {value: at for at, op in enumerate(body.ops) for value in op.inputs}
    last_use |= dict.fromkeys(body.outputs, len(body.ops))
    live: dict[Value, int] = {}
    most = 0
    for at, op in enumerate(body.ops):
        inside = max((_most_live(inner, counter) for inner in op.bodies), default=0)
        most = max(most, sum(live.values()) + inside)
        if any(value.shape for value in op.outputs):
            with contextlib.suppress(UnpriceableError):  # its results are then counted by shape
                counter.task(op)
        if op.name not in ("get", "swap"):
            live |= {value: counter.size(value) for value in op.outputs}
        live = {value: size for value, size in live.items() if last_use.get(value, 0) > at}
        most = max(most, sum(live.values()))
    return most
