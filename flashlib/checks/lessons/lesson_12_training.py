"""The exercises of lesson 12. None of their checks needs Flax."""

import dataclasses
from typing import Any

import numpy as np

from flashlib.checks import observing, provenance
from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import EXACT, ROUGH, Case, Values
from flashlib.checks.formulas import Formula, check_formula
from flashlib.checks.forward_model import CAUSAL, Variant, visible
from flashlib.checks.inputs import head, normal
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.rubric import Mistake, Rubric
from flashlib.checks.rules import check_memory
from flashlib.checks.values import check_values
from flashlib.checks.verdict import Diagnosis, given
from flashlib.checks.words import Clue
from flashlib.measure.reference import exact_attention, exact_logsumexp

lesson = Lesson("12", imports=("from flashlib.naive import scores",))


@lesson.exercise(
    "attention_share",
    arguments=("length", "width"),
    look="both counts for one token: attention's two products, and the four dense layers",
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
        "parts_miscounted": Clue(
            "Attention's FLOPs over the dense layers' come to {factor:.3g} times the right ratio.",
        ),
        "not_of_the_whole": (
            "It divides by the dense layers' FLOPs alone. The whole includes attention's."
        ),
    },
)
def check_attention_share(fn: Function) -> None:
    def model(
        length: int,
        width: int,
        factor: float = 1,
        share: Function = lambda attention, dense: attention / (attention + dense),
    ) -> float:
        return share(factor * 2 * length, 24 * width)

    mistakes: list[Mistake] = [
        *(("parts_miscounted", {"factor": 24 / n}) for n in range(2, 98, 2) if n != 24),
        ("not_of_the_whole", {"share": lambda attention, dense: attention / dense}),
        ("not_of_the_whole", {"share": lambda attention, dense: min(attention / dense, 1)}),
    ]
    choices = ([128, 1000, 1024, 4096, 32768], [64, 256, 768, 4096])
    check_formula(fn, Formula(model, mistakes, [(12, 1), (1024, 768)], choices, tolerance=1e-6))


@lesson.exercise(
    "packed_layer",
    arguments=("x", "w_qkv", "ids", "heads"),
    look="how the columns are split and joined, and what flashlib.attention is given",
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
        "raises": Clue(
            "It raises an error.", "the axes of q, k and v: they are (tokens, heads, d)"
        ),
        "heads_mixed": (
            "The columns are split into heads first, and then into Q, K and V. It is the other way "
            "round: the first third is all of Q."
        ),
        "square_built": (
            "The values are right, but it builds an array of shape {shape}, which grows as N². "
            "flashlib.attention takes the ids themselves."
        ),
        "tokens_scrambled": (
            "A reshape mixes the tokens with the heads, or with Q, K and V. A reshape never moves "
            "an axis: split only the last one, and join only the last two."
        ),
        "later_tokens_seen": (
            "Tokens see the later tokens of their document too. The attention must be causal."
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
    ) -> Values:
        length, width = x.shape
        sizes = {"n": length, "p": 3, "h": heads, "d": width // heads}
        qkv = np.einsum(f"{split}->phnd", (x @ w_qkv).reshape([sizes[axis] for axis in split]))
        seen = ((ids[:, None] == ids) | leaks) & (np.tri(length, dtype=bool) | (not causal))
        out = exact_attention(qkv[0], qkv[1], qkv[2], seen)
        return np.einsum(f"hnd->{join}", out).reshape(x.shape)

    def case(length: int, width: int, heads: int) -> Case:
        x, w_qkv = normal((length, width), (width, 3 * width))
        ids = np.searchsorted([length // 7, length // 2], np.arange(length), "right")
        return Case("ordinary", (x, w_qkv / 4, ids.astype(np.int32)), (heads,))

    mistakes: list[Mistake] = [
        ("documents_leak", {"leaks": True}),
        ("later_tokens_seen", {"causal": False}),
        ("heads_mixed", {"split": "nhpd"}),
        ("heads_mixed", {"split": "nhdp"}),
        *(("tokens_scrambled", {"split": axes}) for axes in ("pnhd", "phnd")),
        ("tokens_scrambled", {"join": "hnd"}),
    ]
    answer, long = Answer(fn), case(600, 16, 2)
    check_values(answer, Rubric(model, [case(20, 18, 3), long], [case(15, 20, 4)], mistakes))
    with given(long):
        observation = observing.observe(answer, long)
        if squares := [shape for shape in observation.shapes if shape.count(600) > 1]:
            raise Diagnosis("square_built", shape=min(squares))
        if provenance.ready_made(observation.calls, frozenset()) != "flashlib.attention":
            raise Diagnosis("attention_not_used")


@lesson.exercise(
    "attention_received",
    arguments=("q", "k", "lse", "block_size"),
    look="the positions that each tile's mask is given, and which logsumexp each score meets",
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
        "summed_over_keys": Clue(
            "Every entry is 1.",
            "the axis that is summed: a row of P always sums to 1",
        ),
        "start_on_queries": (
            "The mask adds the tile's start to the queries' positions, and not to the keys'."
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
        is_crossed: bool = False,
        **mask: Any,
    ) -> Values:
        places = np.arange(len(q))
        seen = visible(
            dataclasses.replace(Variant(causal=True), **mask), places, places, block, None, 0
        )
        seen = places % block <= places[:, None] + places // block * block if is_crossed else seen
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
        return np.exp(s - shifts[shift]).sum(axis)

    def case(kind: str, length: int, dim: int, block: int) -> Case:
        q, k, _ = head(kind, length, length, dim)
        if kind == "hidden":  # the last key scores 1,000 with every query that cannot see it
            q[:, 0], q[-1, 0], k[:, 0], k[-1, 0] = 70, 0, 0, 70
        lse = exact_logsumexp(q, k, np.tri(length)).astype("float32")
        return Case(kind, (q, k, lse), (block,), EXACT if kind == "ordinary" else ROUGH)

    mistakes: list[Mistake] = [
        *(mistake for mistake in CAUSAL if mistake[0] != "mask_after_softmax"),
        ("start_on_queries", {"is_crossed": True}),
        ("summed_over_keys", {"axis": 1}),
        ("no_scale", {"scaled": False}),
        *(("lse_axis", {"shift": how}) for how in ("by key", "across each tile")),
        ("backward_softmax_per_tile", {"shift": "by piece"}),
        ("lse_unused", {"shift": "none"}),
    ]
    cases = [case(kind, 96, 24, 32) for kind in ("ordinary", "high and low", "hidden")]
    rubric = Rubric(
        model,
        [*cases, case("ordinary", 32, 4, 8)],
        [case("ordinary", 36, 12, 12)],
        mistakes,
        small_cases=[case("ordinary", 4, 2, 2)],
        contrasts={"one_tile_only": [case("ordinary", n, 4, 8) for n in (8, 32)]},
    )
    answer = Answer(fn)
    check_values(answer, rubric)
    check_memory(answer, lambda scale: case("ordinary", 256 * scale, 2, 32))
