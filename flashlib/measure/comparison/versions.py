"""The versions of attention that the course compares, each as a program on a Workload's arrays."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.pallas.ops.tpu import flash_attention as jax_flash
from jaxtyping import Array

from flashlib.api import attention
from flashlib.chunked import chunked_attention
from flashlib.measure.comparison import palette
from flashlib.measure.comparison.splash import Heads, jax_splash
from flashlib.measure.comparison.workload import Workload
from flashlib.naive import naive_attention
from flashlib.online_softmax import online_attention
from flashlib.pallas_backward import flash_attention
from flashlib.pallas_basics import strip_attention
from flashlib.pallas_forward import pallas_attention
from flashlib.recompute import recompute_attention
from flashlib.tiled import tiled_attention

AnyAttention = Callable[..., Any]


def every_head(fn: AnyAttention, *qkv: Heads, **options: Any) -> Heads:
    return jax.vmap(jax.vmap(functools.partial(fn, **options)))(*qkv)


def sequence_first(fn: AnyAttention, *qkv: Heads, **options: Any) -> Heads:
    return fn(*(x.swapaxes(1, 2) for x in qkv), **options).swapaxes(1, 2)


def as_it_is(fn: AnyAttention, *qkv: Heads, **options: Any) -> Heads:
    return fn(*qkv, **options)


def with_gradients(fn: AnyAttention, q: Heads, k: Heads, v: Heads, d_out: Heads) -> Any:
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
    fn: AnyAttention
    adapter: AnyAttention = every_head
    block_arguments: tuple[str, ...] = ()  # each is given the workload's block size
    fixed: tuple[tuple[str, Any], ...] = ()
    differentiable: AnyAttention | None = None  # stands in for `fn` where gradients are wanted
    vmem_mib: int | None = None
    colour: str = palette.GREY  # in every figure
    lesson: str | None = None  # the one that builds it, and puts it on the scoreboard
    is_stepping_stone: bool = False  # to a later version, so only a forward scoreboard shows it

    def program(self, w: Workload, fn: AnyAttention | None = None) -> AnyAttention:
        """A function of `w.arguments`. `fn` replaces the package's function with the learner's."""
        fn = fn or (self.differentiable if w.gradients else None) or self.fn
        options = dict.fromkeys(self.block_arguments, w.block) | dict(self.fixed)
        forward = functools.partial(self.adapter, fn, is_causal=w.is_causal, **options)
        return functools.partial(with_gradients, forward) if w.gradients else forward


# Every table and figure has them in this order.
VERSIONS = {
    "naive": Version(naive_attention, colour=palette.VERMILION, lesson="01"),
    "chunked": Version(
        chunked_attention,
        block_arguments=("chunk_size",),
        colour=palette.ORANGE,
        lesson="02",
    ),
    "online": Version(
        online_attention,
        block_arguments=("block_size",),
        colour=palette.PINK,
        lesson="03",
        is_stepping_stone=True,
    ),
    "tiled": Version(
        tiled_attention,
        block_arguments=("block_size",),
        differentiable=recompute_attention,
        colour=palette.GREEN,
        lesson="04",
    ),
    "strip": Version(
        strip_attention,
        fixed=(("block_q", 128), ("interpret", False)),
        colour=palette.SKY,
        lesson="05",
        is_stepping_stone=True,
    ),
    "pallas": Version(
        pallas_attention,
        block_arguments=("block_q", "block_k"),
        fixed=(("interpret", False),),
        differentiable=flash_attention,
        colour=palette.BLUE,
        lesson="06",
    ),
    "jax.nn": Version(jax_nn, sequence_first, colour=palette.GREY),
    "jax flash": Version(jax_kernel, as_it_is, colour=palette.OLIVE),
    "jax flash tuned": Version(
        jax_kernel, as_it_is, block_arguments=("block",), vmem_mib=96, colour=palette.WINE
    ),
    "jax splash": Version(
        jax_splash, as_it_is, block_arguments=("block",), vmem_mib=96, colour=palette.INDIGO
    ),
    "flashlib": Version(attention, sequence_first, colour=palette.INK),
}
COMPARED = tuple(name for name, version in VERSIONS.items() if not version.is_stepping_stone)
COLOURS = {name: version.colour for name, version in VERSIONS.items()}


def find_version(name: str) -> Version:
    if name not in VERSIONS:
        raise ValueError(f"there is no version {name!r}; pass one of {', '.join(VERSIONS)}")
    return VERSIONS[name]
