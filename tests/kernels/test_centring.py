"""bf16 gradients where the keys or values have much in common, or one key takes the weight."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import flashlib
from benchmarks.hard_inputs import KINDS, with_a_favourite
from flashlib.kernels import back_ends, blocks, step, xla
from flashlib.kernels.dtypes import to_bfloat16
from flashlib.ring import ring
from tests import reference
from tests.cases import Case, cast

pytestmark = pytest.mark.usefixtures("strict_jax")
both = pytest.mark.parametrize("implementation", ["xla", "pallas"])
CAUSAL = {"is_causal": True}
# Of the largest true value. Gaussian inputs come to a third of this, as does jax.nn at its best.
ALLOWED = 0.012


@dataclasses.dataclass
class Hard(Case):
    dtype: str = "bfloat16"
    kind: str = "ordinary"
    d_lse: float = 0  # its size. A large one would outweigh the rest of dQ

    def arrays(self):
        (*qkv, bias), (d_out, d_lse) = super().arrays()
        qkv = KINDS[self.kind](*reference.as_float64(*qkv), np.random.default_rng(2))
        exact = cast(cast(qkv, "bfloat16"), self.dtype)
        return (*exact, bias), (d_out, cast(self.d_lse * np.asarray(d_lse), "float32"))

    def hold(self, attend, *kinds, allowed=ALLOWED):
        """One program serves each of these kinds, or else the case's own."""
        options = self.options | ({"return_residual": True} if self.d_lse else {})

        @jax.jit
        def gradients(arrays, d_out, d_lse):
            _, pullback = jax.vjp(functools.partial(attend, **options), *arrays)
            return pullback((d_out, d_lse) if self.d_lse else d_out)

        for kind in kinds or [self.kind]:
            case = dataclasses.replace(self, kind=kind)
            (*qkv, bias), cotangents = case.arrays()
            found = gradients(jax.tree.leaves([case.with_nan(*qkv), bias]), *cotangents)
            pairs = zip(reference.as_float64(*found), case.expected()[2:], strict=True)
            errors = [np.abs(got - wanted).max() / np.abs(wanted).max() for got, wanted in pairs]
            assert np.max(errors) < allowed, f"{kind}: they are off by {np.round(errors, 3)}"


def back_end(implementation):
    return functools.partial(flashlib.attention, implementation=implementation)


