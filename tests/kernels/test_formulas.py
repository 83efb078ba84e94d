"""score_mod, mask_mod and sinks, with dropout and every other argument, against float64.

FLASHLIB_SEEDS=100:300 draws those seeds in place of the usual few.
"""

import dataclasses
import inspect
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.hard_inputs import KINDS
from flashlib import api
from tests import reference
from tests.formulas import MASKS, SCORES, Formulas, drawn
from tests.kernels.conftest import SMALL
from tests.kernels.test_centring import ALLOWED, CAUSAL, Hard

pytestmark = pytest.mark.usefixtures("small_chip")
ASKED_FOR = os.environ.get("FLASHLIB_SEEDS")
# A static mask; traced tables and a bias; an eager call with dropout; a lookup for the loops.
SEEDS = range(*map(int, ASKED_FOR.split(":"))) if ASKED_FOR else [663, 531, 392, 154]


@pytest.mark.parametrize("seed", SEEDS)
def test_any_formulas_with_any_options(seed):
    jit = jax.jit if seed % 4 else lambda fn: fn
    drawn(seed, longest=600).check("xla", "pallas", jit=jit)


def test_what_a_formula_gives_for_a_hidden_pair_does_not_matter():
    """After the diagonal, both this score and its derivatives are NaN."""

    def careless(t, s, b, h, q, k):
        return s * t["slope"][h] / jnp.sqrt(jnp.float32(q - k + 1))

    def careful(t, s, b, h, q, k):
        return careless(t, s, b, h, q, jnp.minimum(k, q))

    case = Formulas(200, 200, score_mod=careless, mask_mod=MASKS["causal"])
    runs = {name: case.run(name) for name in ("xla", "pallas")}
    dataclasses.replace(case, score_mod=careful).assert_right(runs)


@dataclasses.dataclass
class HardFormulas(Formulas, Hard):
    dtype: str = "bfloat16"


def curved(t, s, b, h, q, k):
    return t["slope"][h] * (s + jnp.sin(s) / 2)


# Several heads, since one head's table has a lone sum for a gradient, which may come out near 0.
FOUR_HEADS = HardFormulas(320, 320, group=4, dim=64, options=CAUSAL)
HARD = {
    "additive": dataclasses.replace(FOUR_HEADS, score_mod=SCORES["ALiBi"], learnt=("sinks",)),
    "curved": dataclasses.replace(FOUR_HEADS, score_mod=curved),
    "a mask, with a mean key in int8": HardFormulas(512, 512, dim=128, mask_mod=MASKS["causal"]),
}


@pytest.mark.parametrize("name", HARD)
def test_bf16_gradients_where_the_keys_have_much_in_common(name, monkeypatch):
    monkeypatch.setattr(api, "find_limits", lambda: SMALL._replace(has_quick_int8=True))
    case = HARD[name]
    steps = {back_end: jax.jit(case.program(back_end)[0]) for back_end in ("xla", "pallas")}
    for kind in KINDS:
        case = dataclasses.replace(case, kind=kind)
        expected = {n: x for n, x in case.expected().items() if n != "dscale" and x.any()}
        for back_end, step in steps.items():
            found = step(*case.program(back_end)[1])
            for what, wanted in expected.items():
                error = np.abs(reference.as_float64(found[what])[0] - wanted).max()
                assert error < ALLOWED * np.abs(wanted).max(), (kind, back_end, what)


def test_every_option_at_once():
    ids, lengths = np.arange(260)[None] // 200, np.array([250])
    options = {
        "mask": np.arange(260) != 7,
        "scale": 0.2,
        "is_causal": True,
        "query_seq_lengths": lengths,
        "key_value_seq_lengths": lengths - 9,
        "local_window_size": (150, 9),
        "segment_ids": ids,
        "query_offset": 3,
        "logit_softcap": 4.0,
    }
    dropout = {"dropout_rate": 0.2, "dropout_key": jax.random.key(0), "broadcast_dropout": True}
    mods = {"score_mod": SCORES["a learnt cap"], "mask_mod": MASKS["dilated"]}
    others = {"query", "key", "value", "bias", "sinks", "return_residual", "implementation"}
    assert {*options, *dropout, *mods, *others} == set(inspect.signature(api.attention).parameters)
    given = {"bias_shape": (260, 260), "learnt": ("sinks",), "dropout": dropout, **mods}
    Formulas(260, 260, group=2, options=options, **given).check("xla", "pallas", gradients=[True])
