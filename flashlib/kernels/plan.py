"""How to cut the work for a chip: chunks come from HBM, blocks are looped over, tiles unrolled."""

import dataclasses
import math
from typing import NamedTuple

import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from flashlib.kernels.scoring import Inputs, Scoring
from flashlib.kernels.visibility import Mask

SUBLANES, LANES = 8, 128
TILE_QUERIES = 256
BLOCK_OVERHEAD = 96  # filling and draining the MXU costs a block about as much as this many queries
LONGEST_CHUNK = 32768  # the first chunk loads with no work to hide behind


class Chip(NamedTuple):
    vmem: int  # the bytes that our kernels may use
    smem: int
    mxu: int
    cores: int


def find_chip() -> Chip:
    """The TPU being compiled for. With none, figures that are safe on any."""
    if not pltpu.is_tpu_device():
        return Chip(12 * 2**20, 2**19, 256, 2)
    info = pltpu.get_tpu_info()
    vmem, smem = info.vmem_capacity_bytes * 3 // 4, info.smem_capacity_bytes // 2
    return Chip(vmem, smem, info.mxu_column_size, info.num_cores)


@dataclasses.dataclass(frozen=True)
class Plan:
    """For one pass. Sizes count tokens."""

    query_block: int
    key_block: int
    key_chunk: int  # the keys in VMEM at a time; a whole number of blocks
    tile_keys: int
    tile_queries: int
    ahead: int  # how many tiles are scored before the first is used
    heads: int  # in each step of the grid


def make_plan(inputs: Inputs, scoring: Scoring, chip: Chip, is_backward: bool) -> Plan | None:
    """None if a size other than the batch's is symbolic, or the smallest blocks would not fit."""
    q, v, bias, mask = inputs.q, inputs.v, inputs.bias, inputs.mask
    if any(map(jax.export.is_symbolic_dim, (*q.shape[1:], *v.shape[1:]))):
        return None
    width = round_up(q.shape[3], LANES) + round_up(v.shape[3], LANES)
    # The pipeline holds each array twice. Going backward there are gradients and f32 sums too.
    token_bytes = width * (4 * q.dtype.itemsize + 4 if is_backward else 2 * q.dtype.itemsize)
    pair_bytes = sum(2 * x.dtype.itemsize for x in (bias, mask.array) if x is not None)

    # A block is unrolled, so the dearer it is, the longer it takes to compile.
    is_plain = scoring.precision == jax.lax.Precision.DEFAULT and width <= 512 and not pair_bytes
    largest = 1024 if is_plain else 512
    # Half of the VMEM is for a block's queries, sums and scores; the other half is for the keys.
    while largest * (token_bytes + 12 * width + 12 * largest) > chip.vmem // 2:
        if (largest := largest // 2) < LANES:
            return None
    key_bytes = token_bytes + largest * pair_bytes + (0 if mask.key_segments is None else 64)
    capacity = min(chip.vmem // 2 // key_bytes, LONGEST_CHUNK)

    block, key_block = _least_waste(mask.queries, largest), _even_share(mask.keys, largest, LANES)
    if mask.has_band and mask.queries > LANES:
        key_block = block  # so that an edge of the band crosses every block in the same way
    elif mask.is_fixed and not (mask.has_band or is_backward):
        # With nothing to skip, a longer block fills and drains the MXU less often.
        key_block = _even_share(mask.keys, min(1024 * largest // width, capacity), LANES)
        if mask.keys <= key_block:  # with no loop, the compiler schedules a narrower one better
            block = _least_waste(mask.queries, min(largest, 4 * chip.mxu))
    if is_backward:
        chunk = _even_share(mask.keys, capacity, key_block)
        return Plan(block, key_block, chunk, 512, 1024, ahead=0, heads=1)

    if (window := mask.window) is not None:  # a long chunk could not load behind so little work
        capacity = min(capacity, 2 * max(window, key_block))
    chunk = _even_share(mask.keys, capacity, key_block)
    ahead = 6 if mask.has_band and chip.mxu > LANES else 4  # found by pricing 2 to 8
    plan = Plan(block, key_block, chunk, chip.mxu, TILE_QUERIES, ahead, heads=1)
    if pair_bytes or inputs.factor is not None or not is_one_block(mask, plan):
        return plan
    unrolled = 512 * largest**2 // (width * max(block, 256) * max(key_block, 256))
    room = min(unrolled, chip.vmem // 2 // ((block + key_block) * (token_bytes + 2 * width)))
    return dataclasses.replace(plan, heads=_heads_a_step(inputs, room))


def _heads_a_step(inputs: Inputs, room: int) -> int:
    """Short heads go several to a step, so that one's start overlaps another's end."""
    heads, group = math.prod(inputs.q.shape[:2]), inputs.q.shape[1] // inputs.v.shape[1]
    counts = [n for n in range(2, room + 1) if heads % n == 0 and 0 in (n % group, group % n)]
    return max(counts, default=1)


def is_one_block(mask: Mask, plan: Plan) -> bool:
    """Whether every step meets a single block of keys, and always in the same way."""
    is_alike = not mask.has_band or (mask.queries <= plan.query_block == plan.key_block)
    return mask.is_fixed and is_alike and mask.keys <= plan.key_block


def round_up(n: int, unit: int) -> int:
    return -(-n // unit) * unit


def _least_waste(length: int, largest: int) -> int:
    """Large blocks have less overhead, but may leave more of the last one empty."""

    def cost(size: int) -> int:
        return pl.cdiv(length, size) * (round_up(size, TILE_QUERIES) + BLOCK_OVERHEAD)

    return min(range(LANES, largest + 1, LANES), key=cost)


def _even_share(length: int, limit: int, unit: int) -> int:
    """The size, in whole units, of the fewest equal parts within `limit`: 1,025 is 2 × 640."""
    units = pl.cdiv(length, unit)
    parts = pl.cdiv(units, max(limit // unit, 1))
    return pl.cdiv(units, parts) * unit
