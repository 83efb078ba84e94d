"""Puts the usual errors of JAX and Pallas into plain words."""

import re
import textwrap

from flashlib.checks.provenance import learners_line
from flashlib.checks.verdict import Diagnosis

# The first pattern that matches the error's type and text wins.
_PATTERNS = {
    "tiling_rule": r"divisible by 8 and 128|multiple of the tiling size",
    "never_interpreted": r"Only interpret mode is supported",
    "carry_changed": r"carry (input|output)|must have equal types|must have identical types",
    "traced_slice": r"[Ss]lice (indices|entries) must|static start/stop/step|Shapes must be 1D",
    "traced_python": r"Tracer\w*ConversionError|ConcretizationTypeError",
    "immutable": r"immutable|does not support item assignment",
    "kernel_returns": r"should return None",
    "ref_dtype": r"Invalid dtype for `?(swap|addupdate)",
    "shapes_differ": r"[Ii]ncompatible shapes|contracting dimensions|Invalid shape for|broadcast"
    r"|cannot reshape|does not match previous terms|[Ss]ize of label|update shape must be smaller",
}


def explain(error: Exception, otherwise: str = "raises") -> Diagnosis:
    text = f"{type(error).__name__}: {error}"
    mistake = next(
        (name for name, pattern in _PATTERNS.items() if re.search(pattern, text)), otherwise
    )
    summary = textwrap.shorten(text, 400, placeholder=" ...")
    return Diagnosis(mistake, more="\n".join(filter(None, [learners_line(error), summary])))
