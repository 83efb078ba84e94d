"""The exercises of lesson 13. vmap stands in for the chips, so one device is enough."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import EXACT, ROUGH, Case, Values
from flashlib.checks.errors import explain
from flashlib.checks.inputs import head
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.rubric import Mistake, Rubric, check_formula, check_values
from flashlib.checks.verdict import Diagnosis
from flashlib.measure.jaxprs.equations import equations
from flashlib.reference import exact_attention, exact_logsumexp

lesson = Lesson(
    "13",
    imports=(
        "from flashlib.naive import matmul, scores",
        "from flashlib.online_softmax import empty, finish, merge, summarise",
    ),
)

OF_A_RING = {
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
            "The heads are miscounted. The arithmetic grows with the query heads, and the "
            "transfer with the key heads."
        ),
        "step_miscounted": (
            "One step is miscounted. It has two products, at 2 FLOPs a multiply-add, and sends "
            "two arrays, at 2 bytes a number."
        ),
        "not_rounded_up": "The result is not rounded up to a whole number.",
    },
)
def check_fewest_queries(fn: Function) -> None:
    def model(
        peak: int,
        link: int,
        heads: int,
        key_heads: int,
        power: int = 1,
        factor: float = 1,
        rounding: Function = math.ceil,
    ) -> float:
        return rounding(factor * peak / link * (key_heads / heads) ** power)

    mistakes: list[Mistake] = [
        *(("sharing_forgotten", {"power": n}) for n in (0, -1)),
        *(("step_miscounted", {"factor": n}) for n in (0.5, 2, 0.25)),
        *(("not_rounded_up", {"rounding": how}) for how in (math.floor, float)),
    ]
    v5e = (197 * 10**12, 45 * 10**9)
    check_formula(fn, model, mistakes, (64, 4, 2, 2), (*v5e, 8, 8), (*v5e, 32, 8))


def _check_ring(fn: Function, rubric: Rubric) -> None:
    def on_every_chip(*arguments: Any) -> Any:
        *arrays, chips = arguments
        shards = [x.reshape(chips, -1, *x.shape[1:]) for x in arrays]
        out = jax.vmap(fn, axis_name="chip")(*shards)
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), out)

    check_values(Answer(on_every_chip), rubric)
    shards = [x[: len(x) // 4] for x in rubric.cases[0].arrays]
    try:
        jaxpr = jax.make_jaxpr(fn, axis_env=[("chip", 4)])(*shards).jaxpr
    except Exception as error:
        raise explain(error) from error
    used = {equation.primitive.name for equation in equations(jaxpr)}
    if collecting := sorted(name for name in used if name.startswith(COLLECTING)):
        raise Diagnosis("not_a_ring", operation=collecting[0])
    for equation in equations(jaxpr):
        for source, target in equation.params.get("perm", ()):
            if abs(target - source) == 2:  # across the ring of four
                raise Diagnosis("not_a_neighbour", source=source, target=target)


def _cases(arrange: Callable[..., Sequence[Values]], keys: int) -> list[Case]:
    """The last setting is the number of chips."""
    rings = [("ordinary", 4, EXACT), ("ordinary", 3, EXACT), ("high and low", 4, ROUGH)]
    return [
        Case(kind, tuple(arrange(*head(kind, 24, keys, 4 * chips))), (chips,), tolerance)
        for kind, chips, tolerance in rings
    ]


@lesson.exercise(
    "causal_ring",
    arguments=("q", "k", "v"),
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
            "The mask takes the keys to come from the wrong side. They move to chip c + 1, so "
            "after s steps a chip holds those of chip c - s."
        ),
        "shards_missed": (
            "Some chips' keys are never seen. Pass K and V on after each step, and take as many "
            "steps as there are chips."
        ),
    },
)
def check_causal_ring(fn: Function) -> None:
    def model(
        q: Values, k: Values, v: Values, chips: int, source: int = -1, ahead: int = 0, laps: int = 0
    ) -> Values:
        size, seen = len(q) // chips, np.zeros((len(q), len(k)))
        place = np.arange(size)
        for chip, step in np.ndindex(chips, laps % chips or chips):
            held, believed = (chip - step) % chips, (chip + source * step) % chips
            is_seen = believed * size + place <= (chip * size + place)[:, None] + ahead
            seen[chip * size : (chip + 1) * size, held * size : (held + 1) * size] = is_seen
        return exact_attention(q, k, v, seen)

    mistakes: list[Mistake] = [
        ("source_reversed", {"source": 1}),
        ("mask_in_tile_coordinates", {"source": 0}),
        *(("shards_missed", {"laps": n}) for n in (1, -1)),
        *(("mask_off_by_one", {"ahead": n}) for n in (1, -1)),
        ("no_mask", {"ahead": 10**6}),
    ]
    _check_ring(fn, Rubric(model, _cases(lambda *qkv: qkv, 24), mistakes, if_nan="empty_state"))


@lesson.exercise(
    "ring_dv",
    arguments=("q", "k", "lse", "d_out"),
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
            "Each dV ends one chip away from its keys. It must make exactly as many passes as "
            "there are chips, counted from its first share."
        ),
        "sum_stays": (
            "The sum stays on its chip, and so adds up shares that belong to different keys. "
            "Pass it on with K."
        ),
    },
)
def check_ring_dv(fn: Function) -> None:
    def model(
        q: Values, k: Values, lse: Values, d_out: Values, chips: int, off: int = 0, moves: int = 1
    ) -> Values:
        p = np.exp(q @ k.T * q.shape[1] ** -0.5 - lse[:, None])
        blocks = p.reshape(chips, len(q) // chips, chips, -1)
        shares = np.einsum("cqsk,cqe->cske", blocks, d_out.reshape(chips, -1, d_out.shape[1]))
        return np.roll(shares.sum(axis=1 - moves), off, axis=0).reshape(len(k), -1)

    def arrange(q: Values, k: Values, v: Values) -> Sequence[Values]:
        return q, k, exact_logsumexp(q, k).astype("float32"), v[: len(q)]

    mistakes: list[Mistake] = [
        *(("not_home", {"off": n}) for n in (1, -1)),
        ("sum_stays", {"moves": 0}),
    ]
    _check_ring(fn, Rubric(model, _cases(arrange, 36), mistakes, ("dv",), if_unstable="overflows"))
