"""The exercises of lesson 05."""

import numpy as np

from flashlib.checks.answer import Function
from flashlib.checks.cases import EXACT, ROUGH, Case, Values
from flashlib.checks.inputs import LOGIT, normal
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.pallas_rules import INTERPRETED, Target, check_kernel, in_bf16
from flashlib.checks.rubric import Mistake, Rubric
from flashlib.measure import shaped

lesson = Lesson(
    "05", imports=("from flashlib.naive import matmul, scores",), whole_answers=("strip_attention",)
)


def _case(kind: str, x: Values, *settings: int, tolerance: float = EXACT) -> Case:
    return Case(kind, (x,), settings, tolerance, INTERPRETED)


@lesson.exercise(
    "pallas_transpose",
    arguments=("x", "block_size", "interpret"),
    hints=Hints(
        nudge="Two things must turn: each block, and the arrangement of the blocks.",
        approach=(
            "The kernel transposes what it is given. The output's index map sends it to the "
            "mirrored place."
        ),
        nearly_the_code=(
            "out_ref[...] = x_ref[...].T, with index maps (i, j) for the input and (j, i) for "
            "the output. The output's shape is x.shape[::-1]."
        ),
    ),
    diagnoses={
        "block_not_transposed": (
            "The blocks move to the right places, but each is not transposed itself."
        ),
    },
)
def check_pallas_transpose(fn: Function) -> str:
    def model(x: Values, block: int, turned: bool = True) -> Values:
        blocks = x.reshape(len(x) // block, block, -1, block)
        return x.T if turned else blocks.transpose(2, 1, 0, 3).reshape(x.T.shape)

    cases = [_case("ordinary", normal((256, 384))[0], 128)]
    rubric = Rubric(model, cases, [("block_not_transposed", {"turned": False})])
    target = Target((shaped(4096, 8192, dtype="float32"),), (256,))
    return check_kernel(fn, rubric, target, inside=frozenset({"transpose"}))


@lesson.exercise(
    "pallas_row_sums",
    arguments=("x", "block_size", "interpret"),
    hints=Hints(
        nudge=(
            "This is the matrix product's pattern with one input. Which grid axis do you sum over?"
        ),
        approach=(
            "Use a grid of (row blocks, column blocks), and an f32 scratch column. Reset, "
            "accumulate, write. A block of shape (block_size, 1) is allowed, since it spans its "
            "axis."
        ),
        nearly_the_code=(
            "total_ref[...] += x_ref[...].astype(jnp.float32).sum(axis=1, keepdims=True)\n"
            "The output's spec is pl.BlockSpec((block_size, 1), lambda i, j: (i, 0))."
        ),
    ),
)
def check_pallas_row_sums(fn: Function) -> str:
    def model(
        x: Values, block: int, columns: slice = slice(None), reset: str = "each row"
    ) -> Values:
        sums = x.reshape(len(x), -1, block)[:, columns].sum(axis=(1, 2)).reshape(-1, block)
        if reset == "all along the first row":
            sums[0] = x[:block, -block:].sum(axis=1)
        return (sums if reset == "each row" else sums.cumsum(axis=0)).reshape(-1, 1)

    long = np.full((128, 32 * 128), 1 / 256, "float32")
    long[:, :128] = 2  # a first total of 256, to which bf16 cannot add the later halves
    cases = [
        _case("ordinary", normal((256, 384))[0], 128),
        in_bf16(_case("", long, 128), "long sum"),
    ]
    mistakes: list[Mistake] = [
        *(("not_reset", {"reset": when}) for when in ("once", "all along the first row")),
        ("last_tile_only", {"columns": slice(-1, None)}),
        ("end_tile_dropped", {"columns": slice(-1)}),
    ]
    return check_kernel(
        fn,
        Rubric(model, cases, mistakes, if_nan="not_reset"),
        Target((shaped(1024, 65536),), (256,)),
    )


@lesson.exercise(
    "pallas_softmax",
    arguments=("x", "interpret"),
    hints=Hints(
        nudge="The kernel is right. Which way can you cut x without changing any row's softmax?",
        approach=(
            "Take blocks of whole rows. A row is 128 KiB; count two buffers for the input, two "
            "for the output, and room for the kernel's own values."
        ),
        nearly_the_code=(
            "spec = pl.BlockSpec((8, x.shape[1]), lambda i: (i, 0)), with grid=(len(x) // 8,)."
        ),
    ),
)
def check_pallas_softmax(fn: Function) -> str:
    def model(x: Values, axis: int | None = 1, width: int = 0, divide: bool = True) -> Values:
        pieces = x.reshape(-1, width) if width else x
        weights = np.exp(pieces - pieces.max(axis, keepdims=True))
        return (weights / weights.sum(axis, keepdims=True) if divide else weights).reshape(x.shape)

    (x,) = normal((256, 4096))
    signs = np.float32(-1) ** np.arange(256, dtype="float32")[:, None]
    traps = {
        "high": x + LOGIT,
        "low": x - LOGIT,
        "high and low": x + LOGIT * signs,
        "wide": x * LOGIT,
    }
    cases = [_case("ordinary", x), *(_case(kind, y, tolerance=ROUGH) for kind, y in traps.items())]
    mistakes: list[Mistake] = [
        *(("softmax_per_tile", {"width": 2**n}) for n in range(7, 12)),
        ("softmax_axis", {"axis": 0}),
        ("no_division", {"divide": False}),
    ]
    return check_kernel(
        fn, Rubric(model, cases, mistakes), Target((shaped(256, 32768, dtype="float32"),))
    )
