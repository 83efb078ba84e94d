"""The exercises of lesson 08."""

import functools
import math
import statistics

import numpy as np

from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import Case
from flashlib.checks.fake_device import COMPILE, FakeDevice
from flashlib.checks.formulas import Formula, check_formula, one_number
from flashlib.checks.lesson import Hints, Lesson
from flashlib.checks.on_chip import CHIP, MAY_BE_SLOW, MAY_NOT_FIT, Target, check_on_chip
from flashlib.checks.rubric import Mistake
from flashlib.checks.verdict import Diagnosis, given
from flashlib.checks.words import Clue
from flashlib.measure import shaped
from flashlib.pallas_forward import pallas_attention

lesson = Lesson("08")


@lesson.exercise(
    "spill_length",
    arguments=("batch", "heads"),
    look="the bytes of the scores, the size of VMEM, and which way it rounds",
    hints=Hints(
        nudge="The crossover was where the scores of all the heads stopped fitting in VMEM.",
        approach="Find the first power of two at which 4 · batch · heads · N² is 128 MiB or more.",
        nearly_the_code=(
            "Start from length = 1, and double it while the scores are smaller than 128 * 2**20 "
            "bytes."
        ),
    ),
    diagnoses={
        "last_that_fits": (
            "It gives a length whose scores still fit. The exercise asks for the first power of "
            "two at which they fill VMEM, or more, so round up."
        ),
    },
)
def check_spill_length(fn: Function) -> None:
    def model(
        batch: int,
        heads: int,
        size: int = 4,
        counted: Function = lambda batch, heads: batch * heads,
        rounding: Function = lambda n: 2 ** math.ceil(math.log2(n)),
    ) -> float:
        return rounding(math.sqrt(CHIP.vmem_bytes / (size * counted(batch, heads))))

    mistakes: list[Mistake] = [
        ("bytes_per_number", {"size": 2}),
        ("last_that_fits", {"rounding": lambda n: 2 ** math.floor(math.log2(n))}),
        ("last_that_fits", {"rounding": lambda n: 2 ** math.ceil(math.log2(n)) / 2}),
        ("off_by_one_step", {"rounding": lambda n: 2 ** math.floor(math.log2(n)) * 2}),
        *(("not_power_of_two", {"rounding": how}) for how in (math.ceil, math.floor, float)),
        ("heads_forgotten", {"counted": lambda batch, heads: heads}),
        ("heads_forgotten", {"counted": lambda batch, heads: batch}),
    ]

    def is_no_tie(batch: int, heads: int) -> bool:
        """Halfway between two powers of two, the nearest would depend on the last digit."""
        return math.log(batch * heads, 4) % 1 != 0

    examples = [(1, 2), (1, 8), (1, 7), (1, 31), (4, 32), (16, 12), (512, 96), (4096, 8192)]
    choices = ([1, 2, 3, 4, 5, 8, 16, 25], [1, 2, 5, 6, 8, 12, 20, 32, 96])
    kinds = {"the result is 1,024 or more": lambda batch, heads: model(batch, heads) >= 1024}
    check_formula(fn, Formula(model, mistakes, examples, choices, is_no_tie, kinds=kinds))


@lesson.exercise(
    "median_time",
    arguments=("call", "clock", "repeats"),
    look="what lies between the two readings of the clock, and what is returned",
    hints=Hints(
        nudge="There are three faults. Lesson 00 met them all.",
        approach=(
            "When does a JAX call return? What is in the first call that is not in the others? "
            "What does one slow call do to a mean?"
        ),
        nearly_the_code=(
            "Run call().block_until_ready() once before the loop, and again inside it, and "
            "return statistics.median(times)."
        ),
    ),
    diagnoses={
        "no_warm_up": "The compile is in one of the timings. Make one call first, to warm up.",
        "warm_up_not_awaited": (
            "It does not wait for its warm-up call, whose work runs on into the first timing."
        ),
        "no_waiting": (
            "It reads the clock before the result is ready, so it times only the queueing. A call "
            "of .block_until_ready(), with its brackets, must come in between."
        ),
        "not_median": "It reports the {summary} of the timings, and not their median.",
        "not_sorted": (
            "It takes the middle of the timings in the order that they came. The median is the "
            "middle one after sorting."
        ),
        "timings_miscounted": (
            "It makes {calls} calls in all. It needs one to warm up, and then `repeats` more, each "
            "with a timing of its own."
        ),
        "clock_misread": Clue(
            "Its readings of the clock are not just before each call and just after each wait.",
        ),
        "own_clock": "It does not read the `clock` that it is given.",
    },
)
def check_median_time(fn: Function) -> None:
    runs = [_timed(fn, repeats) for repeats in (5, 9)]
    for device, got in runs:
        if not math.isclose(got, right := statistics.median(device.durations)):
            first, second = (x.fault(reported) or Diagnosis("wrong_values") for x, reported in runs)
            found = (
                first if first.notes.keys() == second.notes.keys() else Diagnosis("wrong_values")
            )
            found.failing_input = (
                f"a first call of {COMPILE:g} s, and later ones of {device.durations}"
            )
            found.findings = [f"It gives {got:.6g}, where {right:g} is right."]
            raise found


