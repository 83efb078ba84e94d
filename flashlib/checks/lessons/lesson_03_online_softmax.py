"""The exercises of lesson 03."""

import numpy as np

from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import ROUGH, Case, Values
from flashlib.checks.inputs import LOGIT, normal
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.rubric import Mistake, Rubric, check_values
from flashlib.checks.tiled_answers import check_tiling

lesson = Lesson(
    "03",
    imports=("from flashlib.naive import matmul, scores",),
    whole_answers=("online_attention",),
)


@lesson.exercise(
    "add_tile",
    arguments=("m", "total", "s"),
    hints=Hints(
        nudge="The old total is in units of exp(m). What units will the new one be in?",
        approach=(
            "Find the new maximum first. Convert the old total to it, and take the tile's "
            "exponentials relative to it."
        ),
        nearly_the_code=(
            "new_m = jnp.maximum(m, s.max(axis=1, keepdims=True))\n"
            "new_total = jnp.exp(... - new_m) * total + jnp.exp(s - new_m).sum(axis=1, "
            "keepdims=True)"
        ),
    ),
)
def check_add_tile(fn: Function) -> None:
    def model(
        m: Values, total: Values, s: Values, sign: int = 1, own: bool = False, forgets: bool = False
    ) -> tuple[Values, Values]:
        new_max = np.maximum(-np.inf if forgets else m, s.max(axis=1, keepdims=True))
        keep = np.exp(sign * np.where(np.isinf(m), 0, m - new_max))
        shift = s.max(axis=1, keepdims=True) if own else new_max
        return new_max, keep * total + np.exp(s - shift).sum(axis=1, keepdims=True)

    m, total, s = normal((16, 1), (16, 1), (16, 4))
    m, total = m + 1, 1 + np.abs(total)
    cases = [
        Case("ordinary", (m, total, s)),
        Case("high", (m + LOGIT, total, s + LOGIT)),
        Case("low", (m - LOGIT, total, s - LOGIT)),
        Case("wide", (m * LOGIT, total, s * LOGIT)),
        Case("empty", (m - np.inf, 0 * total, s)),
    ]
    mistakes: list[Mistake] = [
        ("sum_not_rescaled", {"sign": 0}),
        ("rescale_inverted", {"sign": -1}),
        ("tile_not_rescaled", {"own": True}),
        ("not_running_max", {"forgets": True}),
    ]
    small = [Case("ordinary", (m[:2], total[:2], s[:2]))]
    check_values(Answer(fn), Rubric(model, cases, mistakes, ("the maximum", "the sum"), small))


@lesson.exercise(
    "merge_finished",
    arguments=("out_a", "lse_a", "out_b", "lse_b"),
    hints=Hints(
        nudge=(
            "exp(lse) is a set's total weight. The result is a weighted average of the two outputs."
        ),
        approach=(
            "The new logsumexp is jnp.logaddexp of the two, and a set's share is exp(its lse - "
            "the new lse). What if both are -inf?"
        ),
        nearly_the_code=(
            "lse = jnp.logaddexp(lse_a, lse_b)\n"
            "shift = jnp.where(lse == -jnp.inf, 0, lse)\n"
            "Weigh out_a by jnp.exp(lse_a - shift)[:, None], and likewise out_b."
        ),
    ),
    diagnoses={
        "plain_average": (
            "The two outputs are added or averaged without their weights. Weigh each by its "
            "share of the total, exp(its lse - the new lse)."
        ),
        "lse_not_combined": (
            "The new logsumexp is wrong. It is the log of the sum of the two exponentials, which "
            "is neither their sum nor their maximum."
        ),
    },
)
def check_merge_finished(fn: Function) -> None:
    def model(
        out_a: Values,
        lse_a: Values,
        out_b: Values,
        lse_b: Values,
        share: float | None = None,
        join: Function = np.logaddexp,
    ) -> tuple[Values, Values]:
        lse = join(lse_a, lse_b)
        a, b = (np.exp(x - np.where(np.isinf(lse), 0, lse))[:, None] for x in (lse_a, lse_b))
        return (a * out_a + b * out_b if share is None else share * (out_a + out_b)), lse

    out_a, lse_a, out_b, lse_b = normal((12, 5), (12,), (12, 5), (12,))
    has_a, has_b = np.arange(12) % 2 == 0, np.arange(12) % 4 < 2
    some_empty = [
        (out * has[:, None], np.where(has, lse, -np.inf))
        for out, lse, has in ((out_a, lse_a, has_a), (out_b, lse_b, has_b))
    ]
    cases = [
        Case("ordinary", (out_a, lse_a, out_b, lse_b)),
        Case("high", (out_a, lse_a + LOGIT, out_b, lse_b + LOGIT), tolerance=ROUGH),
        Case("low", (out_a, lse_a - LOGIT, out_b, lse_b - LOGIT), tolerance=ROUGH),
        Case("wide", (out_a, lse_a * LOGIT, out_b, lse_b * LOGIT), tolerance=ROUGH),
        Case("empty", (*some_empty[0], *some_empty[1])),
    ]
    mistakes: list[Mistake] = [
        *(("plain_average", {"share": share}) for share in (1, 0.5)),
        *(("lse_not_combined", {"join": join}) for join in (np.add, np.maximum)),
    ]
    small = [Case("ordinary", tuple(x[:2] for x in cases[0].arrays))]
    check_values(Answer(fn), Rubric(model, cases, mistakes, ("the output", "the logsumexp"), small))


@lesson.exercise(
    "streaming_attention",
    arguments=("q", "k", "v", "block_size"),
    hints=Hints(
        nudge=(
            "There are two bugs. One shows when the maximum rises, and the other only when all "
            "the scores are very negative."
        ),
        approach=(
            "Two things in the state are in units of exp(m). Are both converted? And what is the "
            "maximum of no keys?"
        ),
        nearly_the_code=(
            "Multiply the old out by keep, as the old total is, and start m at -jnp.inf."
        ),
    ),
)
def check_streaming_attention(fn: Function) -> None:
    check_tiling(fn)
