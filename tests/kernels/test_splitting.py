"""A formula gives what its function does, however that is spelt, and knows if a kernel can."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from flashlib.kernels import mods

PAIRS = mods.Pairs((1, 3, 20, 30), -7, jnp.float32)
SMALL_IDS = jnp.arange(40, dtype=jnp.uint8) % 3


@jax.jit
def remainder(a, b):
    return a + b


@jax.custom_jvp
def straight_through(x):
    return jnp.round(x)


straight_through.defjvp(lambda x, dx: (jnp.round(*x), 3 * dx[0]))
distance = jax.custom_jvp(lambda q, k: abs(q - k) * 0.5)
distance.defjvp(lambda x, _: (distance(*x), jnp.zeros(jnp.broadcast_shapes(*map(jnp.shape, x)))))

IN_A_KERNEL = {
    "remainders": lambda s, b, h, q, k: s + (q - k) % 3 + (k - q) % -5 + (q + k) % 7 + (q - k) % 8,
    "each head's divisor": lambda s, b, h, q, k: s + (q - k) % (3 * h - 3) + (q - k) // (h + 1),
    "quotients": lambda s, b, h, q, k: s + (q - k) // 4 + (q - k) // 3 + (q - k) // -2,
    "sums that wrap round": lambda s, b, h, q, k: s + (q * 2**28 - k * 2**28) % 3,
    "a namesake of JAX's": lambda s, b, h, q, k: s + remainder(q - k, 4),
    "its own derivative": lambda s, b, h, q, k: straight_through(s) + jax.nn.softplus(s * (q > k)),
    "custom calls on ints": lambda s, b, h, q, k: s + jax.nn.relu(q - k) + distance(q, k),
    "narrow ids": lambda s, b, h, q, k: s * (SMALL_IDS[q] < SMALL_IDS[k]),
}
IN_THE_LOOPS = {
    "several divisors": lambda s, b, h, q, k: s + ((q - k) % jnp.array([3, 5])).sum(),
    "float8": lambda s, b, h, q, k: s.astype(jnp.float8_e4m3fn).astype(jnp.float32),
    "a branch": lambda s, b, h, q, k: jax.lax.cond(q > k, lambda: s, lambda: 2 * s),
}


@pytest.mark.parametrize("name", IN_A_KERNEL | IN_THE_LOOPS)
def test_its_value_and_its_slope(name):
    fn, scores = (
        (IN_A_KERNEL | IN_THE_LOOPS)[name],
        jax.random.normal(jax.random.key(0), PAIRS.shape),
    )
    b, h, q, k = jnp.indices(PAIRS.shape)
    each = jnp.vectorize(jax.value_and_grad(fn))
    expected = jax.jit(each)(scores, b, h, q + PAIRS.offset, k)

    formula = mods.score_formula(fn, PAIRS)
    assert (formula.program.obstacle is None) == (name in IN_A_KERNEL)
    tile, ones = formula.on_tile(lambda x: x, lambda x: x), jnp.ones_like(scores)
    value, slope = jax.jit(lambda: (tile(k, scores), tile.slope(k, scores, ones)))()
    np.testing.assert_allclose((value, ones if slope is None else slope), expected, atol=1e-5)


def test_a_print_is_refused():
    with pytest.raises(TypeError, match=r"prints.*call it yourself"):
        mods.score_formula(lambda s, *_: jax.debug.print("{}", s) or s, PAIRS)


def test_a_rule_for_the_way_back_must_be_linear():
    def score_mod(rule):
        same = jax.custom_vjp(lambda x: x)
        same.defvjp(lambda x: (x, x), lambda x, g: (rule(x, g),))
        return mods.score_formula(lambda s, *_: same(s), PAIRS)

    linear, one = score_mod(lambda x, g: jnp.where(x > 0, g * x, 0) / 2), jnp.ones(())
    assert linear.slope(jnp.int32(0), one, one) == 0.5
    with pytest.raises(TypeError, match=r"not linear.*outside attention"):
        score_mod(lambda x, g: jnp.clip(g, -0.5, 0.5))
