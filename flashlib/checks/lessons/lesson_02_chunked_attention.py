"""The exercises of lesson 02."""

import functools

from flashlib.checks import observing
from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import Case
from flashlib.checks.forward_model import CAUSAL, CHUNKS, SOFTMAX, model_forward
from flashlib.checks.inputs import head_cases, many_tiles
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.rubric import WRONG_SCORE_SIZES, Mistake, Rubric, check_formula, check_values
from flashlib.checks.tiled_answers import attention_rubric
from flashlib.measure.chips import MiB

lesson = Lesson(
    "02",
    imports=("from flashlib.naive import matmul, scores",),
    whole_answers=("chunked_attention",),
)

OF_CAUSAL_CHUNKS = {
    "slice_clamped": (
        "The last chunk overhangs, so dynamic_slice slid it back, and its mask no longer matches "
        "its rows. Pad q, or treat the remainder by itself."
    ),
}


@lesson.exercise(
    "largest_chunk",
    arguments=("length", "heads", "memory"),
    hints=Hints(
        nudge="How many bytes does one query's row of scores take, over all the heads?",
        approach="Divide the memory by that to get the most rows. Then go down to a power of two.",
        nearly_the_code=(
            "Start from size = 1, and double it while 4 * heads * (2 * size) * length still fits."
        ),
    ),
)
def check_largest_chunk(fn: Function) -> None:
    def model(
        length: int,
        heads: int,
        memory: int,
        size: int = 4,
        per_head: bool = True,
        whole: bool = False,
        spare: int = 0,
    ) -> int:
        rows = (memory - spare) // (size * length * (heads if per_head else 1))
        return rows if whole else 2 ** (rows.bit_length() - 1)

    mistakes: list[Mistake] = [
        *WRONG_SCORE_SIZES,
        ("heads_forgotten", {"per_head": False}),
        ("not_power_of_two", {"whole": True}),
        ("off_by_one_step", {"spare": 1}),
    ]
    check_formula(
        fn, model, mistakes, (8, 1, 32), (8, 1, 127), (32768, 8, 128 * MiB), (10000, 12, 100 * MiB)
    )


@lesson.exercise(
    "chunked_attention",
    arguments=("q", "k", "v", "chunk_size"),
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
        *(("softmax_per_tile", {"per_tile": how}) for how in ("sum", "mean")),
    ]
    check_values(Answer(fn), attention_rubric(model_forward, mistakes, [(32,), (16,), (2,)]))
    observing.check_memory(fn, many_tiles())


def _check_causal_chunks(fn: Function, sizes: list[tuple[int, ...]], *more: Case) -> None:
    model = functools.partial(model_forward, causal=True)
    mistakes: list[Mistake] = [*CAUSAL, *SOFTMAX, *CHUNKS, ("slice_clamped", {"start": "clamped"})]
    answer = Answer(fn)
    check_values(answer, attention_rubric(model, mistakes, sizes))
    check_values(answer, Rubric(model, more, mistakes))
    observing.check_memory(fn, many_tiles())


@lesson.exercise(
    "causal_chunks",
    arguments=("q", "k", "v", "chunk_size"),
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
    diagnoses=OF_CAUSAL_CHUNKS,
)
def check_causal_chunks(fn: Function) -> None:
    _check_causal_chunks(fn, [(32,), (16,), (2,)])


@lesson.exercise(
    "ragged_attention",
    arguments=("q", "k", "v", "chunk_size"),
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
    diagnoses=OF_CAUSAL_CHUNKS,
)
def check_ragged_attention(fn: Function) -> None:
    _check_causal_chunks(fn, [(28,), (16,), (2,)], *head_cases(5, 8, 8, 16, kinds=()))
