"""A call of every kernel that we ship, and a seeded spread of `flashlib.attention`'s."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

import flashlib
from flashlib.decode import split_decode
from flashlib.masks import masked_attention
from flashlib.measure import COURSE_CHIPS, shaped
from flashlib.pallas_backward import flash_attention
from flashlib.pallas_basics import pallas_matmul, strip_attention
from flashlib.tuning import tuned_attention
from tests import test_only_lowered
from tests.cases import EDGE_CASES, Case, drawn
from tests.kernels import test_compiling
from tests.lessons.test_15_on_a_chip import toys
from tests.mosaic import formulas
from tests.test_only_lowered import with_gradients
from tools import answers


class Call(NamedTuple):
    name: str
    fn: Callable[..., Any]
    arrays: list[Any]
    precision: str | None = None
    chips: int = 1
    only_on: str | None = None  # a chip; by default it is lowered for each
    details: str = ""  # what it takes to write the call again


def integers(*shape: int) -> jax.ShapeDtypeStruct:
    return shaped(*shape, dtype="int32")


def then(fn: Callable[..., Any], *settings: Any) -> Callable[..., Any]:
    return lambda *arrays: fn(*arrays, *settings)


HEAD, HEADS, CACHE = shaped(1024, 128), shaped(2, 1024, 128), shaped(8, 1024, 128)
FLOATS, QUERIES = shaped(1024, 1024, dtype="float32"), shaped(8, 4, 128)
# The arrays, then the other arguments, of the kernels that test_only_lowered.py does not call.
LESSONS: dict[Callable[..., Any], tuple] = {
    pallas_matmul: ([shaped(1024, 1024)] * 2, 256),
    strip_attention: ([HEAD] * 3, 128, True),
    masked_attention: ([HEADS, HEADS, HEADS, integers(2, 1024)], 256),
    tuned_attention: ([HEAD] * 3,),
    split_decode: ([QUERIES, CACHE, CACHE, integers(8)], 2, 256),
}
SOLUTIONS: dict[str, tuple] = {
    "pallas_transpose": ([FLOATS], 256),
    "pallas_row_sums": ([HEAD], 128),
    "pallas_softmax": ([FLOATS],),
    "prefill_attention": ([shaped(512, 128), HEAD, HEAD], 256),
    "fast_window": ([HEAD] * 3, 300, 256),
    "pallas_dv": ([HEAD, HEAD, shaped(1024, dtype="float32"), HEAD], 256),
    "sparse_attention": ([HEAD, HEAD, HEAD, integers(4, 2)], 256),
    "fastest_attention": ([HEAD] * 3,),
    "paged_attention": ([QUERIES, CACHE, CACHE, integers(8, 2), integers(8)],),
}


def of_the_course() -> Iterator[Call]:
    only_lowered: list[tuple] = test_only_lowered.CALLS
    for name, _, fn, arrays in only_lowered:
        yield Call(name, fn, arrays)
    for name, (arrays, *settings) in SOLUTIONS.items():
        yield Call(name, then(answers.edited(name), *settings), arrays)
    for fn, (arrays, *settings) in LESSONS.items():
        yield Call(fn.__name__, then(fn, *settings), arrays)
    for name, (fn, x) in toys().items():
        yield Call(f"lesson 15's {name}", fn, [x])
    for is_causal in (False, True):
        attend = then(flash_attention, 256, 256, is_causal)
        yield Call(f"flash_attention, {is_causal=}", partial(with_gradients, attend), [HEAD] * 3)


# Each is whether the logsumexp is returned, and whether all that is returned has a cotangent.
USES = {
    "output": (False, False),
    "output and logsumexp": (True, False),
    "gradients": (False, True),
    "gradients of the logsumexp too": (True, True),
}


def attention(name: str, case: Case, use: str, precision: str | None = None) -> Call:
    """Every option that is an array is traced."""
    return_residual, has_gradients = USES[use]
    options: dict[str, Any] = {"query_offset": 0, "return_residual": return_residual} | case.options
    is_array = {n: isinstance(jax.tree.leaves(x)[0], np.ndarray) for n, x in options.items()}
    traced = {n: x for n, x in options.items() if is_array[n]}
    static = {n: x for n, x in options.items() if not is_array[n]}
    shapes = {
        "query": (case.batch, case.queries, case.heads * case.group, case.dim),
        "key": (case.batch, case.keys, case.heads, case.dim),
        "value": (case.batch, case.keys, case.heads, case.dim_v or case.dim),
        "bias": case.bias_shape,
    }
    floats = {n: shaped(*x, dtype=case.dtype) for n, x in shapes.items() if x is not None}
    if "scale" in traced:
        floats["scale"] = traced.pop("scale")
    arrays, tree = jax.tree.flatten((floats, traced))

    def fn(*arrays: Any) -> Any:
        floats, traced = jax.tree.unflatten(tree, arrays)

        def attend(floats: dict[str, Any]) -> Any:
            return flashlib.attention(**floats, **traced, **static, implementation="pallas")

        return with_gradients(attend, floats) if has_gradients else attend(floats)

    kinds = jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", floats | traced)
    details = ", ".join(f"{n}={x}" for n, x in (kinds | static).items())
    return Call(f"attention, {name}, {use}", fn, arrays, precision, details=details)


def ring(dtype: str, is_causal: bool, **options: Any) -> Call:
    def attend(*qkv: Any) -> Any:
        mesh = jax.sharding.get_abstract_mesh()
        fn = partial(flashlib.ring_attention, mesh=mesh, axis_name="chip", is_causal=is_causal)
        traced = {n: x for n, x in options.items() if isinstance(x, np.ndarray)}
        return jax.jit(partial(fn, **options))(*qkv, **traced)

    def fn(*qkv: Any) -> Any:
        return attend(*qkv), with_gradients(attend, *qkv)

    arrays = [shaped(1, 1024, heads, 128, dtype=dtype) for heads in (2, 1, 1)]
    return Call(
        ", ".join([f"ring_attention, {dtype}, {is_causal=}", *options]), fn, arrays, chips=4
    )


TRACED_SCALE = {"scale": np.array(0.1, np.float32)}
CAUSAL, CAPPED = {"is_causal": True}, {"logit_softcap": 30.0}
DECODING = CAUSAL | {"query_offset": np.array([5, 900])}
bf16 = partial(Case, dim=128, dtype="bfloat16")
# What models call, and what a draw would seldom reach.
CHOSEN = {
    "causal": bf16(2048, 2048, options=CAUSAL),
    "short heads of 64": bf16(256, 256, heads=4, dim=64),
    "heads of 192": bf16(384, 384, group=2, dim=192, dim_v=128, options=CAUSAL),
    "several chunks": bf16(128, 40000, options={"key_value_seq_lengths": np.array([39000])}),
    "a traced scale": bf16(300, 300, dim=80, options=CAUSAL | TRACED_SCALE),
    "a cap and a bias": bf16(256, 256, dim=33, bias_shape=(256, 256), options=CAPPED),
    "decoding": bf16(1, 4096, batch=2, heads=8, group=4, options=DECODING),
    "decoding with a traced scale": bf16(2, 999, batch=2, dim=64, options=DECODING | TRACED_SCALE),
}


def of_the_library() -> Iterator[Call]:
    for name, case in CHOSEN.items():
        yield attention(name, case, "output")
        yield attention(name, case, "gradients")
    for name, case in (EDGE_CASES | {"several chunks": CHOSEN["several chunks"]}).items():
        yield attention(name, case, "gradients of the logsumexp too")
    for dtype in ("bfloat16", "float32"):
        case = Case(256, 256, dim=128, dtype=dtype, options=CAUSAL)
        yield attention(f"{dtype} at the highest precision", case, "gradients", "highest")
    for make in (test_compiling.mapped_over_chunks, test_compiling.under_shard_map):
        fn, *arrays = make()
        yield Call(f"attention, {make.__name__}", fn, arrays)
    for name, (fn, arrays) in formulas.CALLS.items():
        yield Call(f"formula: {name}", fn, arrays)
    yield ring("bfloat16", is_causal=True)
    yield ring("float32", is_causal=False)
    documents = {"segment_ids": np.arange(1024)[None] // 300}
    yield ring("bfloat16", True, **documents, **CAPPED, **TRACED_SCALE)
    yield ring("bfloat16", False, local_window_size=300)
    yield ring("bfloat16", True, local_window_size=127, **documents)  # a halo


def at_random(seed: int) -> Call:
    rng = np.random.default_rng([seed, 1])  # not the stream that `drawn` takes from the seed
    case = drawn(seed, longest=int(rng.choice([300, 600, 1300])))
    case = dataclasses.replace(
        case,
        dtype=str(rng.choice([case.dtype, "bfloat16"])),  # it has the most layouts to get wrong
        options=case.options | (TRACED_SCALE if rng.random() < 0.25 else {}),
    )
    precision = "highest" if rng.random() < 0.25 else None
    call = attention(f"seed {seed}", case, list(USES)[seed % len(USES)], precision)
    return call._replace(
        only_on=list(COURSE_CHIPS)[seed // len(USES) % len(COURSE_CHIPS)]
    )  # each use on each
