"""What is asked of every answer that is attention's forward pass in plain JAX."""

from collections.abc import Collection

from flashlib.checks.accumulators import long_sum
from flashlib.checks.answer import Answer, Function
from flashlib.checks.cases import Case
from flashlib.checks.forward_model import MASKED, ONLINE, model_forward
from flashlib.checks.inputs import TRAPS, head_cases, many_tiles, plain
from flashlib.checks.rubric import Mistake, Rubric
from flashlib.checks.rules import check_memory
from flashlib.checks.values import check_values
from flashlib.checks.weights import probe_weights


def attention_rubric(model: Function, mistakes: list[Mistake], is_tiled: bool = True) -> Rubric:
    """With `is_tiled`, the answer takes the size of a tile after its arrays."""

    def tile(size: int) -> tuple[int, ...]:
        return (size,) if is_tiled else ()

    cases = head_cases(96, 128, 24, *tile(32), kinds=(*TRAPS, "long sum"))
    contrasts = {"equal_lengths_only": [plain(48, n, 8, *tile(16)) for n in (48, 64, 32)]}
    return Rubric(
        model,
        [*cases, plain(48, 32, 8, *tile(16))],
        [plain(24, 32, 12, *tile(8))],
        mistakes,
        small_cases=[plain(n, keys, 2, *tile(2)) for n, keys in ((2, 4), (4, 6))],
        contrasts=contrasts
        | ({"one_tile_only": [plain(n, n, 8, 16) for n in (16, 48)]} if is_tiled else {}),
        probe=probe_weights,
    )


def check_tiling(fn: Function, tiled: Collection[str]) -> tuple[Answer, Rubric, Case]:
    """Unmasked attention that meets the keys a tile at a time.

    Returns what is needed to try its totals in bf16.
    """
    answer, rubric = Answer(fn), attention_rubric(model_forward, [*ONLINE, *MASKED])
    check_values(answer, rubric)
    check_memory(answer, many_tiles, tiled)
    return answer, rubric, long_sum(8, 16, 8, 4, 8)
