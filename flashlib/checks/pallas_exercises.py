"""The checks for the exercises that are Pallas kernels, and for choosing a kernel's blocks."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from flashlib.checks.backward_model import WEIGHTS, backward, with_forward_results
from flashlib.checks.cases import EXACT, ROUGH, Answer, Case, Values
from flashlib.checks.forward_exercises import windowed
from flashlib.checks.forward_model import CAUSAL, ONLINE, WINDOW, attend, skipping
from flashlib.checks.inputs import LOGIT, head_cases, normal
from flashlib.checks.pallas_rules import (
    INTERPRETED,
    Target,
    check_kernel,
    check_on_chip,
    in_bf16,
)
from flashlib.checks.rubric import Mistake, Problem
from flashlib.checks.verdict import diagnosis
from flashlib.measure import CHIPS, format_bytes, shaped
from flashlib.pallas_forward import pallas_attention

Function = Callable[..., Any]


def _case(kind: str, x: Values, *settings: int, tolerance: float = EXACT) -> Case:
    return Case(kind, (x,), settings, tolerance, INTERPRETED)


def pallas_transpose(fn: Function) -> str:
    def model(x: Values, block: int, turned: bool = True) -> Values:
        blocks = x.reshape(len(x) // block, block, -1, block)
        return x.T if turned else blocks.transpose(2, 1, 0, 3).reshape(x.T.shape)

    cases = [_case("ordinary", normal((256, 384))[0], 128)]
    problem = Problem(model, cases, [("block_not_transposed", {"turned": False})])
    target = Target((shaped(4096, 8192, dtype="float32"),), (256,))
    return check_kernel(fn, problem, target, inside=frozenset({"transpose"}))


def pallas_row_sums(fn: Function) -> str:
    def model(
        x: Values, block: int, columns: slice = slice(None), reset: str = "each row"
    ) -> Values:
        sums = x.reshape(len(x), -1, block)[:, columns].sum(axis=(1, 2)).reshape(-1, block)
        if reset == "all along the first row":
            sums[0] = x[:block, -block:].sum(axis=1)
        return (sums if reset == "each row" else sums.cumsum(axis=0)).reshape(-1, 1)

    long = np.full((128, 32 * 128), 1 / 256, "float32")
    long[:, :128] = 2  # a first total of 256, to which bf16 cannot add the later halves
    cases = [
        _case("ordinary", normal((256, 384))[0], 128),
        in_bf16(_case("", long, 128), "long sum"),
    ]
    mistakes: list[Mistake] = [
        *(("not_reset", {"reset": when}) for when in ("once", "all along the first row")),
        ("last_tile_only", {"columns": slice(-1, None)}),
        ("end_tile_dropped", {"columns": slice(-1)}),
    ]
    return check_kernel(
        fn,
        Problem(model, cases, mistakes, if_nan="not_reset"),
        Target((shaped(1024, 65536),), (256,)),
    )


def pallas_softmax(fn: Function) -> str:
    def model(x: Values, axis: int | None = 1, width: int = 0, divide: bool = True) -> Values:
        pieces = x.reshape(-1, width) if width else x
        weights = np.exp(pieces - pieces.max(axis, keepdims=True))
        return (weights / weights.sum(axis, keepdims=True) if divide else weights).reshape(x.shape)

    (x,) = normal((256, 4096))
    signs = np.float32(-1) ** np.arange(256, dtype="float32")[:, None]
    traps = {
        "high": x + LOGIT,
        "low": x - LOGIT,
        "high and low": x + LOGIT * signs,
        "wide": x * LOGIT,
    }
    cases = [_case("ordinary", x), *(_case(kind, y, tolerance=ROUGH) for kind, y in traps.items())]
    mistakes: list[Mistake] = [
        *(("softmax_per_tile", {"width": 2**n}) for n in range(7, 12)),
        ("softmax_axis", {"axis": 0}),
        ("no_division", {"divide": False}),
    ]
    return check_kernel(
        fn, Problem(model, cases, mistakes), Target((shaped(256, 32768, dtype="float32"),))
    )


def prefill_attention(fn: Function) -> str:
    cases = head_cases(256, 512, 128, 128, interpret=True) + head_cases(
        128, 128, 256, 128, kinds=(), interpret=True
    )
    cases.append(
        in_bf16(head_cases(128, 4096, 128, 128, kinds=("long sum",), interpret=True)[1], "long sum")
    )
    mistakes: list[Mistake] = [*ONLINE, *skipping(CAUSAL), ("no_offset", {"at_the_end": False})]
    model = functools.partial(attend, causal=True, at_the_end=True)
    problem = Problem(
        model, cases, mistakes, if_nan="not_reset", is_attention=True, tries_all_pairs=False
    )
    return check_kernel(fn, problem, Target((shaped(1024, 128), *[shaped(65536, 128)] * 2), (512,)))


def fast_window(fn: Function) -> str:
    cases = head_cases(384, 512, 128, 130, 128, interpret=True) + head_cases(
        256, 256, 128, 1, 128, kinds=(), interpret=True
    )
    problem = Problem(
        windowed,
        cases,
        ONLINE + skipping(WINDOW + CAUSAL),
        if_nan="not_reset",
        is_attention=True,
        tries_all_pairs=False,
    )
    advice = "Skip the arithmetic of every tile outside the window, and its DMAs too."
    return check_kernel(
        fn, problem, Target((shaped(32768, 128),) * 3, (1024, 1024), 4e-4, advice), may_skip=True
    )


def pallas_dv(fn: Function) -> str:
    def model(
        q: Values, k: Values, lse: Values, d_out: Values, block: int, **keywords: Any
    ) -> Values:
        return backward(q, k, k, q, lse, d_out, block, **keywords)[2]

    def without_v(case: Case) -> Case:
        q, k, _, _, lse, d_out = with_forward_results(case).arrays
        return dataclasses.replace(case, arrays=(q, k, lse, d_out))

    shapes = head_cases(256, 384, 128, 128, kinds=("high and low",), interpret=True)
    cases = [
        without_v(case)
        for case in shapes + head_cases(256, 128, 256, 128, kinds=(), interpret=True)
    ]
    problem = Problem(model, cases, WEIGHTS, ("dv",), if_nan="not_reset", if_unstable="overflows")
    q, k = shaped(32768, 128), shaped(16384, 128)
    return check_kernel(fn, problem, Target((q, k, shaped(32768, dtype="float32"), q), (512,)))


def choose_blocks(fn: Function) -> str:
    answer, chosen = Answer(fn), {}
    for length, dim in [(128, 64), (896, 128), (3840, 128), (8192, 1024), (8192, 512)]:
        blocks = chosen[length, dim] = tuple(answer(Case("ordinary", (), (length, dim))))
        if len(blocks) != 2:
            raise diagnosis("wrong_count", wanted="block_q and block_k", got=blocks)
        if not all(
            isinstance(n, int | np.integer) and n > 0 and n % 128 == length % n == 0 for n in blocks
        ):
            raise diagnosis("block_does_not_divide", length=length, blocks=blocks)
    for length, dim in [(8192, 1024), (8192, 512), (3840, 128)]:
        # The compiler would take minutes to refuse very large blocks.
        block_q, block_k = chosen[length, dim]
        needed = 8 * dim * (block_q + block_k) + 4 * (256 + dim + block_k) * block_q
        if needed > 1.25 * CHIPS["v5e"].kernel_vmem_bytes:
            wants = f"for a head size of {dim:,}, it wants about {format_bytes(needed)} (estimated)"
            raise diagnosis("out_of_vmem", summary=wants)
        half_of_peak = 2 * 4 * length**2 * dim / CHIPS["v5e"].peak_flops
        advice = (
            f"That is for a length of {length:,} and a head size of {dim:,}. Take larger blocks."
        )
        note = check_on_chip(
            pallas_attention,
            Target((shaped(length, dim),) * 3, chosen[length, dim], half_of_peak, advice),
        )
    return note