@both
@pytest.mark.parametrize(
    ("kinds", "options"),
    [
        (KINDS, CAUSAL),
        (["a shift for each document"], CAUSAL | {"segment_ids": np.arange(1024)[None] // 300}),
        (["keys that drift"], {"local_window_size": (63, 0)}),
    ],
    ids=["causal", "documents", "a window"],
)
def test_each_kind(kinds, options, implementation):
    Hard(1024, 1024, dim=64, options=options).hold(back_end(implementation), *kinds)


@both
def test_each_kind_in_one_step(implementation):
    """With no loop between the passes, XLA may drop a cast to bf16 and back."""
    Hard(128, 128, dim=64, options=CAUSAL).hold(back_end(implementation), *KINDS)


@both
def test_a_favourite_key_that_leaves_the_others_a_ten_thousandth(implementation, monkeypatch):
    """Each of the others then weighs about as much as float32 rounds off a sum of 1."""
    monkeypatch.setitem(KINDS, "sharp", functools.partial(with_a_favourite, score=17))
    Hard(640, 640, dim=128, options=CAUSAL).hold(back_end(implementation), "sharp", allowed=0.02)


def test_the_loops_keep_tiny_weights_whose_values_pull_one_way(monkeypatch):
    def lopsided(*arguments):
        q, k, v = with_a_favourite(*arguments, score=17)
        v[:, 1:] += 4
        return q, k, v

    monkeypatch.setitem(KINDS, "lopsided", lopsided)
    Hard(640, 640, dim=128, options=CAUSAL).hold(back_end("xla"), "lopsided", allowed=0.02)


def drawn(seed):
    """Several blocks and chunks on the small chip, with any of the options."""
    rng = np.random.default_rng(seed)

    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    keys, batch = int(rng.integers(200, 900)), one_of(1, 2)
    queries, kind = one_of(keys, keys, 5, 150), list(KINDS)[1 + seed % (len(KINDS) - 1)]
    ids = np.tile(np.arange(keys) // 300, (batch, 1))
    options = {
        "is_causal": True,
        "mask": rng.random((queries, keys)) < 0.7,
        "key_value_seq_lengths": rng.integers(keys // 2, keys, batch),
        "query_seq_lengths": rng.integers(queries // 2 + 1, queries + 1, batch),
        "local_window_size": (int(rng.integers(keys // 2, keys)), 7),
        "segment_ids": (ids[:, -queries:], ids),
        "logit_softcap": one_of(30, 200),
    }
    return Hard(
        queries,
        keys,
        batch,
        group=one_of(1, 3),
        dim=one_of(20, 64, 128),
        bias_shape=one_of(None, None, (queries, keys), (keys,)),
        options={n: x for n, x in options.items() if rng.random() < 0.35}
        | {"query_offset": keys - queries},
        kind=kind,
        d_lse=one_of(0, 0.001, 1),
    )


@pytest.mark.usefixtures("small_chip")
@pytest.mark.parametrize("seed", [1, 2, 3, 4, 6, 7, 12])  # each kind, and each option
def test_any_kind_with_any_options(seed):
    for implementation in ("xla", "pallas"):
        drawn(seed).hold(back_end(implementation))


@both
def test_a_cap_a_bias_shared_heads_and_the_logsumexp_together(implementation):
    options = CAUSAL | {"logit_softcap": 30}
    case = Hard(300, 300, group=2, bias_shape=(300, 300), options=options, d_lse=1e-4)
    case.hold(back_end(implementation), "32 added to K and V", "one huge entry")


@both
def test_a_ring(implementation, monkeypatch):
    mesh, spec = jax.sharding.Mesh(jax.devices()[:4], "chip"), jax.P(None, "chip")

    def by_the_kernels(*qkv, is_causal):
        """The interpreter needs check_vma off."""
        each = functools.partial(ring, axis_name="chip", is_causal=is_causal)
        return jax.shard_map(each, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)(*qkv)

    attend = functools.partial(flashlib.ring_attention, mesh=mesh, axis_name="chip")
    if implementation == "pallas":
        monkeypatch.setitem(back_ends.BACK_ENDS, None, back_ends.BACK_ENDS["pallas"])
        monkeypatch.setattr(xla, "backward", lambda *_, **__: pytest.fail("the loops were taken"))
        attend = by_the_kernels
    Hard(512, 512, group=2, dim=64, options=CAUSAL).hold(attend, *list(KINDS)[:5])


def test_float32_as_a_tpu_multiplies_it(monkeypatch, fresh_traces):
    """In one pass, the MXU rounds each operand to bf16."""
    matmul, rounded = blocks.matmul, step.Step.rounded

    def in_one_pass(a, b, *rest):
        a, b = (x._replace(values=to_bfloat16(x.values)) for x in (a, b))
        return matmul(a, b, *rest)

    def as_compiled(self, x):
        is_narrowed = rounded(dataclasses.replace(self, interpret=False), x).dtype == jnp.bfloat16
        return to_bfloat16(x) if is_narrowed else x

    monkeypatch.setattr(blocks, "matmul", in_one_pass)
    monkeypatch.setattr(step.Step, "rounded", as_compiled)
    case = Hard(300, 300, dim=64, dtype="float32", options=CAUSAL)
    case.hold(back_end("pallas"), "32 added to K and V", "one key takes the weight")


@both
def test_the_logsumexp_is_as_exact_under_differentiation(implementation):
    (q, k, v, _), _ = Hard(40, 40, options=CAUSAL).arrays()
    attend = functools.partial(back_end(implementation), is_causal=True, return_residual=True)
    _, lse = jax.jit(lambda *qkv: jax.vjp(attend, *qkv)[0])(q, k, v)
    np.testing.assert_allclose(lse, Hard(40, 40, options=CAUSAL).expected()[1], atol=1e-5)
