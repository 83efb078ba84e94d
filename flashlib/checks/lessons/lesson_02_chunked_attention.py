"""The exercises of lesson 02."""

import functools
import math
import operator
from typing import Any

import numpy as np

from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import Values
from flashlib.checks.formulas import Formula, check_formula
from flashlib.checks.forward_model import CAUSAL, CHUNKS, MASKED, SOFTMAX, model_forward
from flashlib.checks.inputs import head_cases, many_tiles, plain
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.rubric import Mistake, Rubric
from flashlib.checks.rules import check_memory
from flashlib.checks.tiled_answers import attention_rubric
from flashlib.checks.values import check_values
from flashlib.checks.weights import probe_weights
from flashlib.checks.words import Clue
from flashlib.measure.chips import MiB
from flashlib.measure.reference import exact_attention

lesson = Lesson(
    "02",
    imports=("from flashlib.naive import matmul, scores",),
    whole_answers=("chunked_attention",),
)


@lesson.exercise(
    "largest_chunk",
    arguments=("length", "heads", "memory"),
    look="the bytes of one row of scores, and the step down to a power of two",
    hints=Hints(
        nudge="How many bytes does one query's row of scores take, over all the heads?",
        approach="Divide the memory by that to get the most rows. Then go down to a power of two.",
        nearly_the_code=(
            "Start from size = 1, and double it while 4 * heads * (2 * size) * length still fits."
        ),
    ),
    diagnoses={
        "rounded_up": (
            "It rounds up to a power of two, or to the nearest, so the strips may not fit. Round "
            "down."
        ),
        "exponent_returned": "It returns the exponent. Return the power of two itself.",
        "square_strip": (
            "It counts a square of chunk × chunk scores. A strip has a row for each query of the "
            "chunk, and a column for every key."
        ),
    },
)
def check_largest_chunk(fn: Function) -> None:
    def model(
        length: int,
        heads: int,
        memory: int,
        per_head: bool = True,
        spare: int = 0,
        divide: Function = operator.floordiv,
        rounding: Function | None = math.floor,
        result: Function = lambda exponent: 2**exponent,
        is_square: bool = False,
    ) -> float:
        row = 4 * (heads if per_head else 1) * (1 if is_square else length)
        rows = max(divide(memory - spare, row), 0.5) ** (0.5 if is_square else 1)
        return result(rounding(math.log2(rows))) if rounding else rows

    mistakes: list[Mistake] = [
        ("heads_forgotten", {"per_head": False}),
        ("not_power_of_two", {"rounding": None}),
        ("off_by_one_step", {"spare": 1}),
        *(
            ("rounded_up", {"rounding": how, "divide": divide})
            for how in (math.ceil, round)
            for divide in (operator.floordiv, operator.truediv)
        ),
        ("exponent_returned", {"result": float}),
        ("square_strip", {"is_square": True}),
    ]
    examples = [(64, 1, 2048), (64, 1, 3900), (32768, 8, 128 * MiB), (10000, 12, 100 * MiB)]
    choices = ([4096, 5000, 8192, 49152], [1, 2, 3, 8, 12], [n * MiB for n in (7, 16, 24, 45, 64)])

    def is_a_true_chunk(length: int, heads: int, memory: int) -> bool:
        """An answer may fairly stop at the whole length."""
        return 8 <= memory / (4 * heads * length) <= length / 4

    check_formula(fn, Formula(model, mistakes, examples, choices, is_a_true_chunk))


@lesson.exercise(
    "chunked_attention",
    arguments=("q", "k", "v", "chunk_size"),
    look="which rows of q, k and v each chunk gets, and how the results are joined",
    hints=Hints(
        nudge=(
            "With no mask, a chunk does not need to know where it is. What shape would make the "
            "chunks an axis?"
        ),
        approach=(
            "Reshape q to (chunks, chunk_size, d), and go through the first axis with a loop. "
            "vmap is not a loop."
        ),
        nearly_the_code=(
            "lax.map(lambda chunk: ..., q.reshape(-1, chunk_size, q.shape[1])), then reshape the "
            "result back."
        ),
    ),
)
def check_chunked_attention(fn: Function) -> None:
    mistakes = [
        *SOFTMAX,
        *CHUNKS,
        *MASKED,
        *(("softmax_per_tile", {"per_tile": how}) for how in ("sum", "mean")),
    ]
    answer = Answer(fn)
    check_values(answer, attention_rubric(model_forward, mistakes))
    check_memory(answer, many_tiles)


