"""Calls with formulas that the recipes do not reach. Each takes q, k and v last."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import flashlib
from flashlib.measure import shaped
from tests.test_only_lowered import with_gradients


def every_operation(score, b, h, q, k):
    """`operations.ELEMENTWISE` on each dtype. The passes are older than `logistic`."""
    n, m, flag, other = q - k, q + k + 1, q > k, q != 2 * k
    x, y = score + n, jnp.abs(score) + 1
    both = [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.min, lax.max]
    bits = [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor]
    shifts = [lax.shift_left, lax.shift_right_arithmetic, lax.shift_right_logical]
    tests = [lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge]
    signs = [lax.neg, lax.abs, lax.sign, lax.square, lambda a: a**3, lambda a: lax.clamp(-a, a, a)]
    curves = [lax.exp, lax.exp2, lax.log, lax.log1p, lax.tanh, lax.sqrt, lax.rsqrt]
    curves += [lax.sin, lax.cos, lax.floor, lax.ceil, jnp.round, lax.stop_gradient, jax.nn.softplus]
    curves += [jnp.log2]
    values = [
        *(fn(n, m) for fn in both + bits + shifts + tests),
        *(fn(x, y) for fn in [*both, *tests, lax.pow]),
        *(fn(flag, other) for fn in [*bits, *tests, lax.min, lax.max]),
        *(fn(a) for fn in signs for a in (n, x)),
        *(fn(y) for fn in curves),
        *(jnp.where(flag, a, b) for a, b in ((n, m), (x, y), (other, ~other))),
        *(a.astype(dtype) for a in (n, x, flag) for dtype in (bool, jnp.int32)),
        *(~n, n % 7, n // 7, y**-2),
    ]
    return sum(value.astype(jnp.float32) for value in values)


def operations(*qkv):
    return with_gradients(lambda *x: flashlib.attention(*x, score_mod=every_operation), *qkv)


def learnt(ids, lengths, *floats):
    """A traced mask over several chunks, and terms of each side that need gradients."""

    def attend(gates, heats, *qkv):
        return flashlib.attention(
            *qkv,
            score_mod=lambda s, b, h, q, k: s * heats[h] + gates[b, q, h] - gates[b, k, h],
            mask_mod=lambda b, h, q, k: (ids[b, q] == ids[b, k]) | (ids[b, k] == h),
            is_causal=True,
            query_seq_lengths=lengths,
            logit_softcap=30.0,
            dropout_rate=0.1,
            dropout_key=jax.random.key(0),
        )

    return with_gradients(attend, *floats)


def decoding(offset, *qkv):
    return flashlib.attention(*qkv, mask_mod=lambda b, h, q, k: k <= q, query_offset=offset)


def with_arrays(bias, mask, ids, *qkv):
    options = {"mask_mod": lambda b, h, q, k: True, "segment_ids": ids}
    return with_gradients(lambda *x: flashlib.attention(*x, bias, mask, **options), *qkv)


def _learnt(length, dim):
    floats = shaped(2, length, 4), shaped(4), *(shaped(2, length, n, dim) for n in (4, 2, 2))
    return learnt, [shaped(2, length, dtype="int8"), np.int32([5, 900]), *floats]


ONE, SHORT, SQUARE = shaped(1, 128, 1, 128), shaped(1, 600, 2, 64), shaped(600, 600)
CALLS = {
    "every operation": (operations, [ONE] * 3),
    "learnt terms": _learnt(20000, 128),
    "learnt terms and narrow heads": _learnt(300, 64),
    "decoding": (decoding, [np.int32(900), shaped(1, 1, 1, 128), *[shaped(1, 5000, 1, 128)] * 2]),
    "a bias, a mask and ids": (
        with_arrays,
        [SQUARE, shaped(600, 600, dtype="bool"), shaped(1, 600, dtype="int32"), *[SHORT] * 3],
    ),
}
