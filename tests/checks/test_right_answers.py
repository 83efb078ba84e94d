"""The four attentions, written in as many ways as we could think of. All of them must pass."""

import functools
import inspect
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import flashlib
from flashlib import chunked, naive
from flashlib.online_softmax import Running, empty, finish, merge, summarise
from tests.checks.verdicts import failure_of
from tools import answers

RIGHT = []


def answers_to(name):
    def register(fn):
        RIGHT.append(pytest.param(name, fn, id=f"{name}-{fn.__name__}"))
        return fn

    return register


def cut(x, size):
    return x.reshape(-1, size, x.shape[-1])


def score(q, k):
    return q @ k.T / math.sqrt(q.shape[-1])


@answers_to("naive_attention")
def plain(q, k, v):
    return jax.nn.softmax(score(q, k)) @ v


@answers_to("naive_attention")
@jax.jit
def jitted_einsum(q, k, v):
    s = jnp.einsum("qd,kd->kq", q / jnp.sqrt(q.shape[-1]), k)
    return jnp.einsum("kq,kd->qd", jnp.exp(s - jax.nn.logsumexp(s, axis=0)), v)


@answers_to("naive_attention")
def in_numpy(q, k, v):
    s = score(np.asarray(q), np.asarray(k))
    p = np.exp(s - s.max(-1, keepdims=True))
    return p @ np.asarray(v) / p.sum(-1, keepdims=True)


@answers_to("naive_attention")
def a_query_at_a_time(q, k, v):
    return jax.vmap(lambda row: jax.nn.softmax(score(row, k)) @ v)(q)


@answers_to("chunked_attention")
def python_loop(q, k, v, size):
    return jnp.concatenate([plain(q[i : i + size], k, v) for i in range(0, len(q), size)])


@answers_to("chunked_attention")
def numpy_loop(q, k, v, size):
    out = np.empty(q.shape)
    for i in range(0, len(q), size):
        out[i : i + size] = in_numpy(q[i : i + size], k, v)
    return out


