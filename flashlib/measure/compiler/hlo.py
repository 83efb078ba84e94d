"""Reads HLO, the text of a compiled program, into the operations that the chip runs."""

import dataclasses
import math
import re
from collections.abc import Iterator
from typing import Any

# These rename or regroup buffers; nothing runs.
_BOOKKEEPING = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "custom-call"}
_INSTRUCTION = re.compile(r"\s*(?:ROOT )?%(\S+) = (.*?) ([\w\-]+)\((.*?)\)(?:[,}]|$)")


@dataclasses.dataclass(frozen=True)
class Buffer:
    dtype: str
    shape: tuple[int, ...]
    layout: str

    @property
    def bits(self) -> int:
        width = re.search(r"\d+", self.dtype)
        return int(width[0]) if width else 8  # pred

    @property
    def size(self) -> int:
        """Bytes, before any padding."""
        return math.prod(self.shape) * self.bits // 8

    @property
    def in_hbm(self) -> bool:
        """A layout names any other memory: S(1) is VMEM."""
        return "S(" not in self.layout

    def __repr__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


@dataclasses.dataclass(frozen=True)
class Operation:
    """One step of a compiled program. Its results go to memory before another step reads them."""

    name: str
    opcode: str  # HLO's own, or "kernel" for a Pallas kernel
    sources: tuple[str, ...]  # the names of the operands
    reads: tuple[Buffer, ...]
    writes: tuple[Buffer, ...]
    fused: tuple[str, ...]  # the opcodes inside a fusion; a matmul is a "convolution"
    repeats: int | None  # how often it runs; None if that depends on data
    vmem: int  # bytes of working space

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Operation":
        def buffers(key: str) -> tuple[Buffer, ...]:
            return tuple(Buffer(b["dtype"], tuple(b["shape"]), b["layout"]) for b in fields[key])

        rebuilt: dict[str, Any] = {key: tuple(fields[key]) for key in ("sources", "fused")}
        rebuilt |= {key: buffers(key) for key in ("reads", "writes")}
        return cls(**fields | rebuilt)


def read_operations(hlo: str) -> list[Operation]:
    """The program's operations in order, with the bodies of loops and branches in place."""
    return list(_walk(_computations(hlo), "ENTRY", 1))


def _computations(hlo: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    body: list[str] = []
    for line in hlo.splitlines():
        if header := re.match(r"(ENTRY|%\S+) .*\{$", line):
            body = found[header[1]] = []
        elif re.match(r"\s+(ROOT )?%", line):
            body.append(line)
        elif body:  # a kernel's metadata may hold line breaks
            body[-1] += line
    return found


def _buffers(types: str) -> tuple[Buffer, ...]:
    return tuple(
        Buffer(dtype, tuple(map(int, re.findall(r"\d+", shape))), layout)
        for dtype, shape, layout in re.findall(r"(\w+)\[(.*?)\](?:\{(.*?)\})?", types)
    )


def _walk(program: dict[str, list[str]], name: str, repeats: int | None) -> Iterator[Operation]:
    results: dict[str, tuple[Buffer, ...]] = {}
    for line in program[name]:
        if not (parsed := _INSTRUCTION.match(line)):
            raise ValueError(f"not an HLO instruction: {line[:80]}")
        target, types, opcode, operands = parsed.groups()
        results[target] = _buffers(types)
        if 'custom_call_target="tpu_custom_call"' in line:
            opcode = "kernel"
        if opcode == "while":
            condition, body = (
                re.findall(rf"{k}=(%[\w.\-]+)", line)[0] for k in ("condition", "body")
            )
            trips = _trip_count(program[condition])
            yield from _walk(program, body, repeats * trips if repeats and trips else None)
        elif opcode in ("conditional", "call"):
            for callee in _callees(program, line):
                yield from _walk(program, callee, repeats if opcode == "call" else None)
        elif opcode not in _BOOKKEEPING:
            sources = tuple(re.findall(r"%([\w.\-]+)", operands))
            reads = tuple(buffer for source in sources for buffer in results[source])
            fused = tuple(dict.fromkeys(_fused(program, line)))
            used = re.search(r'"used_scoped_memory_configs":\[\{[^}]*"size":"(\d+)"', line)
            vmem = int(used[1]) if used else 0
            yield Operation(target, opcode, sources, reads, results[target], fused, repeats, vmem)


def _callees(program: dict[str, list[str]], line: str) -> list[str]:
    return [name for name in re.findall(r"%[\w.\-]+", line.split(" = ", 1)[1]) if name in program]


def _fused(program: dict[str, list[str]], line: str) -> Iterator[str]:
    for callee in re.findall(r"calls=(%[\w.\-]+)", line):
        for inner in program[callee]:
            parsed = _INSTRUCTION.match(inner)
            if "tpu_custom_call" in inner:
                yield "kernel"
            elif parsed and parsed[3] == "fusion":
                yield from _fused(program, inner)
            elif parsed and parsed[3] not in _BOOKKEEPING:
                yield parsed[3]


def _trip_count(condition: list[str]) -> int | None:
    """The bound of a loop that counts up from zero, as `scan` does."""
    text = "\n".join(condition)
    bounds = re.findall(r"s32\[\]\S* constant\((\d+)\)", text)
    return int(bounds[0]) if len(bounds) == 1 and "direction=LT" in text else None
