"""The exercises of lesson 13. vmap stands in for the chips, so one device is enough."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import jax
import numpy as np

from flashlib.checks.accumulators import check_totals, long_sum, uniform_backward
from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import EXACT, ROUGH, Case, Values
from flashlib.checks.errors import explained
from flashlib.checks.formulas import Formula, check_formula
from flashlib.checks.inputs import head
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.rubric import Mistake, Rubric
from flashlib.checks.values import check_values
from flashlib.checks.verdict import Diagnosis, given
from flashlib.checks.weights import probe_weights
from flashlib.checks.words import Clue, Words
from flashlib.measure.jaxprs.equations import equations
from flashlib.measure.reference import exact_attention, exact_logsumexp, exact_softmax

lesson = Lesson(
    "13",
    imports=(
        "from flashlib.naive import matmul, scores",
        "from flashlib.online_softmax import empty, finish, merge, summarise",
    ),
)

OF_A_RING: dict[str, Words] = {
    "one_size_only": Clue(
        "It is right on a ring of one size, and wrong on another.",
        "where the number of chips comes from",
    ),
    "not_a_ring": (
        "The values are right, but it uses `{operation}`. Let each chip talk only to its "
        "neighbour, with lax.ppermute."
    ),
    "not_a_neighbour": (
        "The values are right, but chip {source} sends straight to chip {target}, and no link "
        "joins them. Pass on what you have received, one chip at a time."
    ),
}
COLLECTING = ("all_gather", "all_to_all", "psum", "reduce_scatter")


@lesson.exercise(
    "fewest_queries",
    arguments=("peak", "link", "heads", "key_heads"),
    look="one step's FLOPs and bytes, the heads in each, and where it rounds",
    hints=Hints(
        nudge="Write down one step's FLOPs and one step's bytes. Which heads count in each?",
        approach=(
            "The arithmetic is 4 * queries * keys * d * heads, and the transfer is 4 * keys * d "
            "* key_heads bytes. Set their times equal."
        ),
        nearly_the_code="math.ceil(peak / link * ...)",
    ),
    diagnoses={
        "sharing_forgotten": (
            "The heads are miscounted. The arithmetic grows with the query heads, and the transfer "
            "with the key heads."
        ),
        "not_rounded_up": (
            "The result is rounded down, to the nearest, or not at all. It must be rounded up."
        ),
        "one_too_many": (
            "It is one too many when the two times are just equal. Equal is enough, so use "
            "math.ceil."
        ),
    },
)
def check_fewest_queries(fn: Function) -> None:
    def model(
        peak: int,
        link: int,
        heads: int,
        key_heads: int,
        sharing: Function = Fraction,
        rounding: Function = math.ceil,
    ) -> float:
        return rounding(Fraction(peak, link) * sharing(key_heads, heads))

    mistakes: list[Mistake] = [
        ("sharing_forgotten", {"sharing": lambda key_heads, heads: 1}),
        ("sharing_forgotten", {"sharing": lambda key_heads, heads: Fraction(heads, key_heads)}),
        ("sharing_forgotten", {"sharing": lambda key_heads, heads: Fraction(1, heads)}),
        ("sharing_forgotten", {"sharing": lambda key_heads, heads: key_heads}),
        *(("not_rounded_up", {"rounding": how}) for how in (math.floor, round, float)),
        ("one_too_many", {"rounding": lambda n: math.floor(n) + 1}),
    ]
    v5e = (197 * 10**12, 45 * 10**9)
    examples = [(64, 4, 2, 2), (66, 4, 2, 2), (96, 2, 4, 1), (*v5e, 8, 8), (*v5e, 32, 8)]
    peaks = [n * 10**12 for n in (123, 197, 275, 920)]
    choices = (peaks, [n * 10**9 for n in (45, 70, 90)], [8, 16, 32, 64], [1, 2, 4, 8])
    check_formula(fn, Formula(model, mistakes, examples, choices))


def _on_every_chip(fn: Function, *arguments: Any) -> Any:
    *arrays, chips = arguments
    shards = [x.reshape(chips, -1, *x.shape[1:]) for x in arrays]
    out = jax.vmap(fn, axis_name="chip")(*shards)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), out)


def _check_ring(fn: Function, rubric: Rubric, totals: Case) -> None:
    answer = Answer(functools.partial(_on_every_chip, fn))
    check_values(answer, rubric)
    check_totals(answer, rubric, totals, may_refuse=True)
    with given("a ring of 4 chips"):
        _check_messages(fn, [x[: len(x) // 4] for x in rubric.cases[0].arrays])


def _check_messages(fn: Function, shards: Sequence[Values]) -> None:
    with explained():
        jaxpr = jax.make_jaxpr(fn, axis_env=[("chip", 4)])(*shards)
    used = {equation.primitive.name for equation in equations(jaxpr)}
    if collecting := sorted(name for name in used if name.startswith(COLLECTING)):
        raise Diagnosis("not_a_ring", operation=collecting[0])
    for equation in equations(jaxpr):
        for source, target in equation.params.get("perm", ()):
            if abs(target - source) == 2:  # across the ring of four
                raise Diagnosis("not_a_neighbour", source=source, target=target)


def _rubric(
    model: Function,
    mistakes: list[Mistake],
    arrange: Callable[..., Sequence[Values]],
    names: tuple[str, ...],
    keys_each: int,
    **options: Any,
) -> Rubric:
    """The arrays are those of all the chips together, and the last setting is their number."""

    def case(chips: int, kind: str = "ordinary") -> Case:
        arrays = tuple(arrange(*head(kind, 6 * chips, keys_each * chips, 6 * chips)))
        tolerance = EXACT if kind == "ordinary" else ROUGH
        return Case(kind, arrays, (chips,), tolerance, names=(*names, "chips"), tile=keys_each)

    cases = [case(4), case(3), case(4, "high and low")]
    contrasts = {"one_size_only": [case(4), case(3)]}
    return Rubric(model, cases, [case(5)], mistakes, contrasts=contrasts, **options)


@lesson.exercise(
    "causal_ring",
    arguments=("q", "k", "v"),
    look="whose keys a chip holds at each step, and the positions that it gives them",
    hints=Hints(
        nudge=(
            "After `step` passes, whose keys does this chip hold? Where in the sequence do they "
            "start?"
        ),
        approach=(
            "They began on chip (me - step) % chips. Give `scores` the start of your queries and "
            "of those keys, and merge as in lesson 04."
        ),
        nearly_the_code=(
            "s = scores(q, k, True, me * len(q), (me - step) % chips * len(k))\n"
            "state = merge(state, summarise(s, v))\n"
            'k, v = lax.ppermute((k, v), "chip", [(c, (c + 1) % chips) for c in range(chips)])'
        ),
    ),
    diagnoses=OF_A_RING
    | {
        "source_reversed": (
            "The mask takes the keys to come from the wrong side. If they move to chip c + 1, then "
            "after s steps a chip holds those of chip c - s."
        ),
        "shards_missed": (
            "Some chips' keys are never seen. Each chip needs as many steps as there are chips, "
            "with a new shard of K and V at each."
        ),
        "source_not_wrapped": (
            "The chip that a shard came from is not wrapped round the ring, so later shards get "
            "negative positions and are seen in full. Take it modulo the number of chips."
        ),
        "source_one_step_out": (
            "The mask is one step out of time with the shards. Before any pass, a chip holds its "
            "own."
        ),
        "source_ignored": (
            "Every shard is masked as if it began where this chip's queries do. The mask needs "
            "both positions in the whole sequence."
        ),
        "values_stay": "The keys go round, but the values stay. Pass K and V on together.",
    },
)
def check_causal_ring(fn: Function) -> None:
    def model(
        q: Values,
        k: Values,
        v: Values,
        chips: int,
        source: Function = lambda chip, step, chips: (chip - step) % chips,
        moves: str = "kv",
        steps: Function = lambda chips: chips,
        ahead: int = 0,
        unit: int = 0,
    ) -> Values:
        size, out = len(q) // chips, []
        place = np.arange(size)
        for chip in range(chips):
            step = np.arange(steps(chips))[:, None]
            keys, values = (
                ((chip - step * (x in moves)) % chips * size + place).ravel() for x in "kv"
            )
            believed = (source(chip, step, chips) * (unit or size) + place).ravel()
            seen = believed <= (chip * (unit or size) + place)[:, None] + ahead
            out.append(exact_attention(q[chip * size + place], k[keys], v[values], seen))
        return np.concatenate(out)

    mistakes: list[Mistake] = [
        ("source_reversed", {"source": lambda chip, step, chips: (chip + step) % chips}),
        ("source_ignored", {"source": lambda chip, step, chips: chip + 0 * step}),
        ("source_not_wrapped", {"source": lambda chip, step, chips: chip - step}),
        ("source_one_step_out", {"source": lambda chip, step, chips: (chip - step + 1) % chips}),
        ("shards_missed", {"steps": lambda chips: chips - 1}),
        ("shards_missed", {"steps": lambda chips: 1}),
        ("shards_missed", {"moves": ""}),
        ("values_stay", {"moves": "k"}),
        ("mask_start_in_tiles", {"unit": 1}),
        *(("mask_off_by_one", {"ahead": n}) for n in (1, -1)),
        ("no_mask", {"ahead": 10**6}),
    ]
    names = ("q", "k", "v")
    rubric = _rubric(model, mistakes, lambda *qkv: qkv, names, 6, probe=probe_weights)
    _check_ring(
        fn, rubric, dataclasses.replace(long_sum(32, 16, 2, 4, 16), names=(*names, "chips"))
    )


@lesson.exercise(
    "ring_dv",
    arguments=("q", "k", "lse", "d_out"),
    look="which chip holds each shard's keys and its sum, after each pass",
    hints=Hints(
        nudge=(
            "Every chip's queries add to the dV of every shard. How can the sum for one shard "
            "meet them all?"
        ),
        approach=(
            "Let the sum travel with its keys. Add this chip's share, and pass both on. Count "
            "the passes that bring it home."
        ),
        nearly_the_code=(
            "dv += matmul(jnp.exp(scores(q, k) - lse[:, None]).T, d_out)\n"
            'k, dv = lax.ppermute((k, dv), "chip", [(c, (c + 1) % chips) for c in range(chips)])'
        ),
    ),
    diagnoses=OF_A_RING
    | {
        "not_home": (
            "Each dV is right, but ends on another chip than its keys. Count its passes: the last "
            "must bring it to the chip that began with those keys."
        ),
        "sum_stays": (
            "The sum stays on its chip. It must travel with the keys that it belongs to."
        ),
        "keys_stay": "The keys stay on their chip, and so never meet the other chips' queries.",
        "share_missing": (
            "A chip's share is missing from each dV. Every one of the chips must add to it."
        ),
    },
)
def check_ring_dv(fn: Function) -> None:
    def model(
        q: Values,
        k: Values,
        lse: Values,
        d_out: Values,
        chips: int,
        k_moves: int = 1,
        dv_moves: int = 1,
        off: int = 0,
        steps: Function = lambda chips: chips,
        keep: int = 1,
        scaled: bool = True,
        per_shard: bool = False,
    ) -> Values:
        q, k, lse, d_out = (x.reshape(chips, len(x) // chips, -1) for x in (q, k, lse, d_out))
        dv = np.zeros_like(k)
        for _ in range(steps(chips)):
            s = q @ k.mT * (q.shape[-1] ** -0.5 if scaled else 1)
            p = exact_softmax(s) if per_shard else np.exp(s - lse)
            k, dv = np.roll(k, k_moves, 0), np.roll(keep * dv + p.mT @ d_out, dv_moves, 0)
        return np.roll(dv, off, 0).reshape(-1, dv.shape[-1])

    def arrange(q: Values, k: Values, v: Values) -> Sequence[Values]:
        return q, k, exact_logsumexp(q, k).astype("float32"), v[: len(q)]

    mistakes: list[Mistake] = [
        *(("not_home", {"off": n}) for n in (1, -1)),
        ("sum_stays", {"dv_moves": 0}),
        ("keys_stay", {"k_moves": 0}),
        *(("share_missing", {"steps": lambda chips: chips - 1, "off": n}) for n in (0, 1)),
        ("dv_overwritten", {"keep": 0}),
        ("no_scale", {"scaled": False}),
        ("backward_softmax_per_tile", {"per_shard": True}),
    ]
    names = ("q", "k", "lse", "d_out")
    rubric = _rubric(model, mistakes, arrange, names, 9, outputs=("dv",))
    level = uniform_backward(16, 16, 2, 1)
    _check_ring(fn, rubric, Case("long sum", level, (16,), 2 * ROUGH, names=(*names, "chips")))
