"""The exercises of lesson 03."""

import numpy as np

from flashlib.checks.accumulators import check_totals
from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import ROUGH, Case, Values
from flashlib.checks.inputs import LOGIT, normal
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.rubric import Mistake, Rubric
from flashlib.checks.tiled_answers import check_tiling
from flashlib.checks.values import check_values

lesson = Lesson(
    "03",
    imports=("from flashlib.naive import matmul, scores",),
    whole_answers=("online_attention",),
)


@lesson.exercise(
    "add_tile",
    arguments=("m", "total", "s"),
    look="which maximum each exponential is measured from, and whether max and sum give columns",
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
    diagnoses={
        "tile_in_old_units": (
            "The tile's exponentials are taken from the old maximum, or from none. They must be in "
            "the units of the new one: exp(s - new max)."
        ),
        "max_of_tile_only": (
            "The new maximum is the tile's alone. Take the larger of that and the old one."
        ),
        "rescaled_to_another": (
            "The old total is rescaled to something other than the new maximum, such as the tile's "
            "own. Its factor is exp(old max - new max)."
        ),
    },
)
def check_add_tile(fn: Function) -> None:
    def model(
        m: Values,
        total: Values,
        s: Values,
        sign: int = 1,
        shift: str = "new",
        forgets: bool = False,
        keeps_to: str = "new",
        keeps_total: bool = True,
        keeps_tile: bool = False,
    ) -> tuple[Values, Values]:
        tile_max = s.max(axis=1, keepdims=True)
        new_max = np.maximum(m - (np.inf if forgets else 0), tile_max)
        shifts = {"new": new_max, "own": tile_max, "old": m, "none": 0}
        keep = np.exp(sign * np.where(np.isinf(m), 0, m - shifts[keeps_to]))
        added = np.exp(s - shifts[shift]).sum(axis=1, keepdims=True)
        return new_max, keeps_total * keep * total + (keep if keeps_tile else 1) * added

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
        ("tile_not_rescaled", {"shift": "own"}),
        *(("tile_in_old_units", {"shift": which}) for which in ("old", "none")),
        *(("rescaled_to_another", {"keeps_to": which}) for which in ("own", "none")),
        ("max_of_tile_only", {"forgets": True}),
        ("sum_overwritten", {"keeps_total": False}),
        ("tile_rescaled_too", {"keeps_tile": True}),
    ]
    fresh_m, fresh_total, fresh_s = normal((9, 1), (9, 1), (9, 7), seed=1)
    fresh = [Case("ordinary", (fresh_m + 1, 1 + np.abs(fresh_total), fresh_s))]
    small = [Case("ordinary", (m[:n], total[:n], s[:n])) for n in (2, 4)]
    outputs = ("the maximum", "the sum")
    check_values(Answer(fn), Rubric(model, cases, fresh, mistakes, outputs, small))


@lesson.exercise(
    "merge_finished",
    arguments=("out_a", "lse_a", "out_b", "lse_b"),
    look="each set's share, and the new logsumexp",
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
            "The two outputs are added or averaged without their weights. Weigh each by its share "
            "of the total, exp(its lse - the new lse)."
        ),
        "lse_not_combined": (
            "The new logsumexp is the sum, the mean or the larger of the two. It should be the "
            "log of the sum of their exponentials."
        ),
        "shares_not_normalised": (
            "The shares are measured from the larger logsumexp, and so sum to more than 1. Measure "
            "them from the new logsumexp, or divide by their sum."
        ),
    },
)
def check_merge_finished(fn: Function) -> None:
    def model(
        out_a: Values,
        lse_a: Values,
        out_b: Values,
        lse_b: Values,
        share: Function = lambda own, other, lse: np.exp(own - np.where(np.isinf(lse), 0, lse)),
        join: Function = np.logaddexp,
        reported: Function | None = None,
    ) -> tuple[Values, Values]:
        lse = join(lse_a, lse_b)
        a, b = share(lse_a, lse_b, lse)[:, None], share(lse_b, lse_a, lse)[:, None]
        return a * out_a + b * out_b, (reported or join)(lse_a, lse_b)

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
        ("plain_average", {"share": lambda own, other, lse: np.ones_like(own)}),
        ("plain_average", {"share": lambda own, other, lse: np.ones_like(own) / 2}),
        *(
            ("lse_not_combined", {where: join})
            for where in ("join", "reported")
            for join in (np.add, np.maximum, lambda a, b: (a + b) / 2)
        ),
        (
            "shares_not_normalised",
            {"share": lambda own, other, _: np.exp(own - np.maximum(own, other))},
        ),
    ]
    fresh = [Case("ordinary", normal((7, 3), (7,), (7, 3), (7,), seed=1))]
    small = [Case("ordinary", tuple(x[:2] for x in cases[0].arrays))]
    outputs = ("the output", "the logsumexp")
    check_values(Answer(fn), Rubric(model, cases, fresh, mistakes, outputs, small))


@lesson.exercise(
    "streaming_attention",
    arguments=("q", "k", "v", "block_size"),
    look="how the state starts, and what each step does to each of its three parts",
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
    check_totals(*check_tiling(fn, tiled={"keys"}), may_refuse=True)