@answers_to("chunked_attention")
@functools.partial(jax.jit, static_argnames="chunk_size")
def jitted_fori_loop(q, k, v, chunk_size):
    def step(i, out):
        rows = plain(lax.dynamic_slice_in_dim(q, i * chunk_size, chunk_size), k, v)
        return lax.dynamic_update_slice(out, rows, (i * chunk_size, 0))

    return lax.fori_loop(0, len(q) // chunk_size, step, jnp.zeros_like(q))


@answers_to("chunked_attention")
def the_lessons_naive_on_each_chunk(q, k, v, size):
    one_chunk = jax.checkpoint(lambda _, chunk: (None, naive.naive_attention(chunk, k, v)))
    return lax.scan(one_chunk, None, cut(q, size))[1].reshape(q.shape)


@answers_to("chunked_attention")
def map_in_batches(q, k, v, size):
    return lax.map(
        lambda row: jax.nn.softmax((row * k).sum(-1) / math.sqrt(len(row))) @ v, q, batch_size=size
    )


@answers_to("tiled_attention")
def two_python_loops(q, k, v, size):
    rows = []
    for i in range(0, len(q), size):
        m, total, out = jnp.full(size, -1e30), jnp.zeros(size), 0
        for j in range(0, len(k), size):
            s = score(q[i : i + size], k[j : j + size])
            new = jnp.maximum(m, s.max(1))
            p, keep = jnp.exp(s - new[:, None]), jnp.exp(m - new)
            m, total, out = new, keep * total + p.sum(1), keep[:, None] * out + p @ v[j : j + size]
        rows.append(out / total[:, None])
    return jnp.vstack(rows)


def sweep_with_logsumexp(q_tile, k, v, size):
    def step(state, tiles):
        s = score(q_tile, tiles[0])
        lse = jnp.logaddexp(state[1], jax.nn.logsumexp(s, axis=1, keepdims=True))
        return (jnp.exp(state[1] - lse) * state[0] + jnp.exp(s - lse) @ tiles[1], lse), None

    start = jnp.zeros_like(q_tile), jnp.full((len(q_tile), 1), -jnp.inf)
    return lax.scan(step, start, (cut(k, size), cut(v, size)))[0][0]


@answers_to("tiled_attention")
def vmap_and_logsumexp(q, k, v, size):
    return jax.vmap(lambda tile: sweep_with_logsumexp(tile, k, v, size))(cut(q, size)).reshape(
        q.shape
    )


def for_each_tile_of_queries(sweep):
    @functools.wraps(sweep)
    def tiled(q, k, v, size):
        return lax.map(lambda tile: sweep(tile, k, v, size), cut(q, size)).reshape(q.shape)

    return tiled


@answers_to("tiled_attention")
@for_each_tile_of_queries
def two_passes(q, k, v, size):
    k_tiles, v_tiles = cut(k, size), cut(v, size)
    lse = jax.nn.logsumexp(
        lax.map(lambda t: jax.nn.logsumexp(score(q, t), axis=1), k_tiles), axis=0
    )
    return lax.map(lambda t: jnp.exp(score(q, t[0]) - lse[:, None]) @ t[1], (k_tiles, v_tiles)).sum(
        0
    )


@answers_to("tiled_attention")
def a_tree_of_merges(q, k, v, size):
    def row(q_tile):
        states = jax.vmap(lambda k, v: summarise(score(q_tile, k), v))(cut(k, size), cut(v, size))
        return finish(Running(*(x[-1] for x in lax.associative_scan(merge, states))))[0]

    return lax.map(row, cut(q, size)).reshape(q.shape)


@answers_to("tiled_attention")
@for_each_tile_of_queries
def backwards_in_a_while_loop(q, k, v, size):
    def step(carry):
        j, state = carry
        return j - 1, merge(summarise(score(q, cut(k, size)[j]), cut(v, size)[j]), state)

    start = (len(k) // size - 1, empty(*q.shape))
    return finish(lax.while_loop(lambda carry: carry[0] >= 0, step, start)[1])[0]


def gradients_of_a_tile(q, k, v, out, lse, d_out):
    p = jnp.exp(score(q, k) - lse[:, None])
    ds = p * (d_out @ v.T - jnp.einsum("qd,qd->q", out, d_out)[:, None]) / math.sqrt(q.shape[1])
    return ds @ k, ds.T @ q, p.T @ d_out


@answers_to("attention_backward")
def python_loops_and_at(q, k, v, out, lse, d_out, size):
    dq, dk, dv = map(jnp.zeros_like, (q, k, v))
    for i in (slice(n, n + size) for n in range(0, len(q), size)):
        for j in (slice(n, n + size) for n in range(0, len(k), size)):
            a, b, c = gradients_of_a_tile(q[i], k[j], v[j], out[i], lse[i], d_out[i])
            dq, dk, dv = dq.at[i].add(a), dk.at[j].add(b), dv.at[j].add(c)
    return [dq, dk, dv]


@answers_to("attention_backward")
def vmap_inside_map(q, k, v, out, lse, d_out, size):
    def column(tiles):
        rows = cut(q, size), cut(out, size), lse.reshape(-1, size), cut(d_out, size)
        dq, dk, dv = jax.vmap(lambda q, *rest: gradients_of_a_tile(q, *tiles, *rest))(*rows)
        return dq, dk.sum(0), dv.sum(0)

    dq, dk, dv = lax.map(column, (cut(k, size), cut(v, size)))
    return dq.sum(0).reshape(q.shape), dk.reshape(k.shape), dv.reshape(v.shape)


@answers_to("attention_backward")
def autodiff_of_each_chunk(q, k, v, out, lse, d_out, size):
    def step(totals, chunk):
        dq, dk, dv = jax.vjp(plain, chunk[0], k, v)[1](chunk[1])
        return (totals[0] + dk, totals[1] + dv), dq

    (dk, dv), dq = lax.scan(step, (0 * k, 0 * v), (cut(q, size), cut(d_out, size)))
    return dq.reshape(q.shape), dk, dv


FOLLOW_THE_INPUTS_DTYPE = (
    two_python_loops,
    vmap_and_logsumexp,
    python_loops_and_at,
    autodiff_of_each_chunk,
)
BF16_REMARK = "on bf16 inputs, though, it would keep a total in bf16, and lose small additions"


@pytest.mark.parametrize(("name", "fn"), RIGHT)
def test_passes_with_one_line(name, fn, capsys):
    flashlib.check(name, fn)
    remark = f"; {BF16_REMARK}" if fn in FOLLOW_THE_INPUTS_DTYPE else ""
    assert capsys.readouterr().out == f"{name}: passed{remark}.\n"


@pytest.mark.parametrize(
    "sweep", [sweep_with_logsumexp, two_passes.__wrapped__, backwards_in_a_while_loop.__wrapped__]
)
def test_a_sweep_over_all_the_queries_at_once_is_lesson_03s_answer_and_not_lesson_04s(sweep):
    assert failure_of("tiled_attention", sweep).mistakes == ("queries_not_tiled",)


def test_the_work_of_a_window_in_numpy_is_counted_too():
    def in_numpy_tiles(q, k, v, window, size, skips=True):
        q, k, v = (np.asarray(x, float) for x in (q, k, v))
        rows = []
        for i in range(0, len(q), size):
            m, total, out = np.full((size, 1), -1e30), 0, 0
            for j in range(0, len(k), size):
                distance = np.arange(i, i + size)[:, None] - np.arange(j, j + size)
                seen = (distance >= 0) & (distance < window)
                if seen.any() or not skips:
                    s = np.where(seen, score(q[i : i + size], k[j : j + size]), -np.inf)
                    new = np.maximum(m, s.max(1, keepdims=True))
                    p, keep, m = np.exp(s - new), np.exp(m - new), new
                    total, out = keep * total + p.sum(1)[:, None], keep * out + p @ v[j : j + size]
            rows.append(out / total)
        return np.vstack(rows)

    flashlib.check("windowed_tiles", in_numpy_tiles)
    wasteful = functools.partial(in_numpy_tiles, skips=False)
    assert failure_of("windowed_tiles", wasteful).mistakes == ("hidden_tiles_visited",)


def test_the_lessons_own_cell_passes_when_pasted(capsys):
    cell = "from jaxtyping import Array, Float, Int\n"
    cell += "from flashlib.chunked import check_divides, check_head\n"
    flashlib.check(
        "chunked_attention",
        answers.define("chunked_attention", cell + inspect.getsource(chunked.chunked_attention)),
    )
    assert "passed" in capsys.readouterr().out
