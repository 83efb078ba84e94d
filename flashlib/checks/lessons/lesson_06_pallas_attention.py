"""The exercises of lesson 06."""

import functools

from flashlib.checks.answer import Function
from flashlib.checks.forward_model import CAUSAL, ONLINE, WINDOW, model_forward, skipping, windowed
from flashlib.checks.inputs import head_cases
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.pallas_rules import Target, check_kernel, in_bf16
from flashlib.checks.rubric import Mistake, Rubric, check_formula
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
    hints=Hints(
        nudge="Go through the five arrays. How large is each, and how often does it cross?",
        approach=(
            "Q, O and L have a row for each query, and cross once. K and V have a row for each "
            "key, and cross once for each block of queries."
        ),
        nearly_the_code="2 * 2 * queries * dim + 4 * queries + (queries // block_q) * ...",
    ),
    diagnoses={
        "rereads_forgotten": "K and V are counted once, but they cross once for each row of tiles.",
        "array_forgotten": (
            "An array is not counted. Q, O and L cross once; K and V both cross for each row of "
            "tiles."
        ),
        "lengths_mixed": (
            "The two lengths are mixed up. The rows of tiles come from the queries, and the size "
            "of K and V from the keys."
        ),
    },
)
def check_kernel_traffic(fn: Function) -> None:
    def model(
        queries: int,
        keys: int,
        dim: int,
        block_q: int,
        size: int = 2,
        reread: bool = True,
        kv: int = 2,
        qo: int = 2,
        lse: int = 4,
        mixed: str = "",
    ) -> int:
        rows = (keys if "rows" in mixed else queries) // block_q if reread else 1
        return (
            qo * size * queries * dim
            + lse * queries
            + rows * kv * size * (queries if "size" in mixed else keys) * dim
        )

    mistakes: list[Mistake] = [
        ("array_forgotten", {"lse": 0}),
        *(("array_forgotten", {which: 1}) for which in ("kv", "qo")),
        *(("bytes_per_number", keywords) for keywords in ({"size": 1}, {"size": 4}, {"lse": 2})),
        ("rereads_forgotten", {"reread": False}),
        *(("lengths_mixed", {"mixed": which}) for which in ("rows", "size", "rows and size")),
    ]
    check_formula(fn, model, mistakes, (256, 512, 128, 128), (4096, 16384, 256, 512))


@lesson.exercise(
    "prefill_attention",
    arguments=("q", "k", "v", "block_size", "interpret"),
    hints=Hints(
        nudge=(
            "What is the position in the sequence of query 0? Where does the lesson's kernel use "
            "a query's position?"
        ),
        approach=(
            "Pass len(k) - len(q) to the kernel with functools.partial, and add it to q_start. "
            "Both the mask and the test for skipping need it. There is no logsumexp to write."
        ),
        nearly_the_code=(
            "q_start, k_start = offset + i * block_size, j * block_size\n"
            "Reset at j == 0, merge when is_visible(q_start, block_size, k_start, True), and "
            "write at the last j."
        ),
    ),
    diagnoses={
        "no_offset": (
            "The mask takes query 0 to be at position 0. The queries are the last ones, so they "
            "start at len(k) - len(q)."
        ),
    },
)
def check_prefill_attention(fn: Function) -> str:
    cases = head_cases(256, 512, 128, 128, interpret=True) + head_cases(
        128, 128, 256, 128, kinds=(), interpret=True
    )
    cases.append(
        in_bf16(head_cases(128, 4096, 128, 128, kinds=("long sum",), interpret=True)[1], "long sum")
    )
    mistakes: list[Mistake] = [*ONLINE, *skipping(CAUSAL), ("no_offset", {"at_the_end": False})]
    model = functools.partial(model_forward, causal=True, at_the_end=True)
    rubric = Rubric(
        model, cases, mistakes, if_nan="not_reset", is_attention=True, tries_all_pairs=False
    )
    return check_kernel(fn, rubric, Target((shaped(1024, 128), *[shaped(65536, 128)] * 2), (512,)))


@lesson.exercise(
    "fast_window",
    arguments=("q", "k", "v", "window", "block_size", "interpret"),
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
    cases = head_cases(384, 512, 128, 130, 128, interpret=True) + head_cases(
        256, 256, 128, 1, 128, kinds=(), interpret=True
    )
    rubric = Rubric(
        windowed,
        cases,
        ONLINE + skipping(WINDOW + CAUSAL),
        if_nan="not_reset",
        is_attention=True,
        tries_all_pairs=False,
    )
    advice = "Skip the arithmetic of every tile outside the window, and its DMAs too."
    return check_kernel(
        fn, rubric, Target((shaped(32768, 128),) * 3, (1024, 1024), 4e-4, advice), may_skip=True
    )
