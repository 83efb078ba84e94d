"""In cuDNN's place on a CPU: JAX's own checks of the call, and then plain attention.

It has the faults that users of NVIDIA's cudnn-frontend report of some versions. Padding reaches
the sums with a weight of zero, a query that is padded or sees no key gets NaN, and a length of zero
spoils the call. Its gradients are JAX's, so they show nothing of cuDNN's own backward pass.
"""

import functools

import jax
import jax.numpy as jnp
from jax._src.cudnn import fused_attention_stablehlo as wrapper
from jax._src.nn import functions

from flashlib.kernels import attention, cudnn
from tests.cases import leniently


def _plain(q, k, v, bias, mask, queries, keys, *, scale, mask_type, sliding_window_length, **_):
    dtype, group = q.dtype, q.shape[2] // k.shape[2]
    q, k, v = (x.astype(jnp.float32) for x in (q, k.repeat(group, 2), v.repeat(group, 2)))
    query, key = jnp.arange(q.shape[1])[:, None], jnp.arange(k.shape[1])
    seen = (key <= query) | ("CAUSAL" not in mask_type.name)
    if sliding_window_length:
        seen &= query - key < sliding_window_length
    is_real = jnp.ones((1, 1, q.shape[1], 1), bool)
    if queries is not None:
        queries, keys = (n.reshape(-1, 1, 1, 1) for n in (queries, keys))
        is_real = query < queries
        seen = (seen & (key < keys) | ~is_real) & (jnp.minimum(queries, keys).min() > 0)
    p = jax.nn.softmax(jnp.where(seen, jnp.einsum("bqhd,bkhd->bhqk", q, k) * scale, -jnp.inf))
    out = jnp.where(is_real, jnp.einsum("bhqk,bkhd->bhqd", p, v), jnp.nan)
    return out.swapaxes(1, 2).astype(dtype)


def _checked(*arrays, **options):
    jax.eval_shape(functools.partial(wrapper.dot_product_attention, **options), *arrays)
    with leniently():
        return _plain(*arrays, **options)


def attach(patch):
    """The CPU then passes for an H100."""
    patch.setattr(cudnn, "capability", lambda device: 9.0)
    patch.setattr(wrapper, "check_cudnn_version", lambda: 91900)
    patch.setattr(wrapper, "check_compute_capability", lambda least: float(least) <= 9)
    patch.setattr(functions, "cudnn_dot_product_attention", _checked)
    patch.setattr(attention, "_cudnn_on_a_gpu", lambda x, how: cudnn.output(x, how.scoring))


def find_no_plan(patch):
    """The call traces and lowers, and XLA then will not compile it. Returns words of its error."""

    def unknown_to_xla(_, inputs):
        return (jax.ffi.ffi_call("no_plan", inputs.q)(inputs.q),)

    patch.setattr(cudnn, "_forward", unknown_to_xla)
    return "no_plan"


def be_missing(patch):
    """JAX then refuses to trace the call."""

    def refuse():
        raise RuntimeError("cuDNN is not detected.")

    patch.setattr(wrapper, "check_cudnn_version", refuse)
    return "not detected"
