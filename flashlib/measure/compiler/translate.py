"""Turns stretches of a schedule into Python functions.

A long grid runs the same few stretches millions of times, and compiled Python runs them far faster
than a loop that decodes each instruction. Registers are the functions' global variables; whatever
else an instruction touches belongs to `core`, a `replay.Simulator`.
"""

import re
from collections.abc import Callable
from typing import Any, NoReturn

from flashlib.measure.compiler.schedule import Bundle, Instruction, UnreadableDump

BRANCH_DELAY = 4  # bundles that still run after a taken branch
WORD, SIGN = 2**32 - 1, 2**31


class Unknown:
    """A value that depends on the data. It spreads through arithmetic and cannot be branched on."""

    def _spread(self, *_: object) -> Any:
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _spread
    __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _spread
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _spread
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _spread
    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise UnreadableDump("the kernel branches on data; pass its integer tables as real arrays")


UNKNOWN = Unknown()


def select(flag: Any, if_true: Any, if_false: Any) -> Any:
    return UNKNOWN if flag is UNKNOWN else if_true if flag else if_false


_A, _B = (f"({{{n}}} ^ {SIGN})" for n in (0, 1))  # with the sign flipped, signed order is unsigned
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_EXPRESSIONS = {
    "smov": "{0}",
    "scalar_lea": f"({{0}} + {{1}}) & {WORD}",
    "scalar_select": "select({0}, {1}, {2})",
    "sadd": f"({{0}} + {{1}}) & {WORD}",
    "ssub": f"({{0}} - {{1}}) & {WORD}",
    "smul": f"({{0}} * {{1}}) & {WORD}",
    "smulhi": "({0} * {1}) >> 32",
    "sc.u32": "({0} + {1}) >> 32",
    "sand": "{0} & {1}",
    "sor": "{0} | {1}",
    "sxor": "{0} ^ {1}",
    "sshll": f"({{0}} << select({{1}} < 32, {{1}}, 32)) & {WORD}",
    "sshrl": "{0} >> {1}",
    "sshra": f"(({_A} - {SIGN}) >> {{1}}) & {WORD}",
    "smin.u32": "select({0} < {1}, {0}, {1})",
    "smax.u32": "select({0} > {1}, {0}, {1})",
    "smin": f"select({_A} < {_B}, {{0}}, {{1}})",
    "smax": f"select({_A} > {_B}, {{0}}, {{1}})",
    "pmov": "{0} != 0",
    "pneg": "{0} == 0",
    "por": "{0} | {1}",
    "pand": "{0} & {1}",
    "pnand": "({0} & {1}) == 0",
    "sld": "smem.get({0}, UNKNOWN)",
    "spop.drf": "core.pop_division()",
}


class Translator:
    def __init__(self, bundles: list[Bundle], core: Any) -> None:
        self.bundles, self.core = bundles, core
        self.names = {"core": core, "smem": core.smem, "select": select, "UNKNOWN": UNKNOWN}
        self.registers = sorted({i.register for b in bundles for i in b if i.register})
        self.names |= dict.fromkeys(self.registers, UNKNOWN)

    def stretch(self, start: int) -> Callable[[], int]:
        """A function that runs from `start` through the next branch, and returns where to go on."""
        lines = [f"global {', '.join(self.registers)}"] if self.registers else []
        at, target = start, None
        while target is None and at < len(self.bundles):
            code, target = self._bundle(at, start)
            lines += code
            at += 1
        if target is not None:
            slots = range(at, min(at + BRANCH_DELAY, len(self.bundles)))
            lines.append("if taken:")
            for slot in slots:
                code, second_target = self._bundle(slot, start)
                code += [] if second_target is None else ["if taken: core.refuse_branch()"]
                lines += [f"    {line}" for line in code]
            lines += [f"    core.now += {slots.stop - start}", f"    return {target}"]
        lines += [f"core.now += {at - start}", f"return {at}"]
        exec("def stretch():\n" + "\n".join(f"    {line}" for line in lines), self.names)
        return self.names.pop("stretch")

    def _bundle(self, at: int, start: int) -> tuple[list[str], int | None]:
        """One bundle's code, and its branch's target. Every read comes before every write."""
        lines, target = [], None
        results: dict[str, str] = {}
        for i in self.bundles[at]:
            guard = self._value(i.guard) if i.guard else "True"
            values = [self._value(argument) for argument in i.arguments]
            if i.register:
                result = self._result(i, values)
                if i.guard:
                    before = results.get(i.register, i.register)
                    result = (
                        f"UNKNOWN if {guard} is UNKNOWN else ({result}) if {guard} else ({before})"
                    )
                results[i.register] = result
            elif i.opcode.startswith("sbr"):
                if not values or not values[0].isdigit():
                    raise UnreadableDump(f"a {i.opcode} with no fixed target")
                lines.append(f"taken = {guard}")
                target = int(values[0])
            else:
                lines.append(f"if {guard}: {self._effect(i.opcode, values, at - start)}")
        if results:
            lines.append(f"{', '.join(results)} = {', '.join(f'({r})' for r in results.values())}")
        return lines, target

    def _value(self, token: str) -> str:
        if token[0] == "!":
            return f"({self._value(token[1:])} == 0)"
        if token[0] == "%":
            register = token.split("_")[-1]
            return register if register in self.registers else "UNKNOWN"
        if token[0] == "#":
            return str(self.core.address_of(token))
        if token[0] == "$":
            return str(int(token[1:], 0))
        if token[0] == "[":
            parts = [self._value(part) for part in re.findall(r"[#%$]\w+", token)]
            return f"(({' + '.join(parts) or 0}) & {WORD})"
        return str(int(token) & WORD) if token.lstrip("-").isdigit() else "UNKNOWN"

    def _result(self, instruction: Instruction, values: list[str]) -> str:
        family, *details = instruction.opcode.split(".")
        if family == "inlined_call_operand":
            return f"core.operand({values[0]}, in_register={details[0] == '<no'})"
        if "f32" in details:
            return "UNKNOWN"
        if family == "scmp":
            left, right = (_A, _B) if "s32" in details else ("{0}", "{1}")
            return f"{left} {_COMPARISONS[details[0]]} {right}".format(*values)
        template = _EXPRESSIONS.get(instruction.opcode) or _EXPRESSIONS.get(family, "UNKNOWN")
        return template.format(*values)

    @staticmethod
    def _effect(opcode: str, values: list[str], offset: int) -> str:
        if opcode == "sst":
            return f"smem[{values[0]}] = {values[1]}"
        if opcode == "sdivrem.u32":
            return f"core.divide({values[0]}, {values[1]})"
        if opcode == "dma.done.wait":
            return f"core.wait({offset}, {values[0]}, {values[1]})"
        if not opcode.startswith("dma"):
            raise UnreadableDump(f"the instruction {opcode}")
        crossings = opcode.count("hbm") + (opcode == "dma.general")  # general: several strides
        call = f"core.start_dma({offset}, {crossings}, {values[1]}, {values[3]})"
        return f"{call}; core.fill_smem({', '.join(values)})" if opcode.endswith("smem") else call
