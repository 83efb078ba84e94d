"""The exercises of lesson 06."""

from typing import Any

from flashlib.checks.accumulators import in_bf16, long_sum
from flashlib.checks.answer import Function
from flashlib.checks.cases import Values
from flashlib.checks.formulas import Formula, check_formula
from flashlib.checks.forward_model import (
    BEFORE_START,
    CAUSAL,
    CLAMPED,
    ONLINE,
    WINDOW,
    model_forward,
    skipping,
    windowed,
)
from flashlib.checks.inputs import head_cases, plain
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.on_chip import Target
from flashlib.checks.pallas_rules import check_kernel
from flashlib.checks.rubric import Mistake, Rubric
from flashlib.checks.weights import probe_weights
from flashlib.measure import shaped

lesson = Lesson(
    "06",
    imports=(
        "from flashlib.naive import matmul, scores",
        "from flashlib.online_softmax import empty, finish, merge, summarise",
        "from flashlib.pallas_forward import load, store",
        "from flashlib.tiled import is_visible",
    ),
    whole_answers=("pallas_forward", "pallas_attention"),
)


@lesson.exercise(
    "kernel_traffic",
    arguments=("queries", "keys", "dim", "block_q"),
    look="each of the five arrays: its size, and how often it crosses",
    hints=Hints(
        nudge="Go through the five arrays. How large is each, and how often does it cross?",
        approach=(
            "Q, O and L have a row for each query, and cross once. K and V have a row for each "
            "key, and cross once for each block of queries."
        ),
        nearly_the_code="2 * 2 * queries * dim + 4 * queries + (queries // block_q) * ...",
    ),
    diagnoses={
        "rereads_forgotten": (
            "K and V are counted once, but they cross once for each row of tiles."
        ),
        "lengths_mixed": (
            "The two lengths are mixed up. The rows of tiles come from the queries, and the size "
            "of K and V from the keys."
        ),
        "array_forgotten": "The logsumexp is not counted. It is one f32 number for each query.",
    },
)
def check_kernel_traffic(fn: Function) -> None:
    def model(
        queries: int,
        keys: int,
        dim: int,
        block_q: int,
        passes: Function = lambda queries, keys, block_q: queries // block_q,
        are_keys_counted: bool = True,
        lse: int = 4,
    ) -> int:
        rows = passes(queries, keys, block_q)
        once = 4 * queries * dim + lse * queries
        return once + rows * 4 * (keys if are_keys_counted else queries) * dim

    mistakes: list[Mistake] = [
        ("array_forgotten", {"lse": 0}),
        ("rereads_forgotten", {"passes": lambda queries, keys, block_q: 1}),
        ("lengths_mixed", {"passes": lambda queries, keys, block_q: keys // block_q}),
        ("lengths_mixed", {"are_keys_counted": False}),
    ]
    terms = {
        "Q and O (2 bytes a number, once each)": lambda queries, _, dim, __: 4 * queries * dim,
        "the logsumexp (4 bytes a query)": lambda queries, *_: 4 * queries,
        "K and V (2 bytes a number, for each row of tiles)": (
            lambda queries, keys, dim, block_q: queries // block_q * 4 * keys * dim
        ),
    }
    examples = [(256, 512, 128, 128), (4096, 16384, 256, 512)]
    choices = ([512, 1024, 1536, 2048], [1024, 2048, 3072], [128, 256], [128, 256, 512])
    check_formula(fn, Formula(model, mistakes, examples, choices, terms=terms))


@lesson.exercise(
    "prefill_attention",
    arguments=("q", "k", "v", "block_size", "interpret"),
    look=(
        "the position that it gives query 0, in each place where that is used, and whether each "
        "step stores all three parts of the state"
    ),
    hints=Hints(
        nudge=(
            "What is the position in the sequence of query 0? Where does the kernel need a "
            "query's position?"
        ),
        approach=(
            "Step (i, j) has query tile i and key tile j, and the output follows i. Add "
            "len(k) - len(q) to q_start, since both the mask and the test for skipping need it."
        ),
        nearly_the_code=(
            "q_start, k_start = len(k) - len(q) + i * block_size, j * block_size\n"
            "The index maps return (i, 0) for q and the output, and (j, 0) for k and v.\n"
            "Reset the state at j == 0. When k_start < q_start + block_size, add the tile, and "
            "store the state back. At j == pl.num_programs(1) - 1, divide, and write the result "
            "in out_ref.dtype."
        ),
    ),
    diagnoses={
        "no_offset": (
            "The mask takes query 0 to be at position 0. The queries are the last ones, so they "
            "start at len(k) - len(q)."
        ),
        "offset_wrong": (
            "The offset is counted in tiles. It is a number of tokens: len(k) - len(q)."
        ),
        "offset_negated": (
            "The offset has the wrong sign, or is added to the keys, which comes to the same. "
            "Query i is at position i + len(k) - len(q)."
        ),
    },
)
def check_prefill_attention(fn: Function) -> str:
    def model(q: Values, k: Values, v: Values, block: int, **keywords: Any) -> Values:
        return model_forward(q, k, v, block, **{"causal": True, "at_the_end": True} | keywords)

    # With more queries than earlier keys, even a negated offset leaves some rows something to see.
    cases = head_cases(384, 512, 128, 128, interpret=True)
    cases += [plain(128, 128, 256, 128, interpret=True), in_bf16(cases[0])]
    mistakes: list[Mistake] = [
        ("no_offset", {"at_the_end": False}),
        ("offset_wrong", {"offset": lambda gap, block: gap // block}),
        ("offset_negated", {"offset": lambda gap, block: -gap}),
        # Keys that are placed too early hide nothing in the tiles that are kept, however early.
        *(x for x in skipping(CAUSAL) if x[1] != {"numbered": "k", "skips": True}),
        *ONLINE,
    ]
    fresh = [plain(24, keys, 12, 8, interpret=True) for keys in (24, 40)]
    rubric = Rubric(model, cases, fresh, mistakes, probe=probe_weights)
    target = Target((shaped(1024, 128), *[shaped(65536, 128)] * 2), (512,))
    totals = long_sum(128, 16, 128, 128, 128, interpret=True)
    return check_kernel(fn, rubric, target, long_sum=totals)


@lesson.exercise(
    "fast_window",
    arguments=("q", "k", "v", "window", "block_size", "interpret"),
    look="which key tile each step stands for, in the index map and in the kernel",
    hints=Hints(
        nudge="How many key tiles can one tile of queries see? Does that depend on the length?",
        approach=(
            "pl.when would skip the arithmetic but not the DMAs. Shorten the grid's inner axis "
            "to the few tiles in reach, and let the index map find them."
        ),
        nearly_the_code=(
            "reach = pl.cdiv(window - 1, block_size)\n"
            "The grid is (len(q) // block_size, reach + 1), and step j of row i is key tile i - "
            "reach + j.\n"
            "Near the top that is negative: clamp it in the index map, and skip it in the "
            "kernel."
        ),
    ),
)
def check_fast_window(fn: Function) -> str:
    rubric = Rubric(
        windowed,
        [
            *head_cases(384, 512, 128, 130, 128, interpret=True),
            plain(256, 256, 128, 1, 128, interpret=True),
        ],
        [plain(32, 32, 12, 10, 8, interpret=True)],
        [*skipping(WINDOW + CAUSAL), *BEFORE_START, *CLAMPED, *ONLINE],
        probe=probe_weights,
    )
    advice = "A tile outside the window must cost neither arithmetic nor a DMA."
    target = Target((shaped(32768, 128),) * 3, (1024, 1024), 4e-4, advice)
    totals = long_sum(2048, 16, 128, 128, 2048, 128, interpret=True)
    return check_kernel(fn, rubric, target, long_sum=totals)
