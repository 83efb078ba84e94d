"""The exercises of lesson 04."""

import dataclasses

import numpy as np

from flashlib.checks import observing
from flashlib.checks.answer import Answer, Function
from flashlib.checks.forward_model import CAUSAL, ONLINE, WINDOW, skipping, windowed
from flashlib.checks.inputs import head_cases, many_tiles
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.rubric import Mistake, Rubric, check_formula, check_values
from flashlib.checks.tiled_answers import check_tiling
from flashlib.checks.verdict import Diagnosis

lesson = Lesson(
    "04",
    imports=(
        "from flashlib.naive import matmul, scores",
        "from flashlib.online_softmax import empty, finish, merge, summarise",
    ),
    whole_answers=("tiled_forward",),
)


@lesson.exercise(
    "visible_tiles",
    arguments=("length", "block_q", "block_k"),
    hints=Hints(
        nudge=(
            "Draw 12 tokens in tiles of 4 queries by 6 keys. Which tiles does the diagonal touch?"
        ),
        approach=(
            "Take a row of tiles at a time. Its last query decides how many key tiles are needed."
        ),
        nearly_the_code=(
            "A row whose queries end just before position `end` needs math.ceil(end / block_k) "
            "tiles. Sum over the rows."
        ),
    ),
    diagnoses={
        "diagonal_forgotten": (
            "It leaves out tiles that the diagonal crosses. A tile is needed if any one of its "
            "scores is visible."
        ),
        "nothing_skipped": "It counts every tile, as if none were skipped.",
    },
)
def check_visible_tiles(fn: Function) -> None:
    def model(length: int, block_q: int, block_k: int, test: str = "any") -> int:
        def is_counted(q_start: int, k_start: int) -> bool:
            return {
                "any": k_start <= q_start + block_q - 1,
                "all": k_start + block_k - 1 <= q_start,
                "first query": k_start <= q_start,
                "below": k_start < q_start,
                "one more": k_start <= q_start + block_q,
                "every": True,
            }[test]

        return sum(
            is_counted(i, j) for i in range(0, length, block_q) for j in range(0, length, block_k)
        )

    mistakes: list[Mistake] = [
        *(("diagonal_forgotten", {"test": test}) for test in ("all", "first query", "below")),
        ("mask_off_by_one", {"test": "one more"}),
        ("nothing_skipped", {"test": "every"}),
    ]
    check_formula(
        fn, model, mistakes, (4, 2, 2), (4, 1, 1), (12, 6, 2), (12, 4, 6), (8192, 1024, 256)
    )


@lesson.exercise(
    "tiled_attention",
    arguments=("q", "k", "v", "block_size"),
    hints=Hints(
        nudge=(
            "Write it for one tile of queries first. What are the three things that it carries "
            "from key tile to key tile?"
        ),
        approach=(
            "Reshape k and v to (tiles, block_size, d), and scan over both. At each step find "
            "the new maximum, rescale the old sum and output, and add the tile's."
        ),
        nearly_the_code=(
            "new_m = jnp.maximum(m, s.max(axis=1, keepdims=True))\n"
            "keep, p = jnp.exp(m - new_m), jnp.exp(s - new_m)\n"
            "total, out = keep * total + p.sum(axis=1, keepdims=True), keep * out + p @ v_tile\n"
            "Start from (-inf, 0, 0), divide at the end, and lax.map over the query tiles."
        ),
    ),
)
def check_tiled_attention(fn: Function) -> None:
    check_tiling(fn)


@lesson.exercise(
    "windowed_tiles",
    arguments=("q", "k", "v", "window", "block_size"),
    hints=Hints(
        nudge=(
            "For one tile of queries, which is the first key tile that any of them can see, and "
            "which is the last?"
        ),
        approach=(
            "Loop from the first to the last with lax.fori_loop, whose bounds may be traced. "
            "Mask each tile, and use the merge that is safe for empty rows."
        ),
        nearly_the_code=(
            "first = jnp.maximum(q_start - window + 1, 0) // block_size\n"
            "state = lax.fori_loop(first, i + 1, step, empty(block_size, d))\n"
            "In `step`, hide the keys whose distance from the query is not from 0 to window - 1."
        ),
    ),
    diagnoses={
        "hidden_tiles_visited": (
            "The values are right, but it computes tiles far outside the window. Loop over only "
            "those that the window touches."
        ),
    },
)
def check_windowed_tiles(fn: Function) -> None:
    # With a window of a tile and 2 keys, a far corner of a third tile is just visible.
    cases = (
        head_cases(96, 128, 16, 34, 32)
        + head_cases(48, 48, 8, 1, 16, kinds=())
        + head_cases(4, 4, 8, 2, 1, kinds=())
    )
    small = head_cases(4, 4, 2, 2, 2)[:1]
    rubric = Rubric(
        windowed,
        cases,
        ONLINE + skipping(WINDOW + CAUSAL),
        small_cases=small,
        if_nan="empty_state",
        is_attention=True,
    )
    check_values(Answer(fn), rubric)
    case = many_tiles(40)
    observing.check_memory(fn, case, tiles_keys=True)
    # Even with no weight, a tile of NaNs spoils whatever it is multiplied into.
    q, k, v = case.arrays
    spoilt = v.copy()
    spoilt[: case.block] = spoilt[-case.block :] = np.nan
    (out,) = Answer(fn)(dataclasses.replace(case, arrays=(q, k, spoilt)))
    if np.isnan(out[-case.block :]).any():
        raise Diagnosis("hidden_tiles_visited")
