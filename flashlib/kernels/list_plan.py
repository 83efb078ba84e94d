"""Fits a plan to a `mask_mod`: the size of its chunks, and which runs of cells are unrolled."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from jax.experimental import pallas as pl
from jaxtyping import Int

from flashlib.kernels import lists
from flashlib.kernels.back_ends import Settings, say_once
from flashlib.kernels.blocks import SCALARS
from flashlib.kernels.lists import CLEAR_BLOCK, CLEAR_CELL, PARTIAL_BLOCK
from flashlib.kernels.plan import CELL, LARGEST_PLAIN_BLOCK, WORD, Plan
from flashlib.kernels.scoring import Inputs

Run = tuple[int, int]  # clear cells, and partial ones
USUAL_RUNS = (4, 0), (0, 4), (1, 1), (1, 0), (0, 1)  # they can make up any list
MOST_RUN_CELLS = 24  # in all of a kernel's runs but the two of one cell: each takes time to trace
LONGEST_RUN = 12
MOSTLY = 0.8  # with this share of the work in long clear blocks, the MXU drains less often
USUAL_CHUNK = 2048  # for a traced mask. Its load hides behind a few cells' work
# Time is counted in keys fetched. On a v5e and on a v6e, a cell takes about as long as its keys.
STEP_OVERHEAD = 800


def for_lists(
    plan: Plan | None, inputs: Inputs, settings: Settings, is_forward: bool
) -> Plan | None:
    """None if one key head's steps would not fit in SMEM."""
    mask = inputs.mask
    if plan is None or mask.grains is None or settings.back_end.on_a_tpu == "loops":
        return plan
    choices = _with_shorter_chunks(plan) if is_forward else [plan]
    if not (plans := [x for x in choices if table_bytes(inputs, x) <= settings.limits.smem]):
        say_once(
            "flashlib.attention takes its slower loops on a TPU, since the steps that "
            f"mask_mod needs at {mask.queries:,} queries overflow SMEM. Pass them in parts, with "
            "query_offset. To keep the loops, pass implementation='xla'."
        )
        return None
    if mask.known is None:
        plan = next((x for x in plans if x.key_chunk >= USUAL_CHUNK), plans[-1])
        return dataclasses.replace(plan, whole_blocks=(CLEAR_BLOCK, PARTIAL_BLOCK), runs=USUAL_RUNS)
    grains = mask.known.grains
    plan = min(plans, key=lambda x: _forward_time(_scores(grains, x).sum(axis=4), x))
    if plan.key_block == LARGEST_PLAIN_BLOCK and plan.key_chunk % (2 * plan.key_block) == 0:
        longer = dataclasses.replace(plan, key_block=2 * plan.key_block)
        scores = _scores(grains, longer).sum(axis=(0, 1, 2, 3))
        plan = longer if scores[CLEAR_BLOCK] > MOSTLY * scores.sum() else plan
    work = lists.work(grains, plan)
    plan = dataclasses.replace(plan, steps=int(lists.forward_steps(work)[:, :, 0].max()))
    counts = np.asarray(lists.counts(work)).reshape(-1, len(lists.KINDS))
    whole_blocks = tuple(kind for kind in (CLEAR_BLOCK, PARTIAL_BLOCK) if counts[:, kind].any())
    return dataclasses.replace(plan, whole_blocks=whole_blocks, runs=_runs(counts[:, CLEAR_CELL:]))


def table_bytes(inputs: Inputs, plan: Plan) -> int:
    """Of SMEM, for one key head of one sequence, in either pass."""
    mask, group = inputs.mask, inputs.q.shape[1] // inputs.k.shape[1]
    steps = pl.cdiv(mask.queries, plan.query_block) * pl.cdiv(mask.keys, plan.key_chunk)
    return WORD * (group * (steps + 1) + len(SCALARS) + 1)


def _with_shorter_chunks(plan: Plan) -> Iterator[Plan]:
    chunk = plan.key_block
    while chunk < plan.key_chunk:
        yield dataclasses.replace(plan, key_chunk=chunk)
        chunk *= 2
    yield plan


def _scores(grains: np.ndarray, plan: Plan) -> Int[np.ndarray, "#b #h blocks chunks 4"]:
    """How many each step works out, for each kind of work."""
    block, cell = plan.key_block * plan.query_block, plan.cell_keys * plan.cell_queries
    return np.asarray(lists.counts(lists.work(grains, plan))) * np.array([block, block, cell, cell])


def _forward_time(scores: Int[np.ndarray, "#b #h blocks chunks"], plan: Plan) -> float:
    """Each step waits for the next one's keys, and a head's last for the next head's first."""
    steps = np.nonzero(scores)
    _, heads, _, chunks = steps
    is_fetched = np.diff(chunks, append=-1) | np.diff(heads, append=-1) != 0
    times = np.maximum(scores[steps] / CELL, is_fetched * plan.key_chunk)
    return float((times + STEP_OVERHEAD).sum())


def _runs(cells: Int[np.ndarray, "steps 2"]) -> tuple[Run, ...]:
    """Add the run that saves the most others, for as long as there is room."""
    cells, steps = np.unique(cells, axis=0, return_counts=True)

    def turns(runs: list[Run]) -> list[int]:
        """How often each would be taken, as `walk` takes them."""
        left, found = cells, []
        for run in runs:
            times = np.min([left[:, n] // run[n] for n in range(2) if run[n]], axis=0)
            left = left - times[:, None] * np.array(run)
            found.append(int(times @ steps))
        return found

    def with_run(run: Run) -> list[Run]:
        return sorted([run, *runs], key=sum, reverse=True)

    runs, room = [(1, 0), (0, 1)], MOST_RUN_CELLS
    while sizes := range(2, min(room, LONGEST_RUN) + 1):
        choices = [(clear, size - clear) for size in sizes for clear in range(size + 1)]
        best = min(choices, key=lambda run: sum(turns(with_run(run))))
        if sum(turns(with_run(best))) >= sum(turns(runs)):
            break
        runs, room = with_run(best), room - sum(best)
    return tuple(run for run, times in zip(runs, turns(runs), strict=True) if times)
