"""What is asked of every answer that is attention's forward pass in plain JAX."""

from flashlib.checks import observing
from flashlib.checks.answer import Answer, Function
from flashlib.checks.forward_model import ONLINE, model_forward
from flashlib.checks.inputs import TRAPS, head_cases, many_tiles
from flashlib.checks.rubric import Mistake, Rubric, check_values


def attention_rubric(
    model: Function, mistakes: list[Mistake], settings: list[tuple[int, ...]]
) -> Rubric:
    """`settings` are for three shapes: the main one, one with fewer keys, and a tiny one."""
    main, other, tiny = settings
    kinds = (*TRAPS, "long sum")
    cases = head_cases(96, 128, 16, *main, kinds=kinds) + head_cases(48, 32, 8, *other, kinds=())
    small = [head_cases(n, keys, 2, *tiny)[0] for n, keys in ((2, 2), (2, 4), (4, 4))]
    return Rubric(model, cases, mistakes, small_cases=small, is_attention=True)


def check_tiling(fn: Function) -> None:
    """Unmasked attention that meets the keys a tile at a time."""
    check_values(Answer(fn), attention_rubric(model_forward, ONLINE, [(32,), (16,), (2,)]))
    observing.check_memory(fn, many_tiles(), tiles_keys=True)
