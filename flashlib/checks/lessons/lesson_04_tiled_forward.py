"""The exercises of lesson 04."""

import numpy as np

from flashlib.checks.accumulators import check_totals, long_sum, remark_on_totals
from flashlib.checks.answer import Answer, Function
from flashlib.checks.formulas import Formula, check_formula
from flashlib.checks.forward_model import (
    BEFORE_START,
    CAUSAL,
    ONLINE,
    SHORT_REACH,
    WINDOW,
    skipping,
    windowed,
)
from flashlib.checks.inputs import head_cases, many_tiles, plain
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.rubric import Mistake, Rubric
from flashlib.checks.rules import check_memory, check_work_is_linear
from flashlib.checks.tiled_answers import check_tiling
from flashlib.checks.values import check_values
from flashlib.checks.weights import probe_weights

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
    look="how many key tiles one row of tiles needs, in a small drawing",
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
            "It counts too few: as many as if tiles that the diagonal crosses were left out. A "
            "tile is needed if any one of its scores is visible."
        ),
        "nothing_skipped": "It counts every tile, as if none were skipped.",
        "one_tile_too_many": (
            "It counts a tile too many where a row's queries end just at the edge of a key tile. "
            "That next tile starts one past the last query, so nothing in it is visible."
        ),
        "square_tiles_only": (
            "It counts T(T + 1)/2 tiles, which is right only when they are square. With two block "
            "sizes, a row's last query decides how many key tiles it needs."
        ),
    },
)
def check_visible_tiles(fn: Function) -> None:
    def model(
        length: int,
        block_q: int,
        block_k: int,
        test: str = "any",
        result: Function = lambda counted, rows, columns: counted,
    ) -> float:
        q_start, k_start = np.ogrid[0:length:block_q, 0:length:block_k]
        is_counted = {
            "any": k_start <= q_start + block_q - 1,
            "all": k_start + block_k - 1 <= q_start,
            "first query": k_start <= q_start,
            "below": k_start < q_start,
            "rounded down": k_start + block_k <= q_start + block_q,
            "rounded down from the last": k_start + block_k < q_start + block_q,
            "one fewer": k_start < q_start + block_q - 1,
            "one more": k_start <= q_start + block_q,
            "one more, uncapped": k_start < q_start + block_q,
        }[test]
        uncapped = test == "one more, uncapped" and ((q_start + block_q) % block_k == 0).sum()
        return result(int(is_counted.sum() + uncapped), *is_counted.shape)

    too_few = (
        "all",
        "first query",
        "below",
        "rounded down",
        "rounded down from the last",
        "one fewer",
    )
    mistakes: list[Mistake] = [
        *(("diagonal_forgotten", {"test": test}) for test in too_few),
        *(("one_tile_too_many", {"test": test}) for test in ("one more", "one more, uncapped")),
        ("nothing_skipped", {"result": lambda counted, rows, columns: rows * columns}),
        ("square_tiles_only", {"result": lambda counted, rows, _: rows * (rows + 1) // 2}),
        ("square_tiles_only", {"result": lambda counted, _, columns: columns * (columns + 1) // 2}),
    ]
    examples = [(4, 2, 2), (4, 1, 1), (12, 6, 2), (12, 4, 6), (8192, 1024, 256)]
    choices = ([12, 24, 36, 48, 60], *[[1, 2, 3, 4, 6, 12]] * 2)
    kinds = {"the tiles are square": lambda length, block_q, block_k: block_q == block_k}
    check_formula(fn, Formula(model, mistakes, examples, choices, kinds=kinds))


@lesson.exercise(
    "tiled_attention",
    arguments=("q", "k", "v", "block_size"),
    look=(
        "where each tile is sliced, which tiles are visited, and what each step hands on: the new "
        "maximum, the sum and the output"
    ),
    hints=Hints(
        nudge=(
            "Write it for one tile of queries first. What are the three things that it carries "
            "from key tile to key tile?"
        ),
        approach=(
            "Loop over the tiles of queries, and inside that over the tiles of keys and values. "
            "Python's `for` will do. At each step find the new maximum, rescale the old sum and "
            "output, and add the tile's."
        ),
        nearly_the_code=(
            "new_m = jnp.maximum(m, s.max(axis=1, keepdims=True))\n"
            "keep, p = jnp.exp(m - new_m), jnp.exp(s - new_m)\n"
            "total, out = keep * total + p.sum(axis=1, keepdims=True), keep * out + p @ v_tile\n"
            "m = new_m\n"
            "Start each tile of queries from (-inf, 0, 0), and divide after its last tile of keys."
        ),
    ),
)
def check_tiled_attention(fn: Function) -> str | None:
    return remark_on_totals(*check_tiling(fn, tiled={"queries", "keys"}))


@lesson.exercise(
    "windowed_tiles",
    arguments=("q", "k", "v", "window", "block_size"),
    look=(
        "the first and the last tile that the loop visits, the positions in the mask, and "
        "what each step hands on"
    ),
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
)
def check_windowed_tiles(fn: Function) -> None:
    rubric = Rubric(
        windowed,
        # With a window of a tile and 2 keys, a far corner of a third tile is just visible.
        [*head_cases(96, 128, 24, 34, 32), plain(48, 48, 8, 1, 16), plain(4, 4, 8, 2, 1)],
        [plain(24, 32, 12, 10, 8)],
        [*skipping(WINDOW + CAUSAL), *BEFORE_START, *SHORT_REACH, *ONLINE],
        small_cases=[plain(4, 4, 2, 2, 2)],
        contrasts={"equal_lengths_only": [plain(96, keys, 24, 34, 32) for keys in (96, 128)]},
        probe=probe_weights,
    )
    answer = Answer(fn)
    check_values(answer, rubric)
    check_memory(answer, lambda scale: many_tiles(scale, 40), tiled={"queries", "keys"})
    check_work_is_linear(answer, lambda scale: many_tiles(scale, 40))
    check_totals(answer, rubric, long_sum(128, 16, 8, 4, 128, 8), may_refuse=True)
