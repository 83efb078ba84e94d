"""The kernels that docs/status.md lists, each at a size that a lesson or a model would use."""

import ast
import math
from functools import partial

import jax
import nbformat
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import flashlib
from flashlib import measure, variants
from flashlib.alibi import alibi_attention
from flashlib.copies import fetching_decode
from flashlib.measure import shaped
from flashlib.paged import paged_decode
from flashlib.panel_product import panel_matmul
from tests.cells import LESSONS
from tests.lowering import kernels_on
from tests.measure.compiling import by_compiler, needs_compiler
from tools import answers


def with_gradients(fn, *arrays):
    out, pullback = jax.vjp(fn, *arrays)
    return out, pullback(out)


def alibi(q, k, v, slopes, ranges):
    return with_gradients(lambda *x: alibi_attention(*x, ranges, 1024), q, k, v, slopes)


def anchored(*arrays):
    return answers.edited("anchored_attention")(*arrays, 4, 50.0, 1024)


def traced_scale(scale, *qkv):
    return flashlib.attention(*qkv, scale=scale)


def workshop_kernel(block_size):
    cells = nbformat.read(LESSONS.parent / "workshops/half-day.ipynb", 4).cells
    names = {"math": math, "jax": jax, "jnp": jax.numpy, "lax": jax.lax, "pl": pl, "pltpu": pltpu}
    for cell in cells:
        if cell.cell_type == "code":
            functions = [n for n in ast.parse(cell.source).body if isinstance(n, ast.FunctionDef)]
            exec(compile(ast.Module(functions, []), "half-day", "exec"), names)
    return partial(names["prefill_attention"], block_size=block_size)


def variant(**options):
    return partial(with_gradients, partial(flashlib.attention, **options))


TOKENS = np.arange(8192)
VARIANTS = {
    "causal": variant(mask_mod=variants.causal),
    "sliding_window": variant(mask_mod=variants.sliding_window(1024)),
    "dilated_window": variant(mask_mod=variants.dilated_window(512, 3)),
    "prefix_lm": variant(mask_mod=variants.prefix_lm([1000, 3000])),
    "documents": variant(mask_mod=variants.documents(TOKENS // 1000)),
    "global_window": variant(mask_mod=variants.global_window(512, TOKENS < 64)),
    "neighbourhood": variant(mask_mod=variants.neighbourhood(64, 128, 13)),
    "block_diffusion": variant(mask_mod=variants.block_diffusion(4096, 32)),
    "alibi": variant(score_mod=variants.alibi(8), is_causal=True),
    "soft_cap": variant(score_mod=variants.soft_cap(50)),
    "dropout": variant(dropout_rate=0.1, dropout_key=jax.random.key(0), sinks=np.zeros(8)),
}
HEADS, POOL, CACHE = shaped(4, 16384, 128), shaped(256, 2048, 128), shaped(2, 8192, 8, 128)
CAUSAL = np.stack([np.zeros(16384), np.arange(16384) + 1]).astype("int32")
TABLE, FILLS = np.arange(256, dtype="int32").reshape(64, 4), np.full(64, 8000, "int32")
SMALL_PAGES = [shaped(64, 4, 128), *[shaped(256, 128, 128)] * 2, TABLE, FILLS // 16]
SCALE = shaped(dtype="float32")
CALLS = [  # the name on the page, how many kernels, the function and its arguments
    ("panel_matmul", 1, partial(panel_matmul, block_size=1024), [shaped(4096, 4096)] * 2),
    ("alibi_attention", 3, alibi, [HEADS, HEADS, HEADS, shaped(4, dtype="float32"), CAUSAL]),
    ("paged_decode", 1, paged_decode, [shaped(64, 4, 128), POOL, POOL, TABLE, FILLS]),
    ("fetching_decode", 1, partial(fetching_decode, pages_per_block=16), SMALL_PAGES),
    ("short_decode", 1, answers.edited("short_decode"), SMALL_PAGES),
    (
        "sum_of_pages",
        1,
        answers.edited("sum_of_pages"),
        [shaped(256, 512, 128, dtype="f4"), TABLE[0]],
    ),
    ("anchored_attention", 1, anchored, [*[HEADS] * 3, np.int32([512, 512, 1000, 8000])]),
    ("prefill_attention", 1, workshop_kernel(1024), [shaped(8192, 128)] * 3),
    ("attention", 2, partial(with_gradients, flashlib.attention), [CACHE] * 3),
    ("attention", 2, partial(with_gradients, traced_scale), [SCALE, CACHE, CACHE, CACHE]),
    ("attention", 1, traced_scale, [SCALE, shaped(2, 1, 8, 128), CACHE, CACHE]),
    ("attention", 1, partial(flashlib.attention, is_causal=True, query_offset=-1), [CACHE] * 3),
    *((name, 2, fn, [CACHE] * 3) for name, fn in VARIANTS.items()),
]
each = pytest.mark.parametrize(
    ("kernels", "fn", "arrays"), [pytest.param(*call, id=name) for name, *call in CALLS]
)


@each
def test_it_lowers_and_fits_by_its_trace(kernels, fn, arrays):
    assert kernels_on("v6e", fn, *arrays) == kernels
    assert not measure.estimate(fn, *arrays, chip="v5e", using="trace").failure


@needs_compiler
@each
@pytest.mark.parametrize("chip", ["v5e", "v6e"])
def test_it_compiles(kernels, fn, arrays, chip):
    assert not by_compiler(fn, *arrays, chip=chip).failure
