"""What an answer must do beyond giving the right values: its own work, at the right cost."""

import math
from collections.abc import Callable, Collection

from flashlib.checks import catalogue, provenance
from flashlib.checks.answer import Answer
from flashlib.checks.cases import Case
from flashlib.checks.observing import Observation, observe, work_of
from flashlib.checks.verdict import Diagnosis, given

JAXS_OWN = frozenset({"dot_product_attention", "_dot_product_attention_core"})
PLAIN_ATTENTION = JAXS_OWN | {"naive_attention"}
# When both lengths double, a cost that is linear in them doubles, and a quadratic one quadruples.
QUADRATIC = 3

Sized = Callable[[int], Case]  # an input whose lengths are in proportion to the number given


def check_own_work(answer: Answer, case: Case, forbidden: Collection[str] = ()) -> None:
    """`forbidden` names any of the lessons' parts that the exercise's text rules out."""
    with given(case):
        observation = observe(answer, case)
        _check_not_ready_made(observation)
        if called := provenance.ready_made(observation.calls, frozenset(forbidden)):
            raise Diagnosis("forbidden", called=called)


def _check_not_ready_made(observation: Observation, allowed: frozenset[str] = frozenset()) -> None:
    whole_answers = JAXS_OWN.union(*(lesson.whole_answers for lesson in catalogue.lessons()))
    if called := provenance.ready_made(observation.calls, whole_answers - allowed):
        raise Diagnosis("delegates", called=called)


def check_memory(answer: Answer, sized: Sized, tiled: Collection[str] = ()) -> None:
    """The inputs have many tiles and a tiny head, so that only scores can add up to the matrix.

    `tiled` has "queries", "keys" or both, if no piece of the scores may span them all.
    """
    half, case = sized(1), sized(2)
    lengths = {"queries": len(case.arrays[0]), "keys": len(case.arrays[1])}
    with given(case):
        observation, whole = observe(answer, case), math.prod(lengths.values())
        if observation.most_held >= whole:
            _check_not_ready_made(observation)
            raise Diagnosis("whole_matrix", held=observation.most_held, whole=whole)
        _check_not_ready_made(observation, allowed=PLAIN_ATTENTION)  # on one piece, that is fair
        for side, mistake in (("keys", "keys_not_tiled"), ("queries", "queries_not_tiled")):
            least = lengths[side] * case.block
            strips = [s for s in observation.shapes if lengths[side] in s and math.prod(s) >= least]
            if side in tiled and strips:
                raise Diagnosis(mistake, shape=min(strips, key=len))
        before, after = observe(answer, half).largest, observation.largest
        if math.prod(after) >= QUADRATIC * math.prod(before):
            raise Diagnosis("pieces_grow", before=before, after=after)


def check_work_is_linear(answer: Answer, sized: Sized) -> None:
    with given(sized(4)):
        growth = work_of(answer, sized(4)) / max(work_of(answer, sized(2)), 1)
        if growth >= QUADRATIC:
            raise Diagnosis("hidden_tiles_visited", growth=growth)
