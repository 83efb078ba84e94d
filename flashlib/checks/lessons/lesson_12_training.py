"""The exercises of lesson 12. None of their checks needs Flax."""

import dataclasses
from typing import Any

import numpy as np

from flashlib.checks import evidence, observing, provenance
from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import EXACT, ROUGH, Case, Values
from flashlib.checks.formulas import Formula, check_formula
from flashlib.checks.forward_model import CAUSAL, Variant, visible
from flashlib.checks.inputs import LOGIT, head, normal
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.rubric import Mistake, Rubric, outcome_of
from flashlib.checks.rules import check_memory
from flashlib.checks.values import check_values
from flashlib.checks.verdict import Diagnosis, given
from flashlib.measure.reference import exact_attention, exact_logsumexp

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
            "Attention counts double, beside the dense layers. With a causal mask the average "
            "query sees half the keys, and each weight of a dense layer takes 2 FLOPs."
        ),
        "dense_miscounted": (
            "The dense layers are miscounted, beside attention. There are four: qkv, out, up and "
            "down, with 3, 1, 4 and 4 times width² weights, at 2 FLOPs each."
        ),
        "not_of_the_whole": (
            "It divides by the dense layers' FLOPs alone. The whole includes attention's."
        ),
        "share_halved": (
            "Attention counts half, beside the dense layers. It has two products, at 2 FLOPs a "
            "multiply-add, and only the mask halves that."
        ),
        "tokens_mixed": (
            "One part is counted for a single token, and the other for the whole sequence. Count "
            "both the same way."
        ),
    },
)
def check_attention_share(fn: Function) -> None:
    def model(
        length: int,
        width: int,
        pairs: int = 2,
        dense: int = 24,
        power: int = 1,
        share: Function = lambda attention, dense: attention / (attention + dense),
    ) -> float:
        return share(pairs * length**power, dense * width)

    mistakes: list[Mistake] = [
        ("share_doubled", {"pairs": 4}),
        ("share_halved", {"pairs": 1}),
        *(("dense_miscounted", {"dense": n}) for n in range(2, 42, 2) if n not in (12, 24)),
        ("not_of_the_whole", {"share": lambda attention, dense: attention / dense}),
        ("not_of_the_whole", {"share": lambda attention, dense: min(attention / dense, 1)}),
        *(("tokens_mixed", {"power": n}) for n in (0, 2)),
    ]
    choices = ([128, 1000, 1024, 4096, 32768], [64, 256, 768, 4096])
    check_formula(fn, Formula(model, mistakes, [(12, 1), (1024, 768)], choices, tolerance=1e-6))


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
            "The columns are split into heads first, and then into Q, K and V. It is the other way "
            "round: the first third is all of Q."
        ),
        "square_built": (
            "The values are right, but it builds an array of shape {shape}, which grows as N². "
            "Give flashlib.attention the ids, and not a mask or a bias."
        ),
        "tokens_scrambled": (
            "A reshape mixes the tokens with the heads, or with Q, K and V. A reshape never moves "
            "an axis: split only the last one, and join only the last two."
        ),
        "heads_interleaved": (
            "The heads' columns are interleaved. Each head is a run of d columns, on the way in "
            "and on the way out."
        ),
        "one_head": "The columns are not split into `heads` heads of width / heads each.",
        "scaled_again": (
            "The scores have the wrong scale. flashlib.attention divides by √d itself, with d the "
            "size of one head."
        ),
        "attention_refuses": (
            "flashlib.attention refuses its arguments. It takes q, k and v as (tokens, heads, d), "
            "and segment_ids with one id for each token; a batch axis goes on all of them or on "
            "none."
        ),
        "attention_not_used": (
            "The values are right, but it does not call flashlib.attention, as the exercise asks."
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
        split: str = "nphd",  # the axes that the projection is taken to have; p is Q, K or V
        join: str = "nhd",
        count: Function = lambda heads, width: heads,
        scale: Function = lambda d, width: 1,
    ) -> Values:
        (length, width), heads = x.shape, count(heads, x.shape[1])
        sizes = {"n": length, "p": 3, "h": heads, "d": width // heads}
        qkv = np.einsum(f"{split}->phnd", (x @ w_qkv).reshape([sizes[axis] for axis in split]))
        seen = ((ids[:, None] == ids) | leaks) & (np.tri(length, dtype=bool) | (not causal))
        out = exact_attention(qkv[0] * scale(sizes["d"], width), qkv[1], qkv[2], seen)
        return np.einsum(f"hnd->{join}", out).reshape(x.shape)

    def case(length: int, width: int, heads: int) -> Case:
        x, w_qkv = normal((length, width), (width, 3 * width))
        ids = np.searchsorted([length // 7, length // 2], np.arange(length), "right")
        return Case("ordinary", (x, w_qkv / 4, ids.astype(np.int32)), (heads,))

    mistakes: list[Mistake] = [
        ("documents_leak", {"leaks": True}),
        ("no_mask", {"causal": False}),
        ("heads_mixed", {"split": "nhpd"}),
        ("heads_mixed", {"split": "nhdp"}),
        *(("tokens_scrambled", {"split": axes}) for axes in ("pnhd", "phnd")),
        ("tokens_scrambled", {"join": "hnd"}),
        ("heads_interleaved", {"split": "npdh"}),
        ("heads_interleaved", {"join": "ndh"}),
        ("one_head", {"count": lambda heads, width: 1}),
        ("one_head", {"count": lambda heads, width: width // heads}),
        ("scaled_again", {"scale": lambda d, width: d**-0.5}),
        ("scaled_again", {"scale": lambda d, width: (d / width) ** 0.5}),
    ]
    answer, long = Answer(fn), case(600, 16, 2)
    try:
        check_values(answer, Rubric(model, [case(20, 12, 3), long], [case(15, 20, 4)], mistakes))
    except Diagnosis as found:
        if found.mistakes == ("raises",) and "flashlib.attention(" in found.more:
            found.mistakes = ("attention_refuses",)
        raise
    with given(long):
        observation = observing.observe(answer, long)
        if squares := [shape for shape in observation.shapes if shape.count(600) > 1]:
            raise Diagnosis("square_built", shape=min(squares))
        if provenance.ready_made(observation.calls, frozenset()) != "flashlib.attention":
            raise Diagnosis("attention_not_used")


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
        "queries_overwritten": (
            "Only one tile of queries counts toward each key. Add up the shares of all of them."
        ),
        "softmax_of_a_piece": (
            "The weights come from a softmax of each piece by itself. They need the whole row's "
            "logsumexp: P = exp(S - lse)."
        ),
    },
)
def check_attention_received(fn: Function) -> None:
    def model(
        q: Values,
        k: Values,
        lse: Values,
        block: int,
        axis: int = 0,
        scaled: bool = True,
        shift: str = "by query",
        rows: slice = slice(None),
        **mask: Any,
    ) -> Values:
        places = np.arange(len(q))
        seen = visible(
            dataclasses.replace(Variant(causal=True), **mask), places, places, block, None, 0
        )
        s = q @ k.T * (q.shape[1] ** -0.5 if scaled else 1)
        s = np.where(seen, s, mask.get("hidden_score", -np.inf))
        pieces = np.logaddexp.reduce(s.reshape(len(q), -1, block), axis=2)
        shifts = {
            "by query": lse[:, None],
            "by key": lse,
            "across each tile": lse[places[:, None] // block * block + places % block],
            "by piece": np.where(np.isinf(pieces), 0, pieces).repeat(block, axis=1),
            "none": 0,
        }
        p = np.exp(s - shifts[shift])
        return p.reshape(-1, block, len(k))[rows].sum((0, 1)) if axis == 0 else p.sum(1)

    def case(kind: str, length: int, dim: int, block: int) -> Case:
        q, k, _ = head(kind, length, length, dim)
        if kind == "hidden":  # the last key scores 1,024 with every query that cannot see it
            q[:, 0], q[-1, 0], k[:, 0], k[-1, 0] = 64, 0, 0, 64
        lse = exact_logsumexp(q, k, np.tri(length)).astype("float32")
        return Case(kind, (q, k, lse), (block,), EXACT if kind == "ordinary" else ROUGH)

    mistakes: list[Mistake] = [
        *(mistake for mistake in CAUSAL if mistake[0] != "mask_after_softmax"),
        ("summed_over_keys", {"axis": 1}),
        ("no_scale", {"scaled": False}),
        *(("lse_axis", {"shift": how}) for how in ("by key", "across each tile")),
        ("softmax_of_a_piece", {"shift": "by piece"}),
        ("lse_unused", {"shift": "none"}),
        ("queries_overwritten", {"rows": slice(-1, None)}),
    ]
    cases = [case(kind, 96, 16, 32) for kind in ("ordinary", "high and low", "hidden")]
    rubric = Rubric(
        model,
        [*cases, case("ordinary", 32, 4, 8)],
        [case("ordinary", 48, 9, 12)],
        mistakes,
        small_cases=[case("ordinary", 4, 2, 2)],
        one_tile=case("ordinary", 8, 4, 8),
        probe=_first_wrong_row,
        if_unstable="overflows",
        traps={"hidden": "weights_times_mask"},
    )
    answer = Answer(fn)
    check_values(answer, rubric)
    check_memory(answer, lambda scale: case("ordinary", 256 * scale, 2, 32))


def _first_wrong_row(answer: Answer, model: Function, case: Case) -> Diagnosis | None:
    """With equal scores, and a huge logsumexp for every query but one, the sums are its mask."""
    q, _, lse = case.arrays
    for query in range(len(q)):
        alone = np.where(np.arange(len(q)) == query, 0, LOGIT).astype(lse.dtype)
        _, (got,), (expected,) = outcome_of(
            answer, model, case.with_array(0, 0 * q).with_array(2, alone)
        )
        if not np.isin(got, (0, 1)).all():
            return None
        if (got != expected).any():
            keys, wanted = (evidence.listed(np.flatnonzero(x)) for x in (got, expected))
            return Diagnosis("wrong_keys_seen", query=query, keys=keys, wanted=wanted)
    return None
