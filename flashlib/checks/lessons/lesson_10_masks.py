"""The exercises of lesson 10."""

from typing import Any

import numpy as np

from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import ROUGH, Case, Values
from flashlib.checks.inputs import head
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.pallas_rules import INTERPRETED, Target, check_kernel
from flashlib.checks.rubric import Mistake, Rubric, check_formula, check_values
from flashlib.measure import shaped
from flashlib.reference import exact_attention

lesson = Lesson(
    "10",
    imports=(
        "from flashlib.naive import scores",
        "from flashlib.online_softmax import empty, finish, merge, summarise",
        "from flashlib.pallas_forward import load, store",
    ),
    whole_answers=("masked_attention",),
)


@lesson.exercise(
    "partial_tiles",
    arguments=("length", "window", "block_size"),
    hints=Hints(
        nudge=(
            "All the tiles on one diagonal look alike. How many lie on the diagonal that is n "
            "tiles below the main one?"
        ),
        approach=(
            "In such a tile, query - key runs from n * block_size - (block_size - 1) to n * "
            "block_size + (block_size - 1). The window allows 0 to window - 1."
        ),
        nearly_the_code=(
            "A tile is needed if least < window, and full if least >= 0 and most < window. Add "
            "length // block_size - n for each n that is needed and not full."
        ),
    ),
    diagnoses={
        "full_tiles_counted": (
            "It counts the full tiles too. A tile is partial only if it holds both a visible "
            "score and a hidden one."
        ),
        "far_edge_forgotten": (
            "It counts only the tiles on the diagonal. The window has a second edge."
        ),
    },
)
def check_partial_tiles(fn: Function) -> None:
    def model(length: int, window: int, block: int, wider: int = 0, kind: str = "partial") -> int:
        def shares(width: int) -> Values:
            seen = np.tri(length) - np.tri(length, k=-width)
            return seen.reshape(length // block, block, -1, block).mean(axis=(1, 3))

        share = shares(length if kind == "diagonal" else window + wider)
        return int(((share > 0) & ((share < 1) | (kind == "needed"))).sum())

    mistakes: list[Mistake] = [
        ("full_tiles_counted", {"kind": "needed"}),
        ("far_edge_forgotten", {"kind": "diagonal"}),
        *(("window_off_by_one", {"wider": n}) for n in (1, -1)),
    ]
    sizes = [(8, 4, 2), (16, 1, 4), (16, 2, 4), *((32, window, 4) for window in range(7, 13))]
    check_formula(fn, model, mistakes, *sizes, (1024, 300, 128), (64, 64, 8), (8, 3, 1))


@lesson.exercise(
    "chat_ranges",
    arguments=("ids", "is_prompt"),
    hints=Hints(
        nudge=(
            "Take one conversation at a time. Where do all its queries start? Where does a "
            "prompt's token stop, and where a reply's?"
        ),
        approach=(
            "Every token starts at its conversation's first place. It stops after itself, or "
            "after the prompt if that is later. Padding needs start == stop."
        ),
        nearly_the_code=(
            "For places = np.flatnonzero(ids == n), with n > 0:\n"
            "start[places] = places[0]\n"
            "stop[places] = np.maximum(places + 1, places[0] + is_prompt[places].sum())"
        ),
    ),
    diagnoses={
        "prompt_is_causal": "A prompt's tokens do not see the rest of their prompt.",
        "padding_sees": "Padding sees some keys. Give it an empty range.",
    },
)
def check_chat_ranges(fn: Function) -> None:
    def as_mask(ids: Any, is_prompt: Any) -> Any:
        start, stop = (np.asarray(x)[:, None] for x in fn(np.array(ids), np.array(is_prompt)))
        return ((start <= np.arange(len(ids))) & (np.arange(len(ids)) < stop)).astype(float)

    def model(
        ids: Values,
        is_prompt: Values,
        leaks: bool = False,
        ahead: int = 0,
        two_way: str = "prompt",
        hides_padding: bool = True,
    ) -> Values:
        same = ids[:, None] == ids
        ahead_too = {"prompt": is_prompt > 0, "nothing": False, "all": True}[two_way]
        earlier = np.tri(len(ids), k=ahead, dtype=bool) & (same | leaks)
        return (earlier | (same & ahead_too)) & ((ids[:, None] > 0) | (not hides_padding))

    layouts = [("1111222220", "1100111000"), ("4441111177700", "1001111011100"), ("33", "10")]
    cases = [
        Case("ordinary", (np.array([*ids], int), np.array([*flags]) == "1"))
        for ids, flags in layouts
    ]
    mistakes: list[Mistake] = [
        ("documents_leak", {"leaks": True}),
        ("prompt_is_causal", {"two_way": "nothing"}),
        ("padding_sees", {"hides_padding": False}),
        ("mask_off_by_one", {"ahead": -1}),
        ("mask_off_by_one", {"ahead": 1}),
        ("no_mask", {"two_way": "all"}),
    ]
    check_values(Answer(as_mask), Rubric(model, cases, mistakes, ("the mask of your ranges",)))


@lesson.exercise(
    "sparse_attention",
    arguments=("q", "k", "v", "table", "block_size", "interpret"),
    hints=Hints(
        nudge=(
            "No tile is partial here, so there is no mask at all. What is the grid, and which "
            "index map reads the table?"
        ),
        approach=(
            "The grid has the table's shape. Prefetch the table. The index map of K and V looks "
            "its entry up, and the kernel skips a negative one."
        ),
        nearly_the_code=(
            "keys = pl.BlockSpec((block_size, d), lambda i, step, table: (jnp.maximum(table[i, "
            "step], 0), 0))\n"
            "In the kernel: @pl.when(table_ref[i, step] >= 0)"
        ),
    ),
    diagnoses={
        "gap_not_skipped": (
            "An entry of -1 is treated as a real tile. Skip its arithmetic with pl.when."
        ),
    },
)
def check_sparse_attention(fn: Function) -> str:
    def model(
        q: Values, k: Values, v: Values, table: Values, block: int, gap: Any = None, how: str = ""
    ) -> Values:
        counts = np.zeros((len(table), len(k) // block))
        for (i, step), j in np.ndenumerate(table.astype(int)):
            if j >= 0 or gap is not None:
                counts[i, step if how == "in order" else j if j >= 0 else gap] += 1
        return exact_attention(q, k, v, counts.repeat(block, 0).repeat(block, 1))

    table = np.array([[3, 0, 2], [1, -1, -1], [-1, -1, -1], [-1, 4, 0]], np.int32)
    cases = [
        Case(kind, (*head(kind, 512, 640, 128), table), (128,), ROUGH, INTERPRETED)
        for kind in ("ordinary", "high and low")
    ]
    mistakes: list[Mistake] = [
        *(("gap_not_skipped", {"gap": tile}) for tile in (0, -1)),
        *(("table_ignored", {"how": "in order", "gap": tile}) for tile in (None, 0)),
    ]
    near = np.arange(32)[:, None] + [-1, 0, 1]
    arrays = (*[shaped(32768, 128)] * 3, np.where(near < 32, near, -1).astype(np.int32))
    target = Target(arrays, (1024,), 5e-4, "Let the grid have a step for each entry of the table.")
    rubric = Rubric(model, cases, mistakes, if_nan="not_reset", if_unstable="overflows")
    return check_kernel(fn, rubric, target, may_skip=True)
