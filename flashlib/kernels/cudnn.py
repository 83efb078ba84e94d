"""cuDNN's flash attention, through `jax.nn`, for the calls on which it gives our answer."""

import functools
import textwrap
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from flashlib.kernels.batching import Pass, vmap_as_batch
from flashlib.kernels.scoring import Inputs, Scoring
from flashlib.kernels.visibility import Mask

AMPERE, HOPPER = 8, 9  # as compute capabilities


def capability(device: Any) -> float:
    """An NVIDIA GPU's compute capability, and 0 for any other device. AMD's give a name there."""
    found = getattr(device, "compute_capability", "")
    return float(found) if found[:1].isdigit() else 0


def obstacle(inputs: Inputs, scoring: Scoring, return_residual: bool) -> str | None:
    """Why cuDNN cannot take this call, if it cannot."""
    q, v, bias, mask = inputs.q, inputs.v, inputs.bias, inputs.mask
    if any(map(jax.export.is_symbolic_dim, (*q.shape, *v.shape))):
        return "symbolic sizes"
    low, high = mask.band
    gpu = capability(jax.local_devices()[0])
    dim, dim_v, widest = q.shape[3], v.shape[3], 256 if gpu >= HOPPER else 128
    has_odd_heads = dim % 8 != 0 or dim > widest or dim != dim_v
    hides_scores = bias is not None or mask.array is not None
    has_odd_window = low is not None and (high is None or mask.queries > mask.keys)
    traced = mask.query_segments, mask.lowest, mask.highest
    reasons = {
        "a dtype other than bfloat16 or float16": q.dtype not in (jnp.bfloat16, jnp.float16),
        f"heads other than equal multiples of 8 up to {widest}": has_odd_heads,
        "return_residual or sinks: its logsumexp has no gradient": return_residual,
        "logit_softcap, or a scale that is not positive": scoring.cap or scoring.scale <= 0,
        "a bias or a mask, which could hide a whole row": hides_scores,
        "a score_mod, a mask_mod or dropout": inputs.formulas,
        "segment_ids, or a traced query_offset or window": any(x is not None for x in traced),
        "a query_offset, or a window that is not causal": high not in (0, None) or has_odd_window,
        "a single query or key": 1 in (mask.queries, mask.keys),
        "a machine with no NVIDIA GPU of compute capability 8 or more": gpu < AMPERE,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def refusal(inputs: Inputs, scoring: Scoring) -> str | None:
    """What cuDNN says if it will not compile a call that has no `obstacle`.

    It may be missing, or find no plan, as under some versions of CUDA 13. XLA asks for the plan
    only as it compiles the caller's whole program, which is too late to choose the loops.
    """
    return _refusal(jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), inputs), scoring)


@functools.cache
def _refusal(shapes: Inputs, scoring: Scoring) -> str | None:
    def compile_alone() -> None:
        with jax.default_device(jax.local_devices()[0]):
            jax.jit(functools.partial(output, scoring=scoring)).lower(shapes).compile()

    # A thread of its own is outside the caller's trace and mesh.
    with ThreadPoolExecutor(1) as thread:
        error = thread.submit(compile_alone).exception()
    return None if error is None else textwrap.shorten(f"{type(error).__name__}: {error}", 300)


def _lengths(mask: Mask) -> tuple[Int[Array, "#b 1 1 1"], Int[Array, "#b 1 1 1"]]:
    """How many of each sequence's queries see a key, and how many of its keys are seen."""
    low, high = mask.band
    queries, keys = (jnp.asarray(n, jnp.int32) for n in (mask.query_limit, mask.key_limit))
    queries = queries if low is None else jnp.minimum(queries, keys - low)
    keys = keys if high is None else jnp.minimum(keys, queries)
    return jnp.where(keys > 0, queries, 0), jnp.where(queries > 0, keys, 0)


def _zeros_past(lengths: Int[Array, "#b 1 1 1"], x: Float[Array, "b n h d"]) -> Array:
    return jnp.where(jnp.arange(x.shape[1], dtype=jnp.int32).reshape(1, -1, 1, 1) < lengths, x, 0)


def _call(
    inputs: Inputs, scoring: Scoring, *qkv: Float[Array, "b h n d"]
) -> Float[Array, "b h q d"]:
    mask, (q, k, v) = inputs.mask, (x.swapaxes(1, 2) for x in qkv)
    low, high = mask.band
    seen = slice(mask.queries if high == 0 else None)  # the others may hold NaN
    k, v = k[:, seen], v[:, seen]
    attend = functools.partial(
        jax.nn.dot_product_attention,
        scale=scoring.scale,
        is_causal=high == 0,
        local_window_size=None if low is None else (-low, 0),
        implementation="cudnn",
    )
    if mask.is_fixed:
        return attend(q, k, v).swapaxes(1, 2)

    # cuDNN may multiply padding by a weight of 0, which keeps a NaN, and may leave padded rows
    # unwritten. Before 9.25 it does not support a length of 0, so that becomes one token of zeros.
    queries, keys = _lengths(mask)
    counts = [jnp.broadcast_to(jnp.maximum(n.ravel(), 1), len(q)) for n in (queries, keys)]
    q, k, v = _zeros_past(queries, q), _zeros_past(keys, k), _zeros_past(keys, v)
    out = attend(q, k, v, query_seq_lengths=counts[0], key_value_seq_lengths=counts[1])
    return _zeros_past(queries, out).swapaxes(1, 2)


def _output_and_pullback(scoring: Scoring, inputs: Inputs) -> tuple[Array, Pass]:
    """Both passes make this same call, so that XLA makes it once."""
    return jax.vjp(functools.partial(_call, inputs, scoring), inputs.q, inputs.k, inputs.v)


def _forward(scoring: Scoring, inputs: Inputs) -> tuple[Array, ...]:
    out, _ = _output_and_pullback(scoring, inputs)
    return (out,)


def _backward(scoring: Scoring, inputs: Inputs, d_out: Array) -> tuple[Array, ...]:
    _, pullback = _output_and_pullback(scoring, inputs)
    return pullback(d_out)


def output(inputs: Inputs, scoring: Scoring) -> Float[Array, "b h q d"]:
    """cuDNN takes no traced scale, so that goes into q, which is rounded again."""
    if inputs.factor is not None:
        q = (inputs.q.astype(inputs.factor.dtype) * inputs.factor).astype(inputs.q.dtype)
        inputs = inputs._replace(q=q, factor=None)
    return _both_passes(inputs, scoring)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _both_passes(inputs: Inputs, scoring: Scoring) -> Float[Array, "b h q d"]:
    (out,) = vmap_as_batch(functools.partial(_forward, scoring))(inputs)
    return out


def _forward_and_save(inputs: Inputs, scoring: Scoring) -> tuple[Array, Inputs]:
    return _both_passes(inputs, scoring), inputs


def _pull_back(scoring: Scoring, inputs: Inputs, d_out: Array) -> tuple[Inputs]:
    dq, dk, dv = vmap_as_batch(functools.partial(_backward, scoring))(inputs, d_out)
    return (jax.tree.map(lambda _: None, inputs)._replace(q=dq, k=dk, v=dv),)


_both_passes.defvjp(_forward_and_save, _pull_back)
