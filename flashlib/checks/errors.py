"""Puts the usual errors of Python, JAX and Pallas into plain words."""

import ast
import contextlib
import re
import textwrap
from collections.abc import Iterator

from flashlib.checks.provenance import learners_line
from flashlib.checks.verdict import Diagnosis

_MISCOUNTED = r"\(\) (takes .*positional argument|missing \d+ required positional)"
# The first pattern that matches the error's type and text wins.
_PATTERNS = {
    "tiling_rule": r"divisible by 8 and 128|multiple of the tiling size",
    "never_interpreted": r"Only interpret mode is supported",
    "carry_changed": r"carry (input|output)|must have equal types|must have identical types",
    "step_not_a_pair": r"scan body output must be a pair",
    "branches_differ": r"branches must have equal output types|branch outputs must have the same",
    "traced_slice": r"[Ss]lice (indices|entries) must|static start/stop/step|Shapes must be 1D"
    r"|jnp.arange argument|Slice.*must be static|non-static slice",
    "traced_python": r"Tracer\w*ConversionError|ConcretizationTypeError",
    "array_as_truth": r"truth value of an array",
    "immutable": r"immutable|does not support item assignment",
    "kernel_returns": r"should return None",
    # A traced array has every operator, so a tracer that lacks one is a ref.
    "ref_not_read": r"Attempting to pass a Ref|TransformedRef|Ref' object has no|Cannot store a Ref"
    r"|requires ndarray or scalar arguments, got \S+ \S+Tracer|unsupported.*Tracer' and '\w+Tracer",
    "ref_dtype": r"Invalid dtype for `?(swap|addupdate)",
    "ref_shape": r"Invalid shape for `?(swap|addupdate)",
    "captures_array": r"must not capture constants|captures constants",
    "program_id_inside": r"program_id.*(not found|outside of a grid)",
    "map_results": r"Index map function .* must return",
    "block_rank": r"Block shape for .* must have the same number of dimensions",
    "specs_miscounted": r"Pytree for `(in|out)_specs`",
    "out_shape_bare": r"Invalid out_shape|'int' object has no attribute 'shape'",
    "kernel_arguments": rf"kernel\w*{_MISCOUNTED}",
    "arguments_miscounted": _MISCOUNTED,
    "not_in_a_kernel": r"Unimplemented primitive in Pallas TPU lowering",
    "not_a_permutation": r"ppermute.*(permutation|unique)|`perm` must be",
    "axis_name": r"unbound axis name",
    "name_undefined": r"^(NameError|UnboundLocalError)",
    "unpacking": r"values to unpack|cannot unpack non-iterable",
    "tuple_as_array": r"'(tuple|Running)' object has no attribute|unsupported operand.*'tuple'",
    "float_for_integer": r"cannot be interpreted as an integer|must (have|be) (an )?integer"
    r"|'float' object has no attribute 'bit_length'|for (<<|>>).*'float'",
    "too_few_bits": r"^OverflowError.*(int32|too large to convert|parsing an argument)",
    "math_on_array": r"[Oo]nly (scalar|length-1|0-dimensional) arrays can be converted",
    "empty_slice": r"zero-size array",
    "slice_too_long": r"slice_sizes must be less than or equal|update shape must be smaller",
    "product_shapes": r"contracting dimensions|mismatch in its core dimension"
    r"|does not match previous terms|[Ss]ize of label",
    "reshape_size": r"cannot reshape",
    "scanned_lengths": r"different leading axis sizes",
    "shapes_differ": r"[Ii]ncompatible shapes|be broadcast|[Cc]annot broadcast|Cannot concatenate"
    r"|must have the same shape",
}


@contextlib.contextmanager
def explained(otherwise: str = "raises") -> Iterator[None]:
    """Any error that is raised inside becomes a Diagnosis."""
    try:
        yield
    except Exception as error:
        raise explain(error, otherwise) from error


def explain(error: Exception, otherwise: str = "raises") -> Diagnosis:
    text, line = f"{type(error).__name__}: {error}", learners_line(error)
    known = (name for name, pattern in _PATTERNS.items() if re.search(pattern, text))
    mistake = next(known, otherwise)
    if mistake == "arguments_miscounted" and "<lambda>" in text and "pallas_call" in line:
        mistake = "map_arguments"
    if mistake in ("shapes_differ", "ref_shape"):
        mistake = _lost_axis(mistake, text) or mistake
    summary = textwrap.shorten(text, 400, placeholder=" ...")
    return Diagnosis(mistake, more="\n".join(filter(None, [line, summary])))


def _lost_axis(mistake: str, text: str) -> str | None:
    """The mistake, if the shapes show that a column has lost its axis of 1."""
    shapes = [ast.literal_eval(x) for x in re.findall(r"\(\d+,(?: ?\d+)*\)", text)]
    if len(shapes) < 2:
        return None
    rows = shapes[0][0]
    if mistake == "ref_shape":  # a column plus a vector is a square
        is_lost = shapes[0] == (rows, 1) and shapes[-1] in ((rows,), (rows, rows))
        return "row_for_column" if is_lost else None
    vector, matrix = sorted(shapes[:2], key=lambda shape: sum(n > 1 for n in shape))
    if len(matrix) == 2 and vector in ((matrix[0],), (1, matrix[0])):
        return "row_for_column"
    return None
