"""The attentions that a GPU can run, behind one interface: JAX's, PyTorch's and ours."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

import flashlib
from flashlib.kernels import xla
from flashlib.measure.comparison.versions import with_gradients

Heads = Float[Array, "b n h d"]
Options = Mapping[str, Any]  # keywords of flashlib.attention


class Runner(NamedTuple):
    start: Callable[[], Any]  # queues a call, and gives its output, or that and its gradients
    wait: Callable[[Any], Any]
    temporaries: int | None = None  # in bytes, from the compiler


# Given q, k, v and, for gradients, dO, an entrant traces. What it returns then compiles.
Entrant = Callable[[Sequence[Heads], Options], Callable[[], Runner]]


def visible(options: Options, length: int) -> Bool[Array, "#b 1 #n n"]:
    query, key = jnp.arange(length)[:, None], jnp.arange(length)
    seen = key < np.reshape(options.get("key_value_seq_lengths", length), (-1, 1, 1, 1))
    if options.get("is_causal"):
        seen &= key <= query
    if window := options.get("local_window_size"):
        seen &= (query - window[0] <= key) & (key <= query + window[1])
    if (ids := options.get("segment_ids")) is not None:
        seen &= ids[:, None, :, None] == ids[:, None, None, :]
    return seen


def in_jax(fn: Callable[..., Heads], dtype: str | None = None, **fixed: Any) -> Entrant:
    def trace(arrays: Sequence[Heads], options: Options) -> Callable[[], Runner]:
        arrays = [x.astype(dtype or x.dtype) for x in arrays]
        # As constants, lengths would let XLA work out a whole mask while it compiles.
        traced = {name: jnp.asarray(x) for name, x in options.items() if isinstance(x, np.ndarray)}

        def program(traced: Options, *arrays: Heads) -> Any:
            forward = functools.partial(fn, **{**options, **traced, **fixed})
            return forward(*arrays) if len(arrays) == 3 else with_gradients(forward, *arrays)

        lowered = jax.jit(program).lower(traced, *arrays)

        def compile_() -> Runner:
            compiled = lowered.compile()
            memory = compiled.memory_analysis()
            start = functools.partial(compiled, traced, *arrays)
            return Runner(start, jax.block_until_ready, memory and memory.temp_size_in_bytes)

        return compile_

    return trace


def jax_nn(q: Heads, k: Heads, v: Heads, **options: Any) -> Heads:
    if "segment_ids" in options:
        options["mask"] = visible({"segment_ids": options.pop("segment_ids")}, q.shape[1])
    if "local_window_size" in options:  # cuDNN has windows only under a causal mask
        options["is_causal"] = options["local_window_size"][1] == 0
    return jax.nn.dot_product_attention(q, k, v, **options)


def centred_cudnn(q: Heads, k: Heads, v: Heads, **options: Any) -> Heads:
    """A cure to try for cuDNN's gradients. It removes only what *all* the keys have in common."""
    k_mean, v_mean = (jax.lax.stop_gradient(x.mean(1, keepdims=True)) for x in (k, v))
    return flashlib.attention(q, k - k_mean, v - v_mean, implementation="cudnn", **options) + v_mean


def mosaic_gpu(q: Heads, k: Heads, v: Heads, is_causal: bool = False, **others: Any) -> Heads:
    """Its buffers are float16 whatever it is given.

    Two things may slow it: it takes no scale, so q costs a pass, and these blocks are not tuned.
    """
    from jax.experimental.pallas.ops.gpu import attention_mgpu

    if others:
        raise NotImplementedError(f"it takes no {', '.join(others)}")
    names = "block_q_dkv", "block_kv_dkv", "block_q_dq", "block_kv_dq"
    backward: dict[str, Any] = dict.fromkeys(names, 64)
    config = attention_mgpu.TuningConfig(
        64, 128, 2, causal=is_causal, compute_wgs_bwd=2, **backward
    )
    return attention_mgpu.attention(q * q.shape[3] ** -0.5, k, v, config)


def pytorch(arrays: Sequence[Heads], options: Options) -> Callable[[], Runner]:
    """It chooses its own kernel. Any mask but a causal one is given to it as an array."""
    import torch

    q, k, v, *d_out = (torch.from_dlpack(x).transpose(1, 2) for x in arrays)
    masking = dict(options)
    if options.keys() - {"is_causal"}:
        masking = {"attn_mask": torch.from_dlpack(jax.jit(lambda: visible(options, q.shape[2]))())}
    qkv = [x.requires_grad_(bool(d_out)) for x in (q, k, v)]

    def start() -> list[Any]:
        out = torch.nn.functional.scaled_dot_product_attention(*qkv, **masking)
        gradients = torch.autograd.grad(out, qkv, d_out) if d_out else ()
        return [x.detach().transpose(1, 2).contiguous() for x in (out, *gradients)]

    return lambda: Runner(start, lambda _: q.is_cuda and torch.cuda.synchronize())


def loops_of(block: int) -> Entrant:
    def trace(arrays: Sequence[Heads], options: Options) -> Callable[[], Runner]:
        jax.clear_caches()  # they would keep the trace with another block
        try:
            with mock.patch.object(xla, "BLOCK", block):
                return ENTRANTS["flashlib, xla"](arrays, options)
        finally:
            jax.clear_caches()

    return trace


ENTRANTS: dict[str, Entrant] = {
    "flashlib": in_jax(flashlib.attention),
    "flashlib, xla": in_jax(flashlib.attention, implementation="xla"),
    "flashlib, cudnn": in_jax(flashlib.attention, implementation="cudnn"),
    "centred cudnn": in_jax(centred_cudnn),
    "jax.nn, cudnn": in_jax(jax_nn, implementation="cudnn"),
    "jax.nn": in_jax(jax_nn),
    "Mosaic GPU, fp16": in_jax(mosaic_gpu, "float16"),
    "PyTorch": pytorch,
}


def attempts(
    entrants: Mapping[str, Entrant],
    arrays: Sequence[Heads],
    options: Options,
    use: Callable[[Runner], Any],
) -> Iterator[tuple[str, Any, str]]:
    """Each name, then what `use` makes of its runner, or else None and why it could not run.

    Compiling takes most of the time, so they compile side by side, and then run one at a time.
    """
    runners: dict[str, Future[Runner]] = {}
    with ThreadPoolExecutor() as pool:
        for name, entrant in entrants.items():
            try:
                runners[name] = pool.submit(entrant(arrays, options))
            except Exception as error:
                runners[name] = Future()
                runners[name].set_exception(error)
    for name in entrants:
        try:
            outcome = use(runners.pop(name).result()), ""
        except Exception as error:  # one entrant's trouble must not cost the others' results
            outcome = None, " ".join(f"{type(error).__name__}: {error}".split())[:300]
        yield name, *outcome
