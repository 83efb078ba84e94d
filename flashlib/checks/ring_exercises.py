"""The checks for lesson 13. vmap stands in for the chips, so they need only one device."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from flashlib.checks import provenance
from flashlib.checks.cases import EXACT, ROUGH, Answer, Case, Values
from flashlib.checks.errors import explain
from flashlib.checks.forward_model import attend_where
from flashlib.checks.inputs import head
from flashlib.checks.rubric import Mistake, Problem, check_formula, check_values
from flashlib.checks.verdict import diagnosis

Function = Callable[..., Any]
COLLECTING = ("all_gather", "all_to_all", "psum", "reduce_scatter")


def fewest_queries(fn: Function) -> None:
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


def _check_ring(fn: Function, problem: Problem) -> None:
    def on_every_chip(*arguments: Any) -> Any:
        *arrays, chips = arguments
        shards = [x.reshape(chips, -1, *x.shape[1:]) for x in arrays]
        out = jax.vmap(fn, axis_name="chip")(*shards)
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), out)

    check_values(Answer(on_every_chip), problem)
    shards = [x[: len(x) // 4] for x in problem.cases[0].arrays]
    try:
        jaxpr = jax.make_jaxpr(fn, axis_env=[("chip", 4)])(*shards).jaxpr
    except Exception as error:
        raise explain(error) from error
    used = {equation.primitive.name for equation in provenance.equations(jaxpr)}
    if collecting := sorted(name for name in used if name.startswith(COLLECTING)):
        raise diagnosis("not_a_ring", operation=collecting[0])
    for equation in provenance.equations(jaxpr):
        for source, target in equation.params.get("perm", ()):
            if abs(target - source) == 2:  # across the ring of four
                raise diagnosis("not_a_neighbour", source=source, target=target)


def _cases(arrange: Callable[..., Sequence[Values]], keys: int) -> list[Case]:
    """The last setting is the number of chips."""
    trials = [("ordinary", 4, EXACT), ("ordinary", 3, EXACT), ("high and low", 4, ROUGH)]
    return [
        Case(kind, tuple(arrange(*head(kind, 24, keys, 4 * chips))), (chips,), tolerance)
        for kind, chips, tolerance in trials
    ]


def causal_ring(fn: Function) -> None:
    def model(
        q: Values, k: Values, v: Values, chips: int, source: int = -1, ahead: int = 0, laps: int = 0
    ) -> Values:
        size, seen = len(q) // chips, np.zeros((len(q), len(k)))
        place = np.arange(size)
        for chip, step in np.ndindex(chips, laps % chips or chips):
            held, believed = (chip - step) % chips, (chip + source * step) % chips
            is_seen = believed * size + place <= (chip * size + place)[:, None] + ahead
            seen[chip * size : (chip + 1) * size, held * size : (held + 1) * size] = is_seen
        return attend_where(q, k, v, seen)

    mistakes: list[Mistake] = [
        ("source_reversed", {"source": 1}),
        ("mask_in_tile_coordinates", {"source": 0}),
        *(("shards_missed", {"laps": n}) for n in (1, -1)),
        *(("mask_off_by_one", {"ahead": n}) for n in (1, -1)),
        ("no_mask", {"ahead": 10**6}),
    ]
    _check_ring(fn, Problem(model, _cases(lambda *qkv: qkv, 24), mistakes, if_nan="empty_state"))


def ring_dv(fn: Function) -> None:
    def model(
        q: Values, k: Values, lse: Values, d_out: Values, chips: int, off: int = 0, moves: int = 1
    ) -> Values:
        p = np.exp(q @ k.T * q.shape[1] ** -0.5 - lse[:, None])
        blocks = p.reshape(chips, len(q) // chips, chips, -1)
        shares = np.einsum("cqsk,cqe->cske", blocks, d_out.reshape(chips, -1, d_out.shape[1]))
        return np.roll(shares.sum(axis=1 - moves), off, axis=0).reshape(len(k), -1)

    def arrange(q: Values, k: Values, v: Values) -> Sequence[Values]:
        lse = np.logaddexp.reduce(q.astype(float) @ k.T * q.shape[1] ** -0.5, axis=1)
        return q, k, lse.astype("float32"), v[: len(q)]

    mistakes: list[Mistake] = [
        *(("not_home", {"off": n}) for n in (1, -1)),
        ("sum_stays", {"moves": 0}),
    ]
    _check_ring(fn, Problem(model, _cases(arrange, 36), mistakes, ("dv",), if_unstable="overflows"))
