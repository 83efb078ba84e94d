"""The trace's traffic against a plain count, a step at a time, on kernels drawn from a seed."""

import dataclasses
import itertools
import math
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from flashlib import measure
from flashlib.measure import shaped

DTYPES = ("float32", "bfloat16", "int8")
TABLE_LENGTH = 200  # more than one row of lanes
# From two of the grid's counters to one of n blocks. `xp` is NumPy here, and JAX in a kernel.
RULES = {
    "constant": lambda xp, i, j, n: n - 1,
    "modular": lambda xp, i, j, n: i % n,
    "skewed": lambda xp, i, j, n: (i - j) % n,
    "floor-divided": lambda xp, i, j, n: (i // 2) % n,
    "floor-divided below zero": lambda xp, i, j, n: ((i - j) // 2) % n,
    "clamped": lambda xp, i, j, n: xp.minimum(i, n - 1),
    "causal": lambda xp, i, j, n: xp.minimum(xp.minimum(i, j), n - 1),
    "reversed": lambda xp, i, j, n: xp.maximum(n - 1 - i, 0),
    "chosen": lambda xp, i, j, n: xp.where(i > j, n - 1, 0),
}


def seeds(count):
    return pytest.mark.parametrize("seed", range(count))


def traced_traffic(fn, *args):
    reading = measure.estimate(fn, *args, using="trace")
    assert reading.traffic and not reading.traffic.is_bound, reading
    return reading.traffic.value


def padded_bytes(shape, dtype):
    *lead, rows, columns = shape
    tiles = math.prod(lead) * math.ceil(rows / 8) * math.ceil(columns / 128)
    return tiles * 8 * 128 * jnp.dtype(dtype).itemsize


def table_bytes(table):
    return math.ceil(len(table) / 128) * 128 * 4


def steps_of(grid):
    return list(itertools.product(*map(range, grid)))


@dataclasses.dataclass
class Operand:
    shape: tuple
    dtype: str
    block: tuple
    rules: list  # for each axis, the name of its rule and the two counters that it takes

    @classmethod
    def drawn(cls, rng, grid):
        lead = [rng.choice([1, 2]) for _ in range(rng.randint(0, 2))]
        block = (*lead, 8 * rng.randint(1, 4), 128 * rng.randint(1, 2))
        # The last block along an axis is as often ragged as whole.
        shape = [size * rng.randint(1, 4) + rng.choice([0, rng.randrange(size)]) for size in block]
        rules = [(rng.choice([*RULES]), *rng.choices(range(len(grid)), k=2)) for _ in block]
        return cls(tuple(shape), rng.choice(DTYPES), block, rules)

    @property
    def array(self):
        return shaped(*self.shape, dtype=self.dtype)

    def index(self, xp, step, table):
        if table is not None:
            step = (*step[:-1], table[step[0] * 7 + step[-1]])
        return tuple(
            RULES[rule](xp, step[i], step[j], math.ceil(length / size))
            for (rule, i, j), length, size in zip(self.rules, self.shape, self.block, strict=True)
        )

    def spec(self, has_table):
        def index_map(*given):
            return self.index(jnp, *((given[:-1], given[-1]) if has_table else (given, None)))

        return pl.BlockSpec([None if size == 1 else size for size in self.block], index_map)

    def moved(self, steps, table=None):
        """A block moves once for each unbroken stretch of steps that hold it."""
        total, held = 0, None
        for step in steps:
            index = self.index(np, step, table)
            if index != held:
                axes = zip(index, self.block, self.shape, strict=True)
                total += padded_bytes([min(size, n - i * size) for i, size, n in axes], self.dtype)
            held = index
        return total


def drawn(seed):
    rng = random.Random(seed)
    grid = tuple(rng.randint(1, 5) for _ in range(rng.randint(1, 3)))
    inputs, outputs = (
        [Operand.drawn(rng, grid) for _ in range(rng.randint(1, 2))] for _ in range(2)
    )
    return rng, grid, inputs, outputs


def call(grid, inputs, outputs, has_table=False, **options):
    def kernel(*refs):
        for ref in refs[-len(outputs) :]:
            ref[...] = jnp.ones(ref.shape, ref.dtype)

    specs = [[x.spec(has_table) for x in operands] for operands in (inputs, outputs)]
    spec = pltpu.PrefetchScalarGridSpec(int(has_table), grid, *specs)
    return pl.pallas_call(kernel, [x.array for x in outputs], grid_spec=spec, **options)


def arrays(operands):
    return [x.array for x in operands]


def test_the_count_itself_by_hand():
    """Rows 0, 1, 1, 1 of blocks of 16 in 20 rows: one whole block, and 4 rows padded to 8."""
    x = Operand((20, 130), "bfloat16", (16, 256), [("clamped", 0, 0), ("constant", 0, 0)])
    assert x.moved(steps_of([4])) == (16 + 8) * 256 * 2


@seeds(40)
def test_any_grid_and_index_maps(seed):
    _, grid, inputs, outputs = drawn(seed)
    wanted = sum(x.moved(steps_of(grid)) for x in inputs + outputs)
    assert traced_traffic(call(grid, inputs, outputs), *arrays(inputs)) == wanted


@seeds(16)
def test_index_maps_that_read_a_table(seed):
    rng, grid, inputs, outputs = drawn(100 + seed)
    table = np.array(rng.choices(range(4), k=TABLE_LENGTH), np.int32)
    wanted = table_bytes(table) + sum(x.moved(steps_of(grid), table) for x in inputs + outputs)
    assert traced_traffic(call(grid, inputs, outputs, True), table, *arrays(inputs)) == wanted


@seeds(10)
def test_a_grid_whose_size_is_an_argument(seed):
    rng, grid, inputs, outputs = drawn(200 + seed)
    axis = rng.randrange(len(grid))

    def program(size, *arguments):
        return call((*grid[:axis], size, *grid[axis + 1 :]), inputs, outputs)(*arguments)

    wanted = sum(x.moved(steps_of(grid)) for x in inputs + outputs)
    assert traced_traffic(program, np.array(grid[axis], np.int32), *arrays(inputs)) == wanted


@seeds(12)
def test_vmap_moves_a_shared_block_only_when_it_changes(seed):
    rng, grid, inputs, outputs = drawn(300 + seed)
    batch, steps = rng.randint(2, 4), steps_of(grid)
    shared = Operand.drawn(rng, grid)
    program = jax.vmap(call(grid, [shared, *inputs], outputs), (None, *[0] * len(inputs)))
    batched = [shaped(batch, *x.shape, dtype=x.dtype) for x in inputs]
    wanted = shared.moved(batch * steps) + batch * sum(x.moved(steps) for x in inputs + outputs)
    assert traced_traffic(program, shared.array, *batched) == wanted


def in_whole_tiles(operand):
    """XLA may lay any other array out with less padding than a kernel's."""
    *lead, rows, columns = operand.shape
    shape = (*lead, 8 * math.ceil(rows / 8), 128 * math.ceil(columns / 128))
    return dataclasses.replace(operand, shape=shape)


@seeds(10)
def test_an_argument_that_an_output_aliases_is_first_copied(seed):
    _, grid, inputs, outputs = drawn(400 + seed)
    outputs[0] = in_whole_tiles(outputs[0])
    inputs = [outputs[0], *inputs]
    program = call(grid, inputs, outputs, input_output_aliases={0: 0})
    copy = 2 * padded_bytes(outputs[0].shape, outputs[0].dtype)
    wanted = copy + sum(x.moved(steps_of(grid)) for x in inputs + outputs)
    assert traced_traffic(program, *arrays(inputs)) == wanted


@seeds(4)
@pytest.mark.parametrize("is_kept", [False, True])
def test_a_result_that_the_next_kernel_aliases_is_copied_only_if_it_is_kept(seed, is_kept):
    _, grid, inputs, (between, *_) = drawn(500 + seed)
    between = in_whole_tiles(between)

    def program(*arguments):
        first = call(grid, inputs, [between])(*arguments)
        second = call(grid, [between], [between], input_output_aliases={0: 0})(*first)
        return (first, second) if is_kept else second

    copy = 2 * padded_bytes(between.shape, between.dtype) if is_kept else 0
    wanted = copy + sum(x.moved(steps_of(grid)) for x in [*inputs, between, between, between])
    assert traced_traffic(program, *arrays(inputs)) == wanted


# Of the grid's two counters, the table's entry for the step, and the loop's turn.
CONDITIONS = [
    lambda i, j, entry, turn: j >= 0,
    lambda i, j, entry, turn: j == 0,
    lambda i, j, entry, turn: j <= i,
    lambda i, j, entry, turn: (i + j + turn) % 2 == 0,
    lambda i, j, entry, turn: (entry > 1) | (turn == 1),
]
TURNS = [
    lambda i, j, entry: 1,
    lambda i, j, entry: 3,
    lambda i, j, entry: i + 1,
    lambda i, j, entry: i - j,
    lambda i, j, entry: entry,
]
MOST_ROWS = 32


@dataclasses.dataclass
class Copies:
    """A loop that copies some rows between HBM and VMEM, on the turns that meet its condition."""

    rows: int
    turns: object
    condition: object
    is_write: bool
    is_async: bool

    @classmethod
    def drawn(cls, rng):
        rows = rng.randrange(8, MOST_ROWS + 1, 8)
        return cls(rows, rng.choice(TURNS), rng.choice(CONDITIONS), *rng.choices([0, 1], k=2))

    def make(self, place, x_ref, out_ref, buffer_ref, semaphores):
        @pl.loop(0, self.turns(*place))
        def _(turn):
            @pl.when(self.condition(*place, turn))
            def _():
                part = pl.ds(turn * MOST_ROWS, self.rows)
                near = buffer_ref.at[turn % 2, pl.ds(0, self.rows)]
                ends = (near, out_ref.at[part]) if self.is_write else (x_ref.at[part], near)
                if self.is_async:
                    copy = pltpu.make_async_copy(*ends, semaphores.at[turn % 2])
                    copy.start()
                    copy.wait()
                else:
                    pltpu.sync_copy(*ends)

    def rows_moved(self, place):
        return sum(self.rows for turn in range(self.turns(*place)) if self.condition(*place, turn))


@seeds(24)
def test_copies_made_by_hand(seed):
    rng = random.Random(600 + seed)
    grid = rng.randint(2, 4), rng.randint(1, 4)
    x = shaped(4 * MOST_ROWS, 128 * rng.randint(1, 3), dtype=rng.choice(DTYPES))
    table = np.array(rng.choices(range(4), k=math.prod(grid)), np.int32)
    loops = [Copies.drawn(rng) for _ in range(rng.randint(2, 3))]

    def kernel(table_ref, *refs):
        i, j = pl.program_id(0), pl.program_id(1)
        for loop in loops:
            loop.make((i, j, table_ref[i * grid[1] + j]), *refs)

    in_hbm = pl.BlockSpec(memory_space=pl.ANY)
    scratch = [pltpu.VMEM((2, MOST_ROWS, x.shape[1]), x.dtype), pltpu.SemaphoreType.DMA((2,))]
    spec = pltpu.PrefetchScalarGridSpec(1, grid, [in_hbm], in_hbm, scratch)
    places = [(*step, entry) for step, entry in zip(steps_of(grid), table, strict=True)]
    rows = sum(loop.rows_moved(place) for place in places for loop in loops)
    wanted = table_bytes(table) + padded_bytes((rows, x.shape[1]), x.dtype)
    assert traced_traffic(pl.pallas_call(kernel, x, grid_spec=spec), table, x) == wanted
