"""How to cut the work for a chip: chunks come from HBM, blocks are looped over, tiles unrolled."""

import dataclasses
import math
from typing import NamedTuple

import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from flashlib.kernels.scoring import Inputs, Scoring
from flashlib.kernels.visibility import Mask

MiB = 2**20
SUBLANES, LANES = 8, 128
WORD = 4  # the bytes of a float32 or an int32

# What takes room in VMEM. A token's width is the lanes of its key and its value together.
BUFFERS = 2  # the pipeline loads one copy of a block while the kernel works on another
FLOAT32_COPIES = 3  # room for a block's sums and its scores, and what is being worked out from them
ROW_BYTES = BUFFERS * SUBLANES * WORD  # a row of ids, or of a term, is padded to a whole tile

# A block is unrolled, so the dearer it is, the longer it takes to compile.
LARGEST_PLAIN_BLOCK = 1024
LARGEST_DEAR_BLOCK = 512  # with a bias, a mask array, full precision, or wide heads
USUAL_WIDTH = 2 * 128  # heads of 128
WIDEST_PLAIN = 2 * 256  # heads of 256

BLOCK_OVERHEAD = 96  # filling and draining the MXU costs a block about as much as this many queries
LONG_BLOCK = 4  # in largest blocks. With no key to skip, it fills and drains the MXU less often
LONE_BLOCK = 4  # in widths of the MXU. With no loop, the compiler schedules few queries better
LONGEST_CHUNK = 32768  # the first chunk loads with no work to hide behind
WINDOWS_A_CHUNK = 2  # a longer chunk could not load behind the little work that a window leaves

# A tile has the same overheads at any size, but the MXU waits for the softmax of one too large.
TILE_QUERIES = 256
CELL = 256  # the side of the smallest square that a mask_mod can skip
BACKWARD_TILE_KEYS, BACKWARD_TILE_QUERIES = 512, 1024  # with six matmuls a tile, it waits less
# Scoring ahead fills that wait, and takes registers. Of 2 to 8, these have the best estimates.
TILES_AHEAD = 4
TILES_AHEAD_OF_A_WIDE_MXU = 6  # along a band


class Limits(NamedTuple):
    """What a chip offers our kernels."""

    vmem: int  # bytes
    smem: int
    mxu: int  # columns
    cores: int
    has_quick_int8: bool = False