def _timed(fn: Function, repeats: int) -> tuple[FakeDevice, float]:
    device, case = FakeDevice(repeats), Case("ordinary", (), (repeats,), names=("repeats",))
    return device, one_number(Answer(functools.partial(fn, device.call, device.clock)), case)


@lesson.exercise(
    "choose_blocks",
    arguments=("length", "dim"),
    look="the sizes that it chooses from",
    hints=Hints(
        nudge=(
            "List the sizes that are allowed at all. Then use lesson 06's count of VMEM to rule "
            "pairs out."
        ),
        approach=(
            "Of the pairs that fit with room to spare, take the one with the largest tile. Break "
            "ties toward a wide one."
        ),
        nearly_the_code=(
            "sizes = [n for n in range(128, 2049, 128) if length % n == 0]\n"
            "vmem = 8 * dim * (bq + bk) + 4 * (256 + dim) * bq + 4 * bq * bk\n"
            "Keep the pairs under about 10 MiB, since the compiler needs room too."
        ),
    ),
    diagnoses={
        "block_does_not_divide": (
            "It chooses {blocks}. Each must be an integer that divides the length, and a multiple "
            "of 128."
        ),
    },
)
def check_choose_blocks(fn: Function) -> str:
    timed = [(8192, 1024), (8192, 512), (8192, 128), (3840, 128)]
    # A short length, one with few divisors, or a head that fills half an MXU, cannot be fast.
    untimed = [(128, 64), (896, 128), (1664, 1024), (6144, 768), (16384, 64), (4736, 256)]
    untimed += [(4608, 1024)]  # where the state takes the most room beside the blocks
    chosen = {shape: _chosen_blocks(fn, *shape) for shape in untimed + timed}

    def check(length: int, dim: int) -> str:
        half_of_peak = 2 * 4 * length**2 * dim / CHIP.peak_flops
        seconds = half_of_peak if (length, dim) in timed else None
        blocks = chosen[length, dim]
        advice = "The target is half of the peak, which takes large tiles."
        target = Target((shaped(length, dim),) * 3, blocks, seconds, advice, asks_compiler=False)
        try:
            return check_on_chip(pallas_attention, target)
        except Diagnosis as found:
            found.failing_input = f"length={length}, dim={dim}, for which it chooses {blocks}"
            raise

    found = {shape: check(*shape) for shape in chosen}
    in_doubt = (x for x, words in found.items() if words.endswith((MAY_NOT_FIT, MAY_BE_SLOW)))
    length, dim = next(in_doubt, timed[-1])
    return f"for {length:,} tokens and heads of {dim:,}, {found[length, dim]}"


def _chosen_blocks(fn: Function, length: int, dim: int) -> tuple[int, ...]:
    with given(case := Case("ordinary", (), (length, dim))):
        blocks = tuple(Answer(fn)(case))
        if len(blocks) != 2:
            raise Diagnosis("wrong_count", wanted="block_q and block_k", got=blocks)
        if not all(
            isinstance(n, int | np.integer) and n > 0 and n % 128 == length % n == 0 for n in blocks
        ):
            raise Diagnosis("block_does_not_divide", blocks=blocks)
    return tuple(map(int, blocks))