@lesson.exercise(
    "causal_chunks",
    arguments=("q", "k", "v", "chunk_size"),
    look="the mask of the second chunk, beside those rows of the whole mask",
    hints=Hints(
        nudge="Try it with one chunk, then with two. Which rows change?",
        approach=(
            "Print the mask of the second chunk, and compare it with those rows of the whole "
            "mask. Look at the diagonal too."
        ),
        nearly_the_code=(
            "The query's position is start + jnp.arange(chunk_size), and a query may see its own "
            "key."
        ),
    ),
)
def check_causal_chunks(fn: Function) -> None:
    model = functools.partial(model_forward, causal=True)
    answer = Answer(fn)
    check_values(answer, attention_rubric(model, [*CAUSAL, *SOFTMAX, *CHUNKS]))
    check_memory(answer, many_tiles)


@lesson.exercise(
    "ragged_attention",
    arguments=("q", "k", "v", "chunk_size"),
    look="which rows each chunk takes, and the positions that its mask gives them",
    hints=Hints(
        nudge="The rows are independent, so a few extra queries would do the real ones no harm.",
        approach=(
            "Pad q with zeros to a whole number of chunks, and cut the extra rows off the output."
        ),
        nearly_the_code=(
            "padded = jnp.pad(q, ((0, -len(q) % chunk_size), (0, 0))), then lax.map over the "
            "starts, then [: len(q)]."
        ),
    ),
    diagnoses={
        "slice_clamped": (
            "The last chunk overhangs, and takes rows from further back, as dynamic_slice does "
            "when it slides. Pad q, or treat the remainder by itself."
        ),
        "remainder_from_zero": (
            "The rows that are left over are masked as if they were the first of the sequence. "
            "Give them their start too."
        ),
        "wrong_shape": Clue(
            "The shape of {name} should be {wanted}, but it is {got}.",
            "how any padding is added and cut off. x[:-n] is empty when n is 0",
        ),
        "whole_chunks_only": Clue(
            "It is right on an input whose chunks are all whole, and wrong on one with a "
            "remainder.",
            "what happens to the last rows",
        ),
        "short_chunks_only": Clue(
            "It is right with a short chunk, and wrong with one that is longer than the sequence.",
            "each size that is worked out from the chunk's",
        ),
    },
)
def check_ragged_attention(fn: Function) -> None:
    def model(
        q: Values, k: Values, v: Values, chunk: int, last: str = "", **keywords: Any
    ) -> Values:
        out = model_forward(q, k, v, chunk, **{"causal": True} | keywords)
        start, slid = len(q) // chunk * chunk, len(q) - chunk
        if not last or start in (0, len(q)):
            return out
        # The last chunk's first query, the position that its mask takes that for, and its place.
        taken, masked, written = {
            "slid, then cut": (slid, start, start),
            "slid, with its mask": (slid, slid, start),
            "slid, and written back": (slid, start, slid),
            "from zero": (start, 0, start),
        }[last]
        rows = q[taken:][: len(q) - written]
        out[written:] = exact_attention(rows, k, v, np.tri(len(rows), len(k), masked))
        return out

    slides = ("slid, then cut", "slid, with its mask", "slid, and written back")
    mistakes: list[Mistake] = [
        *(("slice_clamped", {"last": how}) for how in slides),
        ("remainder_from_zero", {"last": "from zero"}),
        *CAUSAL,
        *SOFTMAX,
        *CHUNKS,
    ]
    rubric = Rubric(
        model,
        [*head_cases(96, 128, 24, 28), plain(48, 32, 8, 16), plain(5, 8, 8, 16)],
        [plain(29, 34, 12, 8)],
        mistakes,
        small_cases=[plain(3, 3, 2, 2)],
        contrasts={
            "equal_lengths_only": [plain(45, keys, 8, 8) for keys in (45, 53)],
            "whole_chunks_only": [plain(queries, 64, 8, 16) for queries in (48, 45)],
            "short_chunks_only": [plain(5, 8, 8, chunk) for chunk in (2, 16)],
        },
        probe=probe_weights,
    )
    answer = Answer(fn)
    check_values(answer, rubric)
    check_memory(answer, many_tiles)
    # Prime lengths, which no chunk size divides.
    check_memory(answer, lambda scale: plain(*{1: (127, 157), 2: (251, 317)}[scale], 2, 32))
