"""Reads a kernel's instruction schedule, as libtpu dumps it, and keeps the scalar unit's part.

A TPU core issues one bundle of instructions a cycle. The scalar unit alone decides which bundle
comes next and when a DMA starts, so the vector and matrix instructions matter only as cycles.
"""

import dataclasses
import re

_BUNDLE = re.compile(r"^\s*(0x[0-9a-f]+|0)\s[A-Z, ]*:[ >]*\{(.*)\}", re.M)
_ASSIGNMENT = re.compile(r"\s*%(\w+) = ([\w.<>]+)(.*)")
_ARGUMENT = re.compile(r"\[[^%]*?\](?!\])|\[.*?\]+|!?%\w+|-?[\d.e+]+")
_EFFECTS = ("sst", "sbr", "dma", "sdivrem.u32")
_ALIASES = ("sphi", "int_to_ptr")  # another name for a register that already holds the value


class UnreadableDump(RuntimeError):
    """The program holds something that the replay cannot follow, so there is no estimate."""


@dataclasses.dataclass(frozen=True)
class Instruction:
    opcode: str
    arguments: tuple[str, ...]
    register: str | None  # where the result goes: s0, s1, ... or the predicates p0, p1, ...
    guard: str | None  # a predicate that must hold


Bundle = list[Instruction]


def read_schedule(dump: str) -> list[Bundle]:
    # Only a comment tells a copy within HBM from the other strided copies.
    dump = re.sub(r"dma\.general(?=[^;}]*hbm-to-hbm)", "dma.hbm_to_hbm", dump)
    bundles = _BUNDLE.findall(_without_comments(dump))
    if not bundles or [int(address, 0) for address, _ in bundles] != list(range(len(bundles))):
        raise UnreadableDump("the schedule's bundles are missing or out of order")
    return [[i for text in body.split(";;") if (i := _instruction(text))] for _, body in bundles]


def _without_comments(dump: str) -> str:
    """Comments span lines, and nest where a bounds check quotes the DMA that it guards."""
    kept, depth = [], 0
    for piece in re.split(r"(/\*|\*/)", dump):
        if piece in ("/*", "*/"):
            depth += 1 if piece == "/*" else -1
        elif depth == 0:
            kept.append(piece)
    return "".join(kept)


def _instruction(text: str) -> Instruction | None:
    if not (parsed := _ASSIGNMENT.match(text)):
        return None
    target, opcode, rest = parsed.groups()
    register = target.split("_")[1] if re.fullmatch(r"[sp]\d+_[sp]\d+", target) else None
    if opcode.startswith(_ALIASES) or not (register or opcode.startswith(_EFFECTS)):
        return None
    if opcode.startswith("inlined_call_operand"):
        return Instruction(opcode, tuple(re.findall(r"index: (\d+)", rest)[:1]), register, None)
    guard = re.search(r"\((!?%p\w+)(?:, %\w+)?\)", rest)
    rest = re.sub(r"\(!?%p.*?\)|\[(thread|resolvable):.*?\]", "", rest)
    arguments = re.findall(r"bundleno = (\d+)", rest) or _ARGUMENT.findall(rest)
    return Instruction(opcode, tuple(arguments), register, guard[1] if guard else None)
