"""Tries an answer's running totals on bf16 inputs, where a total of their dtype stops growing."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

from flashlib.checks import evidence, program_faults
from flashlib.checks.answer import Answer
from flashlib.checks.cases import ROUGH, Case, Values
from flashlib.checks.rubric import Rubric, outcome_of
from flashlib.checks.verdict import Diagnosis

# Adding this much to 1 changes nothing in bf16, whose next number is 1 + 1/128.
LOST = 1 / 270


def in_bf16(case: Case) -> Case:
    """Tables, and a logsumexp, stay as they are."""
    arrays = (
        x if x.ndim == 1 or x.dtype.kind == "i" else x.astype(jnp.bfloat16) for x in case.arrays
    )
    return dataclasses.replace(case, arrays=tuple(arrays), tolerance=max(case.tolerance, ROUGH))


def large_at_the_ends(tiles: int, block: int) -> Values:
    """Terms whose sum loses all the tiles between the ends, whichever way it runs."""
    return np.repeat([1, *[LOST] * (tiles - 2), 1], block).astype("float32")


def long_sum(
    queries: int, tiles: int, block: int, dim: int, *settings: int, **keywords: Any
) -> Case:
    """Q, K and V, whose raw weights are large at the ends.

    The first column of the output shows if just one of the two totals is lost, and the second if
    both are.
    """
    weights = large_at_the_ends(tiles, block)
    q, k = np.zeros((queries, dim), "float32"), np.zeros((len(weights), dim), "float32")
    q[:, 0], k[:, 0] = 1, np.log(weights) * dim**0.5
    v = np.ones_like(k)
    v[weights < 1, 1] = -1
    return Case("long sum", (q, k, v), settings, 2 * ROUGH, tuple(keywords.items()))


def check_totals(answer: Answer, rubric: Rubric, case: Case, may_refuse: bool = False) -> None:
    """`case` is in f32.

    With `may_refuse`, an error on bf16 is no fault, unless it shows that the state is in bf16.
    """
    try:
        outcome = outcome_of(answer, rubric.model, in_bf16(case))
    except Diagnosis as error:
        if "carry_changed" in error.notes:
            error.notes = {"state_follows_inputs": {}}
        elif may_refuse:
            return
        raise
    if outcome.is_right:
        return
    if answer.is_right(rubric.model, case):
        found = Diagnosis().add(*program_faults.causes(answer, rubric.model, [outcome]))
        found = found if found.notes else Diagnosis(case.kind)
    else:  # it is wrong in f32 as well, so the dtype is not to blame
        found = Diagnosis("many_tiles")
    raise evidence.shown(found, outcome, rubric.outputs)


def remark_on_totals(answer: Answer, rubric: Rubric, case: Case) -> str | None:
    """For an exercise that promises f32 inputs, where totals of the inputs' dtype are no fault."""
    try:
        check_totals(answer, rubric, case, may_refuse=True)
    except Diagnosis as found:
        if "many_tiles" in found.notes:
            raise
        if "accumulator_bf16" in found.notes:
            return "on bf16 inputs, though, it would keep a total in bf16, and lose small additions"
    return None


def uniform_backward(queries: int, keys: int, dim: int, block: int) -> tuple[Values, ...]:
    """Q, K, the logsumexp and dO. All the weights are equal, so dV is a plain sum down dO."""
    d_out = np.tile(large_at_the_ends(queries // block, block)[:, None], dim)
    lse = np.full(queries, np.log(keys), "float32")
    return 0 * d_out, np.zeros((keys, dim), "float32"), lse, d_out
