"""A `Case` with a score_mod, a mask_mod, sinks or dropout, held to dense attention in float64.

A formula's first argument, `t`, has the arrays that it closes over. flashlib calls it for one query
and one key. The reference calls it once, with indices that broadcast, and JAX differentiates that.
"""

import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np

import flashlib
from tests import cases, reference
from tests.cases import Case, cast, leniently

MASKS = {
    "causal": lambda t, b, h, q, k: k <= q,
    "only earlier keys": lambda t, b, h, q, k: k < q - 130,
    "a prefix": lambda t, b, h, q, k: (k <= q) | (k < t["prefix"][b]),
    "a reach for each head": lambda t, b, h, q, k: abs(q - k) <= t["reach"][h],
    "documents": lambda t, b, h, q, k: t["document"][b, q] == t["document"][b, k],
    "dilated": lambda t, b, h, q, k: (q - k) % 3 == 0,
    "a chessboard": lambda t, b, h, q, k: (q // 128 + k // 128 + h + b) % 2 == 0,
    "both ends": lambda t, b, h, q, k: (k < 4) | (abs(q - k) < 40),
    "a grid": lambda t, b, h, q, k: (abs(q // 24 - k // 24) < 3) & (abs(q % 24 - k % 24) < 5),
    "some keys": lambda t, b, h, q, k: t["is_kept"][b, k],
    "some queries": lambda t, b, h, q, k: t["is_kept"][b, q],
    "some heads": lambda t, b, h, q, k: (b + h) % 3 != 1,
    "one pair in each tile": lambda t, b, h, q, k: (q % 128 == 127) & (k % 128 == 5),
    "all but one pair": lambda t, b, h, q, k: (q != 77) | (k != 131),
    "by their gates": lambda t, b, h, q, k: t["rank"][h, q] > t["rank"][h, k] - 0.5,
    "a lookup by distance": lambda t, b, h, q, k: t["is_kept"][0, abs(q - k) % 17],
}
SCORES = {
    "ALiBi": lambda t, s, b, h, q, k: s - t["slope"][h] * abs(q - k) / 64,
    "a cap": lambda t, s, b, h, q, k: 2 * jnp.tanh(s / 2),
    "a learnt cap": lambda t, s, b, h, q, k: t["slope"][h] * jnp.tanh(s / t["slope"][h]),
    "negated": lambda t, s, b, h, q, k: -s,
    "a wave": lambda t, s, b, h, q, k: jnp.sin(2 * s),
    "a square": lambda t, s, b, h, q, k: s * s / 8,
    "softplus": lambda t, s, b, h, q, k: jax.nn.softplus(s),
    "signs in turn": lambda t, s, b, h, q, k: jnp.where((q + k) % 2 == 0, s, -s / 2),
    "a heat for each sequence": lambda t, s, b, h, q, k: s * t["heat"][b],
    "a factor for each query": lambda t, s, b, h, q, k: s * t["gate"][b, h, q],
    "a factor for each key": lambda t, s, b, h, q, k: s * jax.nn.sigmoid(t["of_key"][k]),
    "forgetting": lambda t, s, b, h, q, k: s + t["gate"][b, h, q] - t["gate"][b, h, k],
    "a product of gates": lambda t, s, b, h, q, k: s + t["gate"][b, 0, q] * t["of_key"][k],
    "one number": lambda t, s, b, h, q, k: s + t["number"] * (k < q),
    "a bonus in a document": lambda t, s, b, h, q, k: s + MASKS["documents"](t, b, h, q, k),
    "no score at all": lambda t, s, b, h, q, k: t["of_key"][k] + b - h,
    "a lookup by distance": lambda t, s, b, h, q, k: s + t["near"][h, jnp.clip(q - k, -8, 8) + 8],
}
LEARNT = ("slope", "heat", "gate", "of_key", "number", "near", "sinks", "scale")
AS_THE_INPUTS = ("output", "dq", "dk", "dv", "dbias")  # in their dtype. The rest are float32
NARROW = {"f": "float32", "i": "int32", "b": "bool"}


def kept_weights(batch, heads, queries, keys, **options):
    """Dropout's pattern, (batch, heads, queries, keys). With V = I, the output is the weights."""
    q, k = (np.zeros((batch, n, heads, 1), "float32") for n in (queries, keys))
    v = np.tile(np.eye(keys, dtype="float32")[:, None], (batch, 1, heads, 1))
    out = jax.jit(functools.partial(flashlib.attention, **options))(q, k, v)
    return np.asarray(out).swapaxes(1, 2) > 0


@dataclasses.dataclass
class Formulas(Case):
    score_mod: object = None
    mask_mod: object = None
    learnt: tuple = ()  # "sinks" or "scale", if the call has them
    concrete: tuple = ()  # the tables that are not traced, and so get no gradient
    dropout: dict = dataclasses.field(default_factory=dict)

    def positions(self):
        offset = np.reshape(self.options.get("query_offset", 0), (-1, 1, 1, 1))
        return np.arange(self.queries)[:, None] + offset

    def tables(self):
        """None is longer than it must be, so a ragged block reads past its end."""
        rng, batch, heads = np.random.default_rng(3), self.batch, self.heads * self.group
        tokens = max(self.keys, self.positions().max() + 1, -self.positions().min(), 17)
        tables = {
            "prefix": rng.integers(0, self.keys, batch),
            "reach": rng.integers(0, 200, heads),
            "document": np.cumsum(rng.random((batch, tokens)) < 0.01, axis=1) % 3,
            "is_kept": rng.random((batch, tokens)) < np.where(np.arange(tokens) // 128 % 2, 0, 0.8),
            "rank": rng.normal(size=(heads, tokens)),
            "slope": rng.uniform(0.5, 2, heads),
            "heat": rng.uniform(0.5, 1.5, batch),
            "gate": rng.normal(size=(batch, heads, tokens)),
            "of_key": rng.normal(size=self.keys),
            "number": rng.normal(),
            "near": rng.normal(size=(heads, 17)),
            "sinks": rng.normal(3, 3, heads),
            "scale": self.options.get("scale", self.dim**-0.5),
        }
        return {
            n: jax.device_put(np.asarray(x, NARROW[np.asarray(x).dtype.kind]))
            for n, x in tables.items()
        }

    def differentiated(self):
        """The arrays that get gradients, by name."""
        inputs = dict(zip(("q", "k", "v", "bias"), self.arrays()[0], strict=True))
        learnt = {n: x for n, x in self.tables().items() if n in LEARNT and n not in self.concrete}
        return {name: x for name, x in (inputs | learnt).items() if x is not None}

    @functools.cached_property
    def dropout_factors(self):
        if not self.dropout:
            return 1
        shape = self.batch, self.heads * self.group, self.queries, self.keys
        options = self.dropout | {"query_offset": self.options.get("query_offset", 0)}
        return kept_weights(*shape, **options) / (1 - self.dropout["dropout_rate"])

    def dense(self, t, factors):
        """The textbook formula, whose matmuls take and give the dtype of t["q"]."""
        dtype, wide = t["q"].dtype, t["scale"].dtype
        k, v = (jnp.repeat(t[name], self.group, axis=2) for name in "kv")
        s = jnp.einsum("bqhd,bkhd->bhqk", t["q"], k).astype(wide) * t["scale"]
        cap = self.options.get("logit_softcap")
        s = (cap * jnp.tanh(s / cap) if cap else s) + t.get("bias", 0)
        b, h, _, kv_idx = np.indices(s.shape, sparse=True)
        indices = [jnp.int32(x) for x in (b, h, self.positions(), kv_idx)]
        seen = self.visible() & (self.mask_mod(t, *indices) if self.mask_mod else True)
        modified = self.score_mod(t, s, *indices) if self.score_mod else s
        logits = jnp.where(seen, jnp.broadcast_to(modified, s.shape), -np.inf)
        sink = t["sinks"][:, None, None] if "sinks" in self.learnt else -np.inf
        logits = jnp.concatenate([logits, jnp.broadcast_to(sink, (*s.shape[:3], 1))], axis=3)
        sees_any = (logits > -np.inf).any(3, keepdims=True)
        logits = jnp.where(sees_any, logits, 0)
        p = jnp.where(sees_any, jax.nn.softmax(logits)[..., :-1] * factors, 0)
        lse = jnp.where(sees_any[..., 0], jax.nn.logsumexp(logits, 3), -np.inf)
        return jnp.einsum("bhqk,bkhd->bqhd", p.astype(dtype), v), lse.swapaxes(1, 2)

    def by_the_textbook(self, convert=lambda x: x):
        def step(learnt, others, cotangents, factors):
            return named_results(lambda t: self.dense(others | t, factors), learnt, cotangents)

        arrays = self.differentiated(), self.tables(), self.arrays()[1], self.dropout_factors
        with leniently():
            return jax.device_get(jax.jit(step)(*jax.tree.map(convert, arrays)))

    def expected(self):
        def widened(x):
            is_float = jnp.issubdtype(jnp.result_type(x), jnp.floating)
            return np.asarray(x, "float64") if is_float else x

        with jax.enable_x64():
            return self.by_the_textbook(widened)

    def attend(self, t, **options):
        """The call under test."""
        mods = {"score_mod": self.score_mod, "mask_mod": self.mask_mod}
        options |= {name: functools.partial(mod, t) for name, mod in mods.items() if mod}
        options |= {name: t[name] for name in self.learnt}
        options = self.options | self.dropout | options | {"return_residual": True}
        return flashlib.attention(t["q"], t["k"], t["v"], t.get("bias"), **options)

    def program(self, implementation, wrap=lambda fn: fn, gradients=True):
        """A function that gives results by name, and its arguments."""
        learnt, tables = self.differentiated(), self.tables()
        learnt |= zip("qkv", self.with_nan(*(learnt[name] for name in "qkv")), strict=True)
        others = {name: x for name, x in tables.items() if name not in self.concrete}
        traced = {n: x for n, x in (self.options | self.dropout).items() if hasattr(x, "shape")}
        traced = {name: x for name, x in traced.items() if name not in self.concrete}

        def step(learnt, others, traced, cotangents):
            @wrap
            def attend(t):
                return self.attend(tables | others | t, **traced, implementation=implementation)

            return named_results(attend, learnt, cotangents if gradients else None)

        return step, (learnt, others, traced, self.arrays()[1])

    def run(self, implementation, gradients=True, jit=jax.jit, wrap=lambda fn: fn):
        step, arguments = self.program(implementation, wrap, gradients)
        return jit(step)(*arguments)

    def check(self, *implementations, gradients=(False, True), **how):
        pairs = itertools.product(implementations, gradients)
        self.assert_right({pair: self.run(*pair, **how) for pair in pairs})

    def assert_right(self, runs):
        expected, rough = self.expected(), functools.cache(self.by_the_textbook)
        for run, results in runs.items():
            for name, got in results.items():
                if name == "dscale" and "scale" not in self.learnt:  # the call has a fixed one
                    continue
                assert got.dtype == (self.dtype if name in AS_THE_INPUTS else "float32"), name
                # A table's gradient is float32, but is summed from products of the inputs' dtype.
                found = got if name == "logsumexp" else cast(got, self.dtype)
                factor, title = 3 if name[0] == "d" else 2, f"{name} of {run}"
                reference.assert_within(
                    found, expected[name], lambda n=name: rough()[n], factor, title
                )


def named_results(attend, arrays, cotangents):
    """The output and the logsumexp, and with cotangents, each array's gradient."""
    if cotangents is None:
        return dict(zip(("output", "logsumexp"), attend(arrays), strict=True))
    (out, lse), pullback = jax.vjp(attend, arrays)
    gradients = {f"d{name}": x for name, x in pullback(cotangents)[0].items()}
    return {"output": out, "logsumexp": lse} | gradients


def drawn(seed, longest):
    """Any `Case`, with up to three masks and three score functions. The seed alone decides."""
    case, rng = cases.drawn(seed, longest), np.random.default_rng([seed, 1])

    def some_of(names, share):
        return tuple(name for name in names if rng.random() < share)

    masks, scores = (rng.choice(list(x), rng.choice([0, 1, 1, 2, 3])) for x in (MASKS, SCORES))
    joins = rng.choice([jnp.logical_and, jnp.logical_or, jnp.logical_xor], len(masks))
    hides = rng.choice(list(MASKS)) if rng.random() < 0.15 else None

    def mask_mod(*arguments):
        seen = MASKS[masks[0]](*arguments)
        for name, join in zip(masks[1:], joins, strict=False):
            seen = join(seen, MASKS[name](*arguments))
        return seen

    def score_mod(t, score, *indices):
        for name in scores:
            score = SCORES[name](t, score, *indices)
        return jnp.where(MASKS[hides](t, *indices), score, -jnp.inf) if hides else score

    print(f"masks: {masks}; scores: {scores}; -inf outside: {hides}")  # shown if it fails
    dropout = {
        "dropout_rate": float(rng.choice([0.1, 0.5])),
        "dropout_key": jax.random.key(seed),
        "broadcast_dropout": bool(rng.random() < 0.3),
    }
    return Formulas(
        **vars(case),
        mask_mod=mask_mod if len(masks) else None,
        score_mod=score_mod if len(scores) or hides else None,
        learnt=some_of(["sinks", "scale"], 0.4),
        concrete=some_of([*Formulas(1, 1).tables(), *case.options], rng.choice([0, 0.3, 1])),
        dropout=dropout if rng.random() < 0.35 else {},
    )
