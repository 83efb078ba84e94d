"""The versions of attention that the course compares, each as a program on a Workload's arrays."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.pallas.ops.tpu import flash_attention as jax_flash
from jaxtyping import Array, Float

from flashlib.api import attention
from flashlib.chunked import chunked_attention
from flashlib.measure.comparison import workload
from flashlib.measure.comparison.workload import Workload
from flashlib.measure.reading import Work
from flashlib.naive import naive_attention
from flashlib.online_softmax import online_attention
from flashlib.pallas_backward import flash_attention
from flashlib.pallas_basics import strip_attention
from flashlib.pallas_forward import pallas_attention
from flashlib.recompute import recompute_attention
from flashlib.tiled import tiled_attention

Heads = Float[Array, "batch heads seq dim"]
Function = Callable[..., Any]


def every_head(fn: Function, *qkv: Heads, **options: Any) -> Heads:
    return jax.vmap(jax.vmap(functools.partial(fn, **options)))(*qkv)


def sequence_first(fn: Function, *qkv: Heads, **options: Any) -> Heads:
    return fn(*(x.swapaxes(1, 2) for x in qkv), **options).swapaxes(1, 2)


def as_it_is(fn: Function, *qkv: Heads, **options: Any) -> Heads:
    return fn(*qkv, **options)


def with_gradients(fn: Function, q: Heads, k: Heads, v: Heads, d_out: Heads) -> Any:
    out, pullback = jax.vjp(fn, q, k, v)
    return out, pullback(d_out)


def jax_nn(q: Array, k: Array, v: Array, is_causal: bool) -> Array:
    return jax.nn.dot_product_attention(q, k, v, is_causal=is_causal)


def jax_kernel(q: Heads, k: Heads, v: Heads, is_causal: bool, block: int | None = None) -> Heads:
    sizes = None
    if block:
        inner = min(block, 512)
        sizes = jax_flash.BlockSizes(
            block, block, inner, 1, block, block, inner, inner, block, inner, block
        )
    scale = q.shape[-1] ** -0.5
    return jax_flash.flash_attention(q, k, v, causal=is_causal, sm_scale=scale, block_sizes=sizes)


@dataclasses.dataclass(frozen=True)
class Version:
    fn: Function
    adapter: Function = every_head
    block_arguments: tuple[str, ...] = ()  # each is given the workload's block size
    fixed: tuple[tuple[str, Any], ...] = ()
    work: Callable[[Workload], Work] | None = None  # plain JAX has a formula; a kernel is replayed
    differentiable: Function | None = None  # stands in for `fn` where gradients are wanted
    vmem_mib: int | None = None

    def program(self, w: Workload, fn: Function | None = None) -> Function:
        """A function of `w.arguments`. `fn` replaces the package's function with the learner's."""
        fn = fn or (self.differentiable if w.gradients else None) or self.fn
        options = dict.fromkeys(self.block_arguments, w.block) | dict(self.fixed)
        forward = functools.partial(self.adapter, fn, is_causal=w.is_causal, **options)
        return functools.partial(with_gradients, forward) if w.gradients else forward


VERSIONS = {
    "naive": Version(naive_attention, work=workload.naive_work),
    "chunked": Version(
        chunked_attention, block_arguments=("chunk_size",), work=workload.chunked_work
    ),
    "online": Version(online_attention, block_arguments=("block_size",), work=workload.online_work),
    "tiled": Version(
        tiled_attention,
        block_arguments=("block_size",),
        work=workload.tiled_work,
        differentiable=recompute_attention,
    ),
    "strip": Version(strip_attention, fixed=(("block_q", 128), ("interpret", False))),
    "pallas": Version(
        pallas_attention,
        block_arguments=("block_q", "block_k"),
        fixed=(("interpret", False),),
        differentiable=flash_attention,
    ),
    "jax.nn": Version(jax_nn, sequence_first, work=workload.naive_work),
    "jax flash": Version(jax_kernel, as_it_is),
    "jax flash tuned": Version(jax_kernel, as_it_is, block_arguments=("block",), vmem_mib=96),
    "flashlib": Version(attention, sequence_first, fixed=(("implementation", "pallas"),)),
}


def find_version(name: str) -> Version:
    if name not in VERSIONS:
        raise ValueError(f"there is no version {name!r}; pass one of {', '.join(VERSIONS)}")
    return VERSIONS[name]
