"""Runs one pass, forward or backward, by its kernel or by its loops, as the back end says."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental import pallas as pl
from jaxtyping import Array

from flashlib.kernels.back_ends import Settings
from flashlib.kernels.batching import Pass, in_parts, one_by_one, vmap_as_batch
from flashlib.kernels.blocks import NUMBERS_IN_A_SPAN
from flashlib.kernels.list_plan import table_bytes
from flashlib.kernels.partitioning import unless_partitioned
from flashlib.kernels.plan import WORD, Plan
from flashlib.kernels.scoring import Inputs, Saved
from flashlib.kernels.sharding import is_for_tpus

WHY_NO_KERNEL = "XLA is splitting this program over several chips, and cannot split a kernel"
TO_GET_THE_KERNEL = "call it inside shard_map over all of the mesh's axes, or make them explicit"


def run_pass(
    settings: Settings,
    kernel: Callable[..., Any],
    plan: Plan | None,
    loops: Pass,
    inputs: Inputs,
    *others: Saved,
) -> tuple[Array, ...]:
    back_end = settings.back_end
    if back_end.on_a_tpu == "loops" or plan is None:
        return loops(inputs, *others)

    def pallas(interpret: bool) -> Pass:
        return vmap_as_batch(functools.partial(_call_kernel, kernel, settings, plan, interpret))

    split = _refuse if back_end.split_over_tpus == "error" else functools.partial(_warn_then, loops)
    on_a_tpu = functools.partial(unless_partitioned, pallas(interpret=False), split)
    # The interpreter fails shard_map's check_vma, and the slower one can deadlock there.
    can_interpret = not jax.typeof(inputs.q).manual_axis_type.varying
    # Tracing a kernel takes a second, which is wasted on a mesh of TPUs.
    interprets = back_end.elsewhere == "interpreter" and can_interpret and not is_for_tpus()
    elsewhere = pallas(interpret=True) if interprets else loops
    # The platform being lowered for decides, so a laptop can compile the real kernel.
    return jax.lax.platform_dependent(inputs, *others, tpu=on_a_tpu, default=elsewhere)


def _call_kernel(
    kernel: Callable[..., Any],
    settings: Settings,
    plan: Plan,
    interpret: bool,
    inputs: Inputs,
    *others: Saved,
) -> tuple[Array, ...]:
    """On as many sequences and heads at a time as have room for their tables in SMEM."""
    scoring, _, limits = settings
    call: Pass = functools.partial(kernel, scoring=scoring, limits=limits, interpret=interpret)
    mask, is_symbolic = inputs.mask, jax.export.is_symbolic_dim(inputs.q.shape[0])
    call = functools.partial(call, plan=dataclasses.replace(plan, heads=1) if is_symbolic else plan)
    # A span for each block of queries, and one span's worth for the sequence's own scalars.
    size = (pl.cdiv(mask.queries, plan.query_block) + 1) * NUMBERS_IN_A_SPAN * WORD
    is_shared = mask.is_fixed  # a fixed mask has one table for all
    if mask.grains is not None:
        size, is_shared = table_bytes(inputs, plan), is_shared and mask.grains.shape[0] == 1
        if mask.grains.shape[1] > 1:
            call = functools.partial(in_parts, call, 1, limits.smem // size)
            size *= inputs.k.shape[1]
    if is_symbolic:
        return one_by_one(call, inputs, *others)
    most = len(inputs.q) if is_shared else max(limits.smem // size, 1)
    return in_parts(call, 0, most, inputs, *others)


def _refuse(*_: Any) -> tuple[Array, ...]:
    raise ValueError(
        f"implementation is 'pallas', but {WHY_NO_KERNEL}; pass None, or {TO_GET_THE_KERNEL}"
    )


def _warn_then(loops: Pass, *args: Any) -> tuple[Array, ...]:
    logging.getLogger("flashlib").warning(
        f"flashlib.attention takes its slower loops, since {WHY_NO_KERNEL}. A sharded batch or "
        "heads stay sharded, but a sharded sequence is gathered: use ring_attention for that. For "
        f"the kernel, {TO_GET_THE_KERNEL}. To keep the loops, pass implementation='xla'."
    )
    return loops(*args)