SAFE_ON_ANY_CHIP = Limits(vmem=12 * MiB, smem=MiB // 2, mxu=256, cores=2)


def find_limits() -> Limits:
    """Of the TPU being compiled for. The compiler needs some of each memory for itself."""
    if not pltpu.is_tpu_device():
        return SAFE_ON_ANY_CHIP
    info = pltpu.get_tpu_info()
    vmem, smem = info.vmem_capacity_bytes * 3 // 4, info.smem_capacity_bytes // 2
    has_quick_int8 = info.int8_ops_per_second > info.bf16_ops_per_second
    return Limits(vmem, smem, info.mxu_column_size, info.num_cores, has_quick_int8)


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
    sums_on_the_mxu: bool  # those that gradients need, where the vector unit is the busier
    # Under a mask_mod: the kinds of whole block that occur, and how many clear and partial cells
    # are unrolled together, in the order in which those runs are tried.
    whole_blocks: tuple[int, ...] = ()
    runs: tuple[tuple[int, int], ...] = ()
    steps: int | None = None  # the most that a head takes going forward, if that is known
    centres_in_int8: bool = False  # in the tiles that a mask_mod leaves clear

    @property
    def cell_queries(self) -> int:
        return math.gcd(self.query_block, CELL)

    @property
    def cell_keys(self) -> int:
        return math.gcd(self.key_block, CELL)

    @property
    def sum_rows(self) -> int:
        """Of a sum in the making. The MXU takes whole registers of bfloat16."""
        return 2 * SUBLANES if self.sums_on_the_mxu else SUBLANES


class Room(NamedTuple):
    """What fits in VMEM. Half is for a block's queries, sums and scores, and half for the keys."""

    width: int
    token_bytes: int
    block: int  # the most queries, or keys, in a square block
    keys: int  # the most in a chunk


def forward_plan(inputs: Inputs, scoring: Scoring, limits: Limits) -> Plan | None:
    """None if a size other than the batch's is symbolic, or the smallest blocks would not fit."""
    room = _room(inputs, scoring, limits, lane_bytes=BUFFERS * inputs.q.dtype.itemsize)
    if room is None:
        return None
    mask = inputs.mask
    if mask.is_fixed and not mask.has_band and mask.formula is None:
        query_block, key_block = _blocks_with_nothing_to_skip(mask, room, limits)
    else:
        query_block, key_block = _usual_blocks(mask, room)
    most_keys = room.keys
    if mask.window is not None:
        most_keys = min(most_keys, WINDOWS_A_CHUNK * max(mask.window, key_block))
    chunk = _even_split(mask.keys, most_keys, key_block)
    ahead = TILES_AHEAD_OF_A_WIDE_MXU if mask.has_band and limits.mxu > LANES else TILES_AHEAD
    tile, on_mxu = (limits.mxu, TILE_QUERIES), _mxu_has_time(inputs.v.shape[3], limits)
    on_mxu &= inputs.kept is None  # the sum is of all the weights, and the product of those kept
    plan = Plan(query_block, key_block, chunk, *tile, ahead, heads=1, sums_on_the_mxu=on_mxu)
    return dataclasses.replace(plan, heads=_heads_a_step(inputs, plan, room, limits))


def backward_plan(inputs: Inputs, scoring: Scoring, limits: Limits) -> Plan | None:
    """Each array now has a gradient beside it, and a float32 sum for that."""
    array_bytes = BUFFERS * inputs.q.dtype.itemsize
    room = _room(inputs, scoring, limits, lane_bytes=2 * array_bytes + WORD)
    if room is None:
        return None
    query_block, key_block = _usual_blocks(inputs.mask, room)
    chunk = _even_split(inputs.mask.keys, room.keys, key_block)
    tile = BACKWARD_TILE_KEYS, BACKWARD_TILE_QUERIES
    # Only a curve gives the vector unit more to do than six matmuls give the MXU.
    on_mxu = scoring.is_curved and _mxu_has_time(inputs.q.shape[3], limits)
    plan = Plan(query_block, key_block, chunk, *tile, ahead=0, heads=1, sums_on_the_mxu=on_mxu)
    is_worth_it = limits.has_quick_int8 and not _mxu_has_time(inputs.q.shape[3], limits)
    # A curve's mean key has to be exact, since it also carries D's error.
    may_be_rough = inputs.mask.formula is not None and not scoring.is_curved
    may_be_rough &= inputs.bias is None and inputs.mask.array is None  # or every tile is masked
    return dataclasses.replace(plan, centres_in_int8=is_worth_it and may_be_rough)


def _mxu_has_time(dim: int, limits: Limits) -> bool:
    """A narrow head, or a wide MXU, leaves it waiting for the softmax."""
    return dim < LANES or limits.mxu > LANES


def _room(inputs: Inputs, scoring: Scoring, limits: Limits, lane_bytes: int) -> Room | None:
    q, v, mask = inputs.q, inputs.v, inputs.mask
    if any(map(jax.export.is_symbolic_dim, (*q.shape[1:], *v.shape[1:]))):
        return None
    width = round_up(q.shape[3], LANES) + round_up(v.shape[3], LANES)
    token_bytes, half = width * lane_bytes, limits.vmem // 2
    pair_bytes = sum(BUFFERS * x.dtype.itemsize for x in (inputs.bias, mask.array) if x is not None)

    is_quick = scoring.precision == jax.lax.Precision.DEFAULT
    is_plain = is_quick and width <= WIDEST_PLAIN and pair_bytes == 0
    block = LARGEST_PLAIN_BLOCK if is_plain else LARGEST_DEAR_BLOCK
    while block * (token_bytes + FLOAT32_COPIES * WORD * (width + block)) > half:
        block //= 2
        if block < LANES:
            return None
    key_bytes = token_bytes + block * pair_bytes
    key_bytes += ROW_BYTES * sum(x is not None for x in (mask.key_segments, mask.may_be_seen))
    terms = (term for x in inputs.formulas.values() for term in x.program.terms)
    key_bytes += ROW_BYTES * sum(term.side == "key" for term in terms)
    key_bytes += (ROW_BYTES + LANES * WORD) * sum(term.side == "key" for term in inputs.learnt)
    return Room(width, token_bytes, block, keys=min(half // key_bytes, LONGEST_CHUNK))


def _usual_blocks(mask: Mask, room: Room) -> tuple[int, int]:
    query_block = _least_waste(mask.queries, room.block)
    if mask.formula is not None:  # in whole cells
        unit = min(CELL, room.block)
        query_block = query_block if query_block == LANES else round_up(query_block, unit)
        return query_block, _even_split(mask.keys, room.block, unit)
    if mask.has_band and mask.queries > LANES:
        return query_block, query_block  # so that an edge crosses every block in the same way
    return query_block, _even_split(mask.keys, room.block, LANES)


def _blocks_with_nothing_to_skip(mask: Mask, room: Room, limits: Limits) -> tuple[int, int]:
    longest = LONG_BLOCK * room.block * USUAL_WIDTH // room.width
    key_block = _even_split(mask.keys, min(longest, room.keys), LANES)
    is_lone = mask.keys <= key_block
    most_queries = min(room.block, LONE_BLOCK * limits.mxu) if is_lone else room.block
    return _least_waste(mask.queries, most_queries), key_block


def _heads_a_step(inputs: Inputs, plan: Plan, room: Room, limits: Limits) -> int:
    """Short heads go several to a step, so that one's start overlaps another's end."""
    tells_heads_apart = any(x is not None for x in (inputs.bias, inputs.mask.array, inputs.factor))
    if tells_heads_apart or inputs.formulas or not is_one_block(inputs.mask, plan):
        return 1
    # A step unrolls no more than the dearest block would, and each head costs at least a tile.
    scores_a_head = max(plan.query_block, TILE_QUERIES) * max(plan.key_block, TILE_QUERIES)
    unrolled = WIDEST_PLAIN * room.block**2 // (room.width * scores_a_head)
    sum_bytes = WORD * room.width // 2  # a float32 output, which is about half a token's width
    head_bytes = (plan.query_block + plan.key_block) * (room.token_bytes + sum_bytes)
    most = min(unrolled, limits.vmem // 2 // head_bytes)
    heads, group = math.prod(inputs.q.shape[:2]), inputs.q.shape[1] // inputs.v.shape[1]

    def divides_evenly(count: int) -> bool:
        return heads % count == 0 and (count % group == 0 or group % count == 0)

    return max(filter(divides_evenly, range(2, most + 1)), default=1)


def is_one_block(mask: Mask, plan: Plan) -> bool:
    """Whether every step meets a single block of keys, and always in the same way."""
    is_alike = not mask.has_band or (mask.queries <= plan.query_block == plan.key_block)
    return mask.is_fixed and mask.formula is None and is_alike and mask.keys <= plan.key_block


def round_up(n: int, unit: int) -> int:
    return -(-n // unit) * unit


def _least_waste(length: int, largest: int) -> int:
    """Large blocks have less overhead, but may leave more of the last one empty."""

    def cost(size: int) -> int:
        return pl.cdiv(length, size) * (round_up(size, TILE_QUERIES) + BLOCK_OVERHEAD)

    return min(range(LANES, largest + 1, LANES), key=cost)


def _even_split(length: int, limit: int, unit: int) -> int:
    """The size, in whole units, of the fewest equal parts within `limit`: 1,025 is 2 × 640."""
    units = pl.cdiv(length, unit)
    parts = pl.cdiv(units, max(limit // unit, 1))
    return pl.cdiv(units, parts) * unit
