"""Puts the usual errors of Python, JAX and Pallas into plain words."""

import contextlib
import linecache
import re
import textwrap
from collections.abc import Iterator
from types import FrameType

from flashlib.checks.provenance import frames_of, is_learners
from flashlib.checks.verdict import Diagnosis
from flashlib.pallas_forward import load, store

_MISCOUNTED = r"\(\) (takes .*positional argument|missing \d+ required positional)"
_TRACED, _FLOAT, _IN_A_CALL = r"^(?=.*Trace)", r"^(?=.*(float|\d\.\d))", r".*\n.*pallas_call"
_STATE, _COUNTER = re.compile("state|carry|running|acc"), re.compile(r"[ijnt]|\w*(idx|index|start)")
# The first that matches wins. They see the error's type and text, then a line break, then the code.
_PATTERNS = {
    "tiling_rule": r"divisible by 8 and 128|multiple of the tiling size",
    "never_interpreted": r"Only interpret mode is supported",
    "always_interpreted": r"runs a Pallas kernel with interpret=True",
    "carry_changed": r"carry (input|output)",
    "step_not_a_pair": r"scan body output must be a pair",
    "branches_differ": r"branches must have equal output types|branch outputs must have the same",
    "traced_slice": rf"{_TRACED}.*([Ss]lice.* must|static start|Shapes must be|non-static slice)"
    r"|jnp.arange argument",
    "traced_python": r"Tracer\w*ConversionError|ConcretizationTypeError",
    "array_as_truth": r"truth value of an array",
    "immutable": r"JAX arrays are immutable",
    "kernel_returns": r"should return None",
    # A traced array has every operator, so a tracer that lacks one is a ref.
    "ref_not_read": r"Attempting to pass a Ref|TransformedRef|Ref' object has no|Cannot store a Ref"
    r"|requires ndarray or scalar arguments, got \S+ \S+Tracer|unsupported.*Tracer' and '\w+Tracer",
    "ref_dtype": r"Invalid dtype for `?(swap|addupdate)",
    "ref_shape": r"Invalid shape for `?(swap|addupdate)",
    "captures_array": r"must not capture constants|captures constants",
    "program_id_inside": r"program_id.*(not found|outside of a grid)",
    "no_such_axis": r"Axis \d+ is out of bounds for grid",
    "map_results": r"Index map function .* must return",
    "block_rank": r"Block shape for .* must have the same number of dimensions",
    "specs_miscounted": r"Pytree for `(in|out)_specs`",
    "out_shape_bare": rf"Invalid out_shape|'int' object has no attribute 'shape'{_IN_A_CALL}",
    "kernel_arguments": rf"kernel\w*{_MISCOUNTED}",
    "map_arguments": rf"<lambda>{_MISCOUNTED}{_IN_A_CALL}",
    "arguments_miscounted": _MISCOUNTED,
    "not_in_a_kernel": r"Unimplemented primitive in Pallas TPU lowering",
    "not_a_permutation": r"ppermute.*(permutation|unique)|`perm` must be",
    "axis_name": r"unbound axis name",
    "name_undefined": r"^(NameError|UnboundLocalError)",
    "unpacking": r"values to unpack|cannot unpack non-iterable",
    "tuple_as_array": r"'(tuple|Running)' object has no attribute|unsupported operand.*'tuple'",
    "float_for_integer": rf"{_FLOAT}.*(interpreted as an integer|must (have|be) (an )?integer"
    r"|Shapes must be 1D|'float' object has no attribute 'bit_length'|for (<<|>>).*'float')",
    "too_few_bits": r"^OverflowError.*(int32|too large to convert|parsing an argument)",
    "array_as_number": r"[Oo]nly (scalar|length-1|0-dimensional) arrays can be converted",
    "empty_slice": r"zero-size array",
    "slice_too_long": r"slice_sizes must be less than or equal|update shape must be smaller",
    "product_shapes": r"contracting dimensions|mismatch in its core dimension"
    r"|does not match previous terms|[Ss]ize of label",
    "reshape_size": r"cannot reshape",
    "scanned_lengths": r"different leading axis sizes",
    # A matrix, and a vector with a number for each of its rows, in either order.
    "row_for_column": r"broadcasting: (shapes=\[)?(\((\d+), \d+\), \((1, )?\3,?\)"
    r"|\((1, )?(\d+),?\), \(\6, \d+\))",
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
    frames, text = frames_of(error), " ".join(f"{type(error).__name__}: {error}".split())
    own = [(frame, n) for frame, n in frames if is_learners(frame.f_code.co_filename)]
    code = linecache.getline(own[0][0].f_code.co_filename, own[0][1]).strip() if own else ""
    known = (name for name, pattern in _PATTERNS.items() if re.search(pattern, f"{text}\n{code}"))
    found = next(filter(None, (_misused(frame) for frame, _ in frames[::-1])), None)
    found = found or Diagnosis(next(known, otherwise))
    place = [_place(*own[0], code)] if own else []
    found.more = "\n".join([*place, textwrap.shorten(text, 400, placeholder=" ...")])
    return found


def _place(frame: FrameType, number: int, code: str) -> str:
    """The line, and the shapes of the arrays that it names."""
    names = re.findall(r"(?<![.\w])\w+", code)
    found = {name: getattr(frame.f_locals.get(name), "shape", None) for name in names}
    shapes = [f"{name} {shape}" for name, shape in found.items() if shape and type(shape) is tuple]
    line = f"At line {number}, in {frame.f_code.co_name}:  {code}"
    return f"{line}\nThe shapes there: {', '.join(shapes)}." if shapes else line


def _misused(frame: FrameType) -> Diagnosis | None:
    """A call that the error passed through, and whose arguments cannot be what it takes."""
    code = frame.f_code
    given = {name: frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount]}
    refs = given.get("state_refs")
    if code in (load.__code__, store.__code__) and isinstance(refs, tuple) and len(refs) != 3:
        return Diagnosis("state_refs_miscounted", function=code.co_name, count=len(refs))
    tuples = [name for name, x in given.items() if isinstance(x, tuple)]
    if is_learners(code.co_filename) and any(map(_COUNTER.fullmatch, tuples)):
        for name in filter(_STATE.fullmatch, given):
            if getattr(given[name], "shape", None) == ():
                return Diagnosis("step_arguments_swapped", function=code.co_name, state=name)
    return None
