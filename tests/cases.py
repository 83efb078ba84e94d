"""A call of `flashlib.attention` with any options, held to float64 NumPy.

Arrays are in the public layout. Nothing that is expected comes from flashlib.
"""

import contextlib
import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np

import flashlib
from tests import reference

TRACED = ("mask", "query_seq_lengths", "key_value_seq_lengths", "segment_ids")


@contextlib.contextmanager
def leniently():
    """For the code that we compare with, which need not pass under `strict_jax`."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def cast(arrays, dtype):
    """By NumPy, since JAX would compile a program for each shape."""
    return jax.tree.map(lambda x: jax.device_put(np.asarray(x).astype(jnp.dtype(dtype))), arrays)


def with_gradients(fn, *arrays):
    """The output, and each array's gradient for a cotangent that is the same every time."""
    out, pullback = jax.vjp(fn, *arrays)
    return out, *pullback(np.cos(np.arange(out.size)).reshape(out.shape).astype(out.dtype))


def jit_with_gradients(fn, *arrays):
    return jax.jit(functools.partial(with_gradients, fn))(*arrays)


@dataclasses.dataclass
class Case:
    queries: int
    keys: int
    batch: int = 1
    heads: int = 1
    group: int = 1
    dim: int = 32
    dim_v: int | None = None
    dtype: str = "float32"
    bias_shape: tuple | None = None
    logit: float | None = None
    options: dict = dataclasses.field(default_factory=dict)

    def arrays(self):
        """q, k, v and the bias, then the cotangents of the output and of the logsumexp."""
        made = reference.make_inputs(
            self.queries,
            self.keys,
            self.dim,
            dim_v=self.dim_v,
            dtype=self.dtype,
            logit=self.logit,
            lead=(self.batch, self.heads * self.group),
        )
        q, k, v, d_out = reference.as_float64(*made)
        if self.logit:  # sixteenths make every score exact, whatever the order of its sum
            q, k = ((16 * x).round() / 16 for x in (q, k))
        q, k, v, d_out = (x.swapaxes(1, 2) for x in (q, k, v, d_out))
        rng = np.random.default_rng(1)
        bias = None if self.bias_shape is None else rng.standard_normal(self.bias_shape)
        inputs = q, k[:, :, : self.heads], v[:, :, : self.heads], bias
        d_lse = rng.standard_normal(q.shape[:3])
        return cast(inputs, self.dtype), (cast(d_out, self.dtype), cast(d_lse, "float32"))

    def visible(self):
        get, row = self.options.get, np.arange(self.queries)[:, None]
        key = np.arange(self.keys)

        def each(x):
            return np.reshape(x, (-1, 1, 1, 1))

        position = row + each(get("query_offset", 0))
        seen = np.ones((self.batch, 1, self.queries, self.keys), bool) & get("mask", True)
        seen &= (key <= position) | (not get("is_causal"))
        seen &= row < each(get("query_seq_lengths", self.queries))
        seen &= key < each(get("key_value_seq_lengths", self.keys))
        if (window := get("local_window_size")) is not None:
            left, right = np.broadcast_to(window, 2)
            seen &= (position - left <= key) & (key <= position + right)
        if (ids := get("segment_ids")) is not None:
            of_queries, of_keys = ids if isinstance(ids, tuple) else (ids, ids)
            seen &= of_queries[:, None, :, None] == of_keys[:, None, None, :]
        return seen

    def plain(self, xp, q, k, v, bias):
        """The textbook formula in the inputs' dtype: the output, the logsumexp and its workings."""
        k, v = (xp.repeat(x, self.group, axis=2).swapaxes(1, 2) for x in (k, v))
        s = q.swapaxes(1, 2) @ k.mT * self.options.get("scale", self.dim**-0.5)
        cap = self.options.get("logit_softcap")
        s = cap * xp.tanh(s / cap) if cap else s
        seen = self.visible()
        sees_any = seen.any(-1, keepdims=True)
        logits = xp.where(seen | ~sees_any, s if bias is None else s + bias, -xp.inf)
        top = (logits if xp is np else jax.lax.stop_gradient(logits)).max(-1, keepdims=True)
        total = (raw := xp.exp(logits - top)).sum(-1, keepdims=True)
        p = xp.where(sees_any, raw / total, 0)
        lse = xp.where(sees_any, top + xp.log(total), -xp.inf)[..., 0]
        return (p @ v).swapaxes(1, 2), lse.swapaxes(1, 2), (s, p, k, v)

    def expected(self):
        """The output, the logsumexp, and the gradients of q, k, v and any bias."""
        inputs, cotangents = jax.tree.map(lambda x: reference.as_float64(x)[0], self.arrays())
        out, lse, (s, p, k, v) = self.plain(np, *inputs)
        q, d_out, d_lse = (x.swapaxes(1, 2) for x in (inputs[0], *cotangents))
        dp = d_out @ v.mT
        d_logits = p * (dp - (p * dp).sum(-1, keepdims=True) + d_lse[..., None])
        cap = self.options.get("logit_softcap") or np.inf
        ds = d_logits * (1 - (s / cap) ** 2) * self.options.get("scale", self.dim**-0.5)
        dk, dv = (
            x.reshape(self.batch, self.heads, self.group, self.keys, -1).sum(2)
            for x in (ds.mT @ q, p.mT @ d_out)
        )
        results = [out, lse, *(x.swapaxes(1, 2) for x in (ds @ k, dk, dv))]
        if self.bias_shape is not None:
            shape = (1,) * (4 - len(self.bias_shape)) + self.bias_shape
            shared = tuple(axis for axis in range(4) if shape[axis] == 1)
            results.append(d_logits.sum(shared).reshape(self.bias_shape))
        return results

    def program(self, implementation, wrap=lambda fn: fn, gradients=True):
        """A function that gives what `expected` does, and its arguments, all of them traced."""
        traced = {n: x for n, x in self.options.items() if n in TRACED or isinstance(x, np.ndarray)}
        static = {n: x for n, x in self.options.items() if n not in traced}

        def step(inputs, cotangents, traced):
            options = static | traced | {"implementation": implementation, "return_residual": True}
            attend = wrap(lambda *x: flashlib.attention(*x, **options))
            if not gradients:
                return list(attend(*inputs))
            results, pullback = jax.vjp(attend, *inputs)
            return jax.tree.leaves([results, pullback(cotangents)])

        return step, (*self.arrays(), traced)

    def with_nan(self, q, k, v):
        q = with_nan_past(q, self.options.get("query_seq_lengths"))
        return q, *(with_nan_past(x, self.options.get("key_value_seq_lengths")) for x in (k, v))

    def check(self, *implementations, gradients=(False, True)):
        """By default without gradients and with them, since those have different forward passes."""
        steps = {}
        for name, has_gradients in itertools.product(implementations, gradients):
            step, arguments = self.program(name, gradients=has_gradients)
            steps[f"{name} with{'' if has_gradients else 'out'} gradients"] = step
        (*qkv, bias), *others = arguments
        run_all = jax.jit(lambda *x: {name: step(*x) for name, step in steps.items()})
        runs = run_all((*self.with_nan(*qkv), bias), *others)
        self.assert_right(runs)

    def rough(self):
        """What `expected` gives, by plain attention in the inputs' dtype."""

        def plain(*inputs):
            out, lse, _ = self.plain(jnp, *inputs)
            return out, lse.astype(jnp.float32)

        def step(inputs, cotangents):
            results, pullback = jax.vjp(plain, *inputs)
            return jax.tree.leaves([results, pullback(cotangents)])

        with leniently():
            return jax.jit(step)(*self.arrays())

    def assert_right(self, runs):
        """`runs` has the results of `program`s, by name."""
        expected, rough = self.expected(), functools.cache(self.rough)
        for run, results in runs.items():
            assert len(results) in (2, len(expected)), run
            for n, (name, got) in enumerate(zip(NAMES, results, strict=False)):
                if got is None:  # not one that this program gives
                    continue
                title, factor = f"{name} of {run}", 3 if name[0] == "d" else 2
                assert got.dtype == ("float32" if name == "logsumexp" else self.dtype), title
                reference.assert_within(got, expected[n], lambda n=n: rough()[n], factor, title)


