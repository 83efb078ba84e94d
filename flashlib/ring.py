"""Lesson 13: what each chip does in ring attention. `ring_api.py` puts it on a mesh."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from flashlib.api import attention, share_of_gradients, share_of_output
from flashlib.online_softmax import Running, finish, merge
from flashlib.ring_options import PLAIN, Options

__all__ = ["ring"]


def pass_on(arrays: tuple[Array, ...], axis_name: str) -> tuple[Array, ...]:
    """Send these to the next chip round the ring, and return those of the chip before."""
    chips = lax.axis_size(axis_name)
    return lax.ppermute(arrays, axis_name, [(c, (c + 1) % chips) for c in range(chips)])


def as_state(out: Float[Array, "*rows d_v"], lse: Float[Array, " *rows"]) -> Running:
    """A finished output is a state too: with L for the maximum, the weights sum to 1."""
    return Running(lse[..., None], jnp.ones_like(lse[..., None]), out.astype(lse.dtype))


def mask_at(step: Int[Array, ""], axis_name: str, is_causal: bool) -> dict:
    """The mask for the shard that has come `step` chips round the ring, for dealt tokens."""
    if not is_causal:
        return {}
    is_from_a_later_chip = step > lax.axis_index(axis_name)
    return {"is_causal": True, "query_offset": jnp.where(is_from_a_later_chip, -1, 0)}


def ring_forward(
    q: Float[Array, "b q h d"],
    k: Float[Array, "b k g d"],
    v: Float[Array, "b k g d_v"],
    axis_name: str,
    is_causal: bool,
    unrounded: bool = False,
    options: Options = PLAIN,
) -> tuple[Float[Array, "b q h d_v"], Float[Array, "b q h"]]:
    """This chip's queries against every chip's keys: the output and the logsumexp."""
    attend = share_of_output if unrounded else functools.partial(attention, return_residual=True)

    def visit(carry: tuple, step: Int[Array, ""]) -> tuple[tuple, None]:
        state, (k, v) = carry
        coming = pass_on((k, v), axis_name)  # needs nothing from the next line, so they overlap
        part = attend(q, k, v, **mask_at(step, axis_name, is_causal), **options.at(step, axis_name))
        return (merge(state, as_state(*part)), coming), None

    # Not `empty`: shard_map wants a carry that differs from chip to chip, as q does.
    wide = jnp.float64 if q.dtype == jnp.float64 else jnp.float32
    zeros = jnp.zeros_like(q, wide, (*q.shape[:3], v.shape[3]))
    nothing = Running(zeros[..., :1] - jnp.inf, zeros[..., :1], zeros)
    (state, _), _ = lax.scan(visit, (nothing, (k, v)), jnp.arange(lax.axis_size(axis_name)))
    out, lse = finish(state)
    return out if unrounded else out.astype(q.dtype), lse[..., 0]


def ring_backward(
    saved: tuple[Array, ...],
    d_out: Float[Array, "b q h d_v"],
    axis_name: str,
    is_causal: bool,
    options: Options = PLAIN,
) -> tuple[Array, ...]:
    """K and V go round again, and the sums for dK and dV follow one step behind them."""
    q, k, v, out, lse = saved

    def visit(carry: tuple, step: Int[Array, ""]) -> tuple[tuple, None]:
        (k, v), (dq, dk, dv, *sums) = carry  # dk and dv belong to the keys of the step before
        coming, (dk, dv) = pass_on((k, v), axis_name), pass_on((dk, dv), axis_name)
        mask = mask_at(step, axis_name, is_causal) | options.at(step, axis_name)
        shares = share_of_gradients(q, k, v, out, lse, d_out, **mask, return_sums=True)
        totals = jax.tree.map(lambda x, y: x + y.astype(x.dtype), (dq, dk, dv, *sums), shares)
        return (coming, totals), None

    zeros = tuple(jnp.zeros_like(x, lse.dtype) for x in (q, k, v, q, *[q[..., :1]] * options.sums))
    (_, totals), _ = lax.scan(visit, ((k, v), zeros), jnp.arange(lax.axis_size(axis_name)))
    dq, dk, dv, *sums = totals
    dq -= options.error_in_dq(*sums)  # what a row of dS sums to, times the query's mean key
    dq, dk, dv = (x.astype(q.dtype) for x in (dq, dk, dv))
    return dq, *pass_on((dk, dv), axis_name)  # the last step home


def deal(x: Float[Array, "b n h d"], axis_name: str) -> Float[Array, "b n h d"]:
    """From a run of consecutive tokens on each chip, to token t on chip t mod C."""
    piles = x.reshape(len(x), -1, lax.axis_size(axis_name), *x.shape[2:]).swapaxes(1, 2)
    return lax.all_to_all(piles, axis_name, 1, 1).reshape(x.shape)


def undeal(x: Float[Array, "b n h d"], axis_name: str) -> Float[Array, "b n h d"]:
    """And back again."""
    piles = x.reshape(len(x), lax.axis_size(axis_name), -1, *x.shape[2:])
    return lax.all_to_all(piles, axis_name, 1, 1).swapaxes(1, 2).reshape(x.shape)


def ring(
    q: Float[Array, "b q h d"],
    k: Float[Array, "b k g d"],
    v: Float[Array, "b k g d_v"],
    axis_name: str,
    is_causal: bool = False,
    options: Options = PLAIN,
) -> Float[Array, "b q h d_v"]:
    """One chip's part of ring attention, to be called inside shard_map."""
    precision = jax.config.jax_default_matmul_precision  # JAX traces the two halves later

    def forward(q: Array, k: Array, v: Array, options: Options) -> Array:
        return ring_forward(q, k, v, axis_name, is_causal, options=options)[0]

    def save(q: Array, k: Array, v: Array, options: Options) -> tuple[Array, tuple]:
        with jax.default_matmul_precision(precision):
            out, lse = ring_forward(q, k, v, axis_name, is_causal, unrounded=True, options=options)
        return out.astype(q.dtype), ((q, k, v, out, lse), options)

    def pull_back(saved: tuple, d_out: Array) -> tuple:
        arrays, options = saved
        with jax.default_matmul_precision(precision):
            return *ring_backward(arrays, d_out, axis_name, is_causal, options), None

    attend = jax.custom_vjp(forward)
    attend.defvjp(save, pull_back)
    if not is_causal:
        return attend(q, k, v, options)
    return undeal(attend(*(deal(x, axis_name) for x in (q, k, v)), options), axis_name)
