"""The exercises of lesson 12. None of their checks needs Flax."""

import numpy as np

from flashlib.checks import observing
from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import EXACT, ROUGH, Case, Values
from flashlib.checks.inputs import head, normal
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.rubric import Mistake, Rubric, check_formula, check_values
from flashlib.checks.verdict import Diagnosis
from flashlib.reference import exact_attention, exact_logsumexp

lesson = Lesson("12", imports=("from flashlib.naive import scores",))


@lesson.exercise(
    "attention_share",
    arguments=("length", "width"),
    hints=Hints(
        nudge=(
            "Count for one token. How many weights has a block, and how many keys does the "
            "average query see?"
        ),
        approach=(
            "The four matrices hold (3 + 1 + 4 + 4) * width**2 weights, at 2 FLOPs each. "
            "Attention takes 4 * width FLOPs for each key seen, and the average query sees half "
            "of them."
        ),
        nearly_the_code="attention, dense = 2 * length * width, 24 * width**2",
    ),
    diagnoses={
        "share_doubled": (
            "Attention counts double. With a causal mask the average query sees half the keys, "
            "and each weight of a dense layer takes 2 FLOPs."
        ),
        "dense_miscounted": "A dense layer is missing. There are four: qkv, out, up and down.",
        "not_of_the_whole": (
            "It divides by the dense layers' FLOPs alone. The whole includes attention's."
        ),
    },
)
def check_attention_share(fn: Function) -> None:
    def model(length: int, width: int, pairs: int = 2, dense: int = 24, whole: int = 1) -> float:
        return pairs * length / (whole * pairs * length + dense * width)

    mistakes: list[Mistake] = [
        ("share_doubled", {"pairs": 4}),
        *(("dense_miscounted", {"dense": n}) for n in (8, 16, 22)),
        ("not_of_the_whole", {"whole": 0}),
    ]
    check_formula(fn, model, mistakes, (12, 1), (1024, 768), (32768, 512))


@lesson.exercise(
    "packed_layer",
    arguments=("x", "w_qkv", "ids", "heads"),
    hints=Hints(
        nudge="Which arguments of flashlib.attention say this mask without an N × N array?",
        approach=(
            "Split the last axis into three, and each third into heads. Without a batch axis, "
            "the layout is (tokens, heads, d)."
        ),
        nearly_the_code=(
            "flashlib.attention(q, k, v, is_causal=True, segment_ids=ids).reshape(x.shape)"
        ),
    ),
    diagnoses={
        "heads_mixed": (
            "The columns are split into heads first, and then into Q, K and V. It is the other "
            "way round: the first third is all of Q."
        ),
        "square_built": (
            "The values are right, but it builds an array of shape {shape}, which grows as N². "
            "Give flashlib.attention the ids, and not a mask."
        ),
    },
)
def check_packed_layer(fn: Function) -> None:
    def model(
        x: Values,
        w_qkv: Values,
        ids: Values,
        heads: int,
        leaks: bool = False,
        causal: bool = True,
        by_head: bool = False,
    ) -> Values:
        shape = (len(x), heads, 3, -1) if by_head else (len(x), 3, heads, -1)
        qkv = (x @ w_qkv).reshape(shape).transpose((1, 2, 0, 3) if by_head else (2, 1, 0, 3))
        seen = ((ids[:, None] == ids) | leaks) & (np.tri(len(x), dtype=bool) | (not causal))
        return np.concatenate([exact_attention(q, k, v, seen) for q, k, v in qkv], axis=1)

    def case(length: int, width: int, heads: int) -> Case:
        x, w_qkv = normal((length, width), (width, 3 * width))
        ids = np.searchsorted([length // 7, length // 2], np.arange(length), "right")
        return Case("ordinary", (x, w_qkv / 4, ids.astype(np.int32)), (heads,))

    mistakes: list[Mistake] = [
        ("documents_leak", {"leaks": True}),
        ("no_mask", {"causal": False}),
        ("heads_mixed", {"by_head": True}),
    ]
    long = case(600, 16, 2)
    check_values(Answer(fn), Rubric(model, [case(20, 12, 3), long], mistakes))
    if squares := [shape for shape in observing.observe(fn, long).shapes if shape.count(600) > 1]:
        raise Diagnosis("square_built", shape=min(squares))


@lesson.exercise(
    "attention_received",
    arguments=("q", "k", "lse", "block_size"),
    hints=Hints(
        nudge="Lesson 07 rebuilt any tile of P from the logsumexp. Which way do you sum it?",
        approach=(
            "Take a block of keys at a time, with lax.map. Rebuild its columns of P for all the "
            "queries, and sum down them."
        ),
        nearly_the_code=(
            "jnp.exp(scores(q, k_tile, True, k_start=start) - lse[:, None]).sum(axis=0)"
        ),
    ),
    diagnoses={
        "weights_times_mask": (
            "A hidden score that is far above the visible ones gives NaN: its exponential is "
            "infinite, and infinity times 0 is NaN. Hide it before the exponential, or use "
            "jnp.where."
        ),
        "summed_over_keys": (
            "It sums each query's weights, which always gives 1. Sum over the queries."
        ),
    },
)
def check_attention_received(fn: Function) -> None:
    def weights(q: Values, k: Values, lse: Values, scaled: bool = True) -> Values:
        return np.exp(q @ k.T * (q.shape[1] ** -0.5 if scaled else 1) - lse)

    def model(
        q: Values,
        k: Values,
        lse: Values,
        _block: int,
        ahead: int = 0,
        axis: int = 0,
        scaled: bool = True,
        lse_shape: tuple[int, int] = (-1, 1),
    ) -> Values:
        return np.tril(weights(q, k, lse.reshape(lse_shape), scaled), ahead).sum(axis)

    def case(kind: str, length: int, dim: int, block: int) -> Case:
        q, k, _ = head(kind, length, length, dim)
        if kind == "hidden":  # the last key scores 1,024 with every query that cannot see it
            q[:, 0], q[-1, 0], k[:, 0], k[-1, 0] = 64, 0, 0, 64
        lse = exact_logsumexp(q, k, np.tri(length)).astype("float32")
        return Case(kind, (q, k, lse), (block,), EXACT if kind == "ordinary" else ROUGH)

    mistakes: list[Mistake] = [
        ("no_mask", {"ahead": 10**6}),
        ("summed_over_keys", {"axis": 1}),
        ("no_scale", {"scaled": False}),
        ("lse_axis", {"lse_shape": (1, -1)}),
        *(("mask_off_by_one", {"ahead": n}) for n in (1, -1)),
    ]
    cases = [case(kind, 96, 16, 32) for kind in ("ordinary", "high and low", "hidden")]
    cases.append(case("ordinary", 32, 4, 8))
    traps = {"hidden": "weights_times_mask"}
    rubric = Rubric(model, cases, mistakes, if_unstable="overflows", traps=traps)
    check_values(Answer(fn), rubric)
    observing.check_memory(fn, case("ordinary", 512, 2, 32))