NAMES = ("output", "logsumexp", "dq", "dk", "dv", "dbias")


def with_nan_unless(is_kept, x):
    return cast(np.where(is_kept, *reference.as_float64(x), np.nan), x.dtype)


def with_nan_past(x, lengths):
    if lengths is None:
        return x
    is_real = np.arange(x.shape[1]) < np.reshape(lengths, (-1, 1))
    return with_nan_unless(is_real[..., None, None], x)


def drawn(seed, longest):
    """Any shape, dtype and combination of options. The seed alone decides."""
    rng = np.random.default_rng(seed)

    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    def length():
        return one_of(int(rng.integers(1, longest)), int(rng.integers(1, longest)), longest, 1, 256)

    queries, batch, heads, group = length(), one_of(1, 2), one_of(1, 2), one_of(1, 1, 3)
    keys = one_of(queries, length())
    scores = (batch, heads * group, queries, keys)

    def broadcast_shape():
        return tuple(one_of(1, n, n) for n in scores)[one_of(0, 0, 0, 1, 2, 3, 4) :]

    def ids(n):
        rising = np.sort(rng.integers(1, 4, (batch, n)), axis=1) // one_of(1, 3)
        return one_of(rising, rising * (np.arange(n) < 0.8 * n), rng.integers(-1, 2, (batch, n)))

    side = int(rng.integers(longest))
    options = {
        "is_causal": True,
        "scale": one_of(0.3, -0.1, 0.0),
        "mask": np.asarray(rng.random(broadcast_shape()) < 0.8),
        "query_seq_lengths": rng.integers(0, queries + 2, batch),
        "key_value_seq_lengths": rng.integers(0, keys + 2, batch),
        "local_window_size": one_of(side, (side, 0), (127, 200), (0, side)),
        "segment_ids": ids(keys) if queries == keys else (ids(queries), ids(keys)),
        "query_offset": one_of(keys - queries, 128, -256, rng.integers(-50, keys, batch)),
        "logit_softcap": one_of(2.0, 30),
    }
    share = one_of(0.15, 0.3, 0.6)
    return Case(
        queries,
        keys,
        batch,
        heads,
        group,
        dim=one_of(1, 20, 64, 128, 128, 192),
        dim_v=one_of(None, None, 128, 7),
        dtype=one_of("float32", "float32", "bfloat16", "float16"),
        bias_shape=broadcast_shape() if rng.random() < share else None,
        options={"query_offset": 0}
        | {n: x for n, x in options.items() if rng.random() < (0.5 if n == "is_causal" else share)},
    )


# Each kind has broken some other attention kernel.
EDGE_CASES = {
    "192 tokens": Case(192, 192),
    "4,992 keys": Case(8, 4992, dtype="bfloat16"),
    "1,025 tokens with a bias": Case(
        1025, 1025, bias_shape=(1025, 1025), options={"is_causal": True}
    ),
    "one token": Case(1, 1),
    "unequal lengths": Case(512, 2048, dim=64, dtype="bfloat16"),
    "an offset": Case(2, 5, options={"is_causal": True, "query_offset": 3}),
    "a row with no key": Case(5, 9, options={"mask": np.tri(5, 9, -2, dtype=bool)}),
    "padding": Case(9, 200, batch=2, options={"key_value_seq_lengths": np.array([131, 0])}),
    "two head sizes": Case(130, 130, dim=192, dim_v=128, dtype="float16"),
    "a window alone": Case(200, 200, options={"local_window_size": (15, 0)}),
}
