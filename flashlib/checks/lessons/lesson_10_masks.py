"""The exercises of lesson 10."""

import functools
import math
from typing import Any

import numpy as np

from flashlib.checks import evidence, observing
from flashlib.checks.accumulators import long_sum
from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import ROUGH, Case, Values
from flashlib.checks.formulas import Formula, check_formula
from flashlib.checks.inputs import head
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.on_chip import Target
from flashlib.checks.pallas_rules import INTERPRETED, check_kernel
from flashlib.checks.rubric import Mistake, Rubric, outcome_of
from flashlib.checks.values import check_values
from flashlib.checks.verdict import Diagnosis, given
from flashlib.checks.weights import probe_weights
from flashlib.checks.words import Clue
from flashlib.measure import shaped
from flashlib.measure.reference import exact_attention

lesson = Lesson(
    "10",
    imports=(
        "from flashlib.naive import scores",
        "from flashlib.online_softmax import empty, finish, merge, summarise",
        "from flashlib.pallas_forward import load, store",
    ),
    whole_answers=("masked_attention", "alibi_attention", "alibi_forward"),
)


@lesson.exercise(
    "partial_tiles",
    arguments=("length", "window", "block_size"),
    look="the least and the most that query - key can be in each diagonal of tiles",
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
            "It counts the full tiles too. A tile is partial only if it holds both a visible score "
            "and a hidden one."
        ),
        "far_edge_forgotten": (
            "It counts only the tiles on the diagonal. The window has a second edge."
        ),
        "diagonal_length": (
            "It finds the right diagonals, but miscounts the tiles on them. With T tiles a side, "
            "the diagonal that lies n below the main one has T - n."
        ),
        "mask_built": (
            "The count is right, but it builds an array of shape {shape}, no smaller than a tile "
            "of the mask. Work from the range of query - key in each diagonal of tiles."
        ),
    },
)
def check_partial_tiles(fn: Function) -> None:
    def model(
        length: int,
        window: int,
        block_size: int,
        wider: int = 0,
        counted: Function = lambda is_needed, is_full, n: is_needed and not is_full,
        tiles_on: Function = lambda rows, n: rows - n,
    ) -> int:
        rows, count = length // block_size, 0
        for n in range(rows):
            distances = np.arange((n - 1) * block_size + 1, (n + 1) * block_size)
            seen = (distances >= 0) & (distances < window + wider)
            count += tiles_on(rows, n) if counted(seen.any(), seen.all(), n) else 0
        return count

    mistakes: list[Mistake] = [
        ("full_tiles_counted", {"counted": lambda is_needed, is_full, n: is_needed}),
        ("far_edge_forgotten", {"counted": lambda is_needed, is_full, n: n == 0 and not is_full}),
        ("far_edge_forgotten", {"counted": lambda is_needed, is_full, n: n == 0}),
        *(("window_off_by_one", {"wider": n}) for n in (1, -1)),
        ("diagonal_length", {"tiles_on": lambda rows, n: rows}),
        ("diagonal_length", {"tiles_on": lambda rows, n: 1}),
        ("diagonal_length", {"tiles_on": lambda rows, n: rows - n - 1}),
    ]
    kinds = {
        "the window is the whole length": lambda length, window, block: window >= length,
        "the window is a whole number of tiles": lambda length, window, block: window % block == 0,
        "the far edge cuts neither the main diagonal nor a corner": (
            lambda length, window, block: 1 < block < window <= length - block
        ),
    }
    examples = [(8, 4, 2), (24, 1, 4), (24, 2, 4), *((48, window, 4) for window in range(7, 13))]
    examples += [(1024, 300, 128), (64, 64, 8), (8, 3, 1)]
    choices = ([24, 48], range(1, 30), [3, 4, 8])
    check_formula(fn, Formula(model, mistakes, examples, choices, kinds=kinds))
    with given(case := Case("ordinary", (), (256, 100, 64))):
        if math.prod(largest := observing.watch(fn, case)[0].largest) >= case.block**2:
            raise Diagnosis("mask_built", shape=largest)


@lesson.exercise(
    "chat_ranges",
    arguments=("ids", "is_prompt"),
    look="how that token's start and stop are worked out",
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
        "rising_ids_only": Clue(
            "It is right on a row whose ids all rise, and wrong on a like one where they do not.",
            "anything that needs sorted ids",
        ),
        "stops_inclusive": (
            "Each stop is one too low. A range runs up to its stop, and leaves the stop itself out."
        ),
        "reply_off_by_one": (
            "A reply's stops are off by one. Each token's stop is just after itself."
        ),
        "prompt_sees_reply": (
            "A prompt's tokens see the reply too. They stop at the end of their prompt."
        ),
        "wrong_range": Clue(
            "Token {token}, of {role}, gets start={start} and stop={stop}, so it sees {keys}. "
            "It should see {wanted}.",
        ),
        "replies_see_ahead": (
            "Every token sees its whole conversation. A reply's sees it only up to itself."
        ),
        "not_integers": (
            "The ranges are {dtype}, and must be integers. np.zeros and its kin make floats unless "
            "they are given a dtype."
        ),
    },
)
def check_chat_ranges(fn: Function) -> None:
    def as_mask(ids: Any, is_prompt: Any) -> Any:
        if (ranges := fn(np.array(ids), np.array(is_prompt))) is None:
            return None
        if [np.shape(x) for x in ranges] != [ids.shape] * 2:
            got = f"arrays of shapes {[np.shape(x) for x in ranges]}"
            raise Diagnosis("wrong_count", wanted="a start and a stop for every token", got=got)
        start, stop = (np.asarray(x) for x in ranges)
        if odd := [x.dtype for x in (start, stop) if x.dtype.kind not in "iu"]:
            raise Diagnosis("not_integers", dtype=odd[0])
        return _mask_of(start, stop)

    def model(
        ids: Values,
        is_prompt: Values,
        leaks: bool = False,
        ahead: int = 0,
        two_way: str = "prompt",
        hides_padding: bool = True,
        is_short: bool = False,
    ) -> Values:
        same, prompt = ids[:, None] == ids, is_prompt > 0
        ahead_too = {"prompt": prompt, "nothing": False, "all": True, "reply": prompt[:, None]}
        earlier = np.tri(len(ids), k=ahead, dtype=bool) & (same | leaks)
        seen = (earlier | (same & ahead_too[two_way])) & ((ids[:, None] > 0) | (not hides_padding))
        return seen & np.roll(seen & (np.arange(len(ids)) > 0), -1, axis=1) if is_short else seen

    def case(ids: str, flags: str) -> Case:
        return Case("ordinary", (np.array([*ids], int), np.array([*flags]) == "1"), tile=1)

    mistakes: list[Mistake] = [
        ("documents_leak", {"leaks": True}),
        ("prompt_is_causal", {"two_way": "nothing"}),
        ("padding_sees", {"hides_padding": False}),
        ("stops_inclusive", {"is_short": True}),
        *(("reply_off_by_one", {"ahead": n}) for n in (-1, 1)),
        ("replies_see_ahead", {"two_way": "all"}),
        ("prompt_sees_reply", {"two_way": "reply"}),
    ]
    rubric = Rubric(
        model,
        [
            case("1111222220", "1100111000"),
            case("4441111177700", "1001111011100"),
            case("33", "10"),
        ],
        [case("55555888223330", "11100110101000")],
        mistakes,
        ("the mask of your ranges",),
        contrasts={
            "rising_ids_only": [case(ids, "10011100110") for ids in ("11122222333", "33311111222")]
        },
        probe=functools.partial(_first_wrong_range, fn),
    )
    check_values(Answer(as_mask), rubric)


def _first_wrong_range(fn: Function, answer: Answer, model: Function, case: Case) -> Diagnosis:
    _, (got,), (expected,) = outcome_of(answer, model, case)
    start, stop = np.array(fn(*map(np.array, case.arrays)))
    token = np.flatnonzero((got != expected).any(axis=1))[0]
    if np.array_equal(_mask_of(stop, start), expected):
        return Diagnosis("wrong_order", wanted="the starts, then the stops")
    conversation, is_prompt = (x[token] for x in case.arrays)
    role = ("a prompt" if is_prompt else "a reply") if conversation else "padding"
    keys, wanted = (evidence.listed(np.flatnonzero(x[token])) for x in (got, expected))
    found = {"start": start[token], "stop": stop[token], "keys": keys, "wanted": wanted}
    return Diagnosis("wrong_range", token=token, role=role, **found)


def _mask_of(start: Values, stop: Values) -> Values:
    keys = np.arange(len(start))
    return ((start[:, None] <= keys) & (keys < stop[:, None])).astype(float)


@lesson.exercise(
    "sparse_attention",
    arguments=("q", "k", "v", "table", "block_size", "interpret"),
    look="which blocks of K and V each step gets, and which steps are skipped",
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
        "table_ignored": (
            "The blocks of K and V are taken in order, and are not the ones that the table names. "
            "The index map must look each one up."
        ),
        "tile_zero_skipped": (
            "An entry of 0 is skipped as if it were a gap. Only -1 means none, so test with >= 0."
        ),
    },
)
def check_sparse_attention(fn: Function) -> str:
    def model(
        q: Values, k: Values, v: Values, table: Values, block: int, gap: Any = None, how: str = ""
    ) -> Values:
        counts = np.zeros((len(table), len(k) // block))
        for (i, step), j in np.ndenumerate(table.astype(int)):
            if j >= (1 if how == "positive" else 0) or gap is not None:
                counts[i, step if how == "in order" else j if j >= 0 else gap] += 1
        return exact_attention(q, k, v, counts.repeat(block, 0).repeat(block, 1))

    def case(kind: str, block: int, *table: list[int]) -> Case:
        arrays = (*head(kind, block * len(table), block * 5, block), np.array(table, np.int32))
        return Case(kind, arrays, (block,), ROUGH, INTERPRETED)

    table = [3, 0, 2], [1, -1, -1], [-1, -1, -1], [-1, 4, 0]
    mistakes: list[Mistake] = [
        *(("gap_not_skipped", {"gap": tile}) for tile in (0, -1)),
        *(("table_ignored", {"how": "in order", "gap": tile}) for tile in (None, 0)),
        ("tile_zero_skipped", {"how": "positive"}),
    ]
    rubric = Rubric(
        model,
        [case(kind, 128, *table) for kind in ("ordinary", "high and low")],
        [case("ordinary", 8, [2, -1], [0, 3])],
        mistakes,
        probe=probe_weights,
    )
    near = np.arange(32)[:, None] + [-1, 0, 1]
    arrays = (*[shaped(32768, 128)] * 3, np.where(near < 32, near, -1).astype(np.int32))
    target = Target(
        arrays, (1024,), 5e-4, "Only the tiles in the table may cost a DMA or any arithmetic."
    )
    totals = long_sum(128, 16, 128, 128, 128, interpret=True)
    totals = totals.with_array(3, np.arange(16, dtype=np.int32)[None])
    return check_kernel(fn, rubric, target, long_sum=totals)
