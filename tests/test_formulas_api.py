"""score_mod, mask_mod, sinks and dropout under JAX's transformations, and with bad input."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import flashlib
from flashlib.kernels.back_ends import say_once
from flashlib.measure import shaped
from tests.cases import with_gradients
from tests.formulas import MASKS, SCORES, Formulas, named_results
from tests.lowering import kernels_on

both = pytest.mark.parametrize("implementation", ["xla", "pallas"])
DROPOUT = {"dropout_rate": 0.25, "dropout_key": jax.random.key(0)}


def score_mod(t, s, b, h, q, k):
    return SCORES["forgetting"](t, SCORES["a learnt cap"](t, s, b, h, q, k), b, h, q, k)


def mask_mod(t, b, h, q, k):
    return MASKS["a prefix"](t, b, h, q, k) & ((k + b + 2 * h) % 5 != 0)


# Each of the four depends on the sequence and on the head.
ALL = Formulas(
    40, 40, 2, 2, 2, score_mod=score_mod, mask_mod=mask_mod, learnt=("sinks",), dropout=DROPOUT
)


def in_pairs(attend, mapper, names):
    """The second of two calls. In the first, the arrays with these names are halved."""

    def second(t):
        pairs = {name: jnp.stack([t[name] / 2, t[name]]) for name in names}
        return jax.tree.map(lambda x: x[1], mapper(lambda own: attend(t | own), pairs))

    return second


@both
def test_a_scan_of_a_checkpoint_of_a_vmap(implementation):
    def wrap(attend):
        mapped = in_pairs(attend, lambda fn, x: jax.vmap(fn)(x), ["q", "gate", "sinks"])
        return in_pairs(jax.checkpoint(mapped), jax.lax.map, ["k", "slope"])

    ALL.check(implementation, gradients=[True], wrap=wrap)


def test_vmap_over_a_masks_table_and_the_dropout_key():
    t = ALL.differentiated() | ALL.tables()

    def attend(prefix, key, implementation="xla"):
        return ALL.attend(t | {"prefix": prefix}, dropout_key=key, implementation=implementation)

    pairs = jnp.array([[3, 30], [40, 0]]), jax.random.split(jax.random.key(0))
    together = jax.jit(jax.vmap(partial(attend, implementation="pallas")))(*pairs)
    in_turn = jax.lax.map(lambda pair: attend(*pair), pairs)
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5), together, in_turn)


@pytest.mark.parametrize(
    ("spec", "implementation"), [(P("x", None, "y"), "pallas"), (P("x", "y"), "xla")], ids=str
)
def test_b_and_h_count_over_all_the_devices_of_an_explicit_mesh(spec, implementation):
    mesh = jax.make_mesh((2, 2), ("x", "y"), (jax.sharding.AxisType.Explicit,) * 2)

    def sharded(attend):
        def call(t):
            t = t | {name: jax.reshard(t[name], spec) for name in "qkv"}
            return jax.reshard(attend(t), P())

        return call

    with jax.set_mesh(mesh):
        results = ALL.run(implementation, wrap=sharded)
    ALL.assert_right({implementation: results})


def test_shard_map_over_sequences_sums_the_gradients_of_shared_tables():
    """There `b` counts a device's own sequences, so the tables that it indexes are split too."""
    case = dataclasses.replace(ALL, mask_mod=MASKS["a reach for each head"], dropout={})
    specs = {n: P("x") if n in ("q", "k", "v", "gate") else P() for n in case.differentiated()}
    mesh = jax.sharding.Mesh(jax.devices()[:2], "x")
    wrap = partial(jax.shard_map, mesh=mesh, in_specs=(specs,), out_specs=P("x"))
    case.check(None, gradients=[True], wrap=wrap)


def test_export_with_a_symbolic_batch():
    case = dataclasses.replace(ALL, score_mod=SCORES["ALiBi"], mask_mod=MASKS["a chessboard"])
    qkv, tables = case.arrays()[0][:3], case.tables()

    def attend(*qkv):
        return named_results(case.attend, tables | dict(zip("qkv", qkv, strict=True)), None)

    specs = jax.export.symbolic_args_specs(qkv, "b, ...")
    program = jax.export.export(jax.jit(attend), platforms=("cpu", "tpu"))(*specs)
    assert "@tpu_custom_call" in program.mlir_module()
    case.assert_right({"exported": program.call(*qkv)})


def test_64_bit_mode():
    with jax.enable_x64():
        results = ALL.run("pallas")
    ALL.assert_right({"pallas": results})


def test_float64_keeps_its_precision():
    with jax.enable_x64():
        t = {n: jnp.float64(x) for n, x in ALL.differentiated().items()}
        found = jax.jit(lambda t: ALL.attend(ALL.tables() | t, scale=t["scale"]))(t)
    np.testing.assert_allclose(found[0], ALL.expected()["output"], atol=1e-12)


def training(case, t):
    def attend(learnt):
        return case.attend(t | learnt)[0]

    return with_gradients(attend, {n: x for n, x in t.items() if x.dtype.kind in "fV"})


def shapes_of(case):
    q, k = (shaped(case.batch, case.keys, n, 64) for n in (case.heads * case.group, case.heads))
    return case.tables() | {"q": q, "k": k, "v": k}


def test_temporaries_grow_linearly_even_with_a_lookup():
    def temporaries(n):
        case = dataclasses.replace(ALL, queries=n, keys=n, score_mod=SCORES["a lookup by distance"])
        program = jax.jit(partial(training, case)).lower(shapes_of(case)).compile()
        return program.memory_analysis().temp_size_in_bytes

    assert temporaries(32768) < 4.2 * temporaries(8192)


@pytest.mark.parametrize("argument", ["score_mod", "mask_mod"])
def test_what_a_kernel_cannot_do_takes_the_loops_and_says_why_once(argument, caplog):
    lookup = {"score_mod": SCORES, "mask_mod": MASKS}[argument]["a lookup by distance"]
    case = Formulas(384, 384, **{argument: lookup})
    say_once.cache_clear()
    for _ in range(2):
        assert kernels_on("v5e", partial(training, case), shapes_of(case)) == 0
    [said] = [record.getMessage() for record in caplog.records if record.name == "flashlib"]
    assert f"{argument} looks up an array" in said


def test_what_a_kernel_can_do_says_nothing(caplog):
    say_once.cache_clear()
    assert kernels_on("v5e", partial(training, ALL), shapes_of(ALL)) >= 2
    assert not caplog.text


IN_PYTHON = "asks Python for the value .* jnp.where .* jnp.asarray"


@pytest.mark.parametrize(
    ("name", "given", "error", "words"),
    [
        ("score_mod", 3, TypeError, "pass a function"),
        ("score_mod", lambda b, h, q, k: q, TypeError, r"\(score, b, h, q_idx, kv_idx\)"),
        ("score_mod", lambda s, b, h, q, k: None, TypeError, "returned None"),
        ("score_mod", lambda s, b, h, q, k: k <= q, TypeError, "pass it as mask_mod"),
        ("score_mod", lambda s, b, h, q, k: (s, s), TypeError, "return one number"),
        ("score_mod", lambda s, b, h, q, k: s + jnp.ones(8), TypeError, r"shape \(8,\)"),
        ("score_mod", lambda s, b, h, q, k: s * 1j, TypeError, "return a real number"),
        ("score_mod", lambda s, b, h, q, k: s if k <= q else -s, TypeError, IN_PYTHON),
        ("score_mod", lambda s, b, h, q, k: s * [1, 2][h], TypeError, IN_PYTHON),
        ("score_mod", lambda s, b, h, q, k: s * np.ones(8)[h], TypeError, IN_PYTHON),
        ("mask_mod", np.ones((4, 4), bool), TypeError, "any array as mask"),
        ("mask_mod", lambda q, k: k <= q, TypeError, r"\(b, h, q_idx, kv_idx\)"),
        ("mask_mod", lambda b, h, q, k: q - k, TypeError, "int32; return True where"),
        ("mask_mod", lambda b, h, q, k: 0 <= q - k < 2, TypeError, IN_PYTHON),
        ("sinks", np.zeros((2, 8)), ValueError, r"for each head, \(8,\)"),
        ("sinks", np.zeros(8, bool), TypeError, "pass real numbers"),
        ("dropout_rate", 1, ValueError, "at least 0 and below 1"),
        ("dropout_rate", -0.1, ValueError, "at least 0 and below 1"),
        ("dropout_rate", np.nan, ValueError, "at least 0 and below 1"),
        ("dropout_rate", "0.1", TypeError, "at least 0 and below 1"),
        ("dropout_key", None, ValueError, "pass one key"),
        ("dropout_key", 0, TypeError, "pass one key"),
        ("dropout_key", jax.random.split(jax.random.key(0)), TypeError, "pass one key"),
        ("broadcast_dropout", "no", TypeError, "pass True or False"),
    ],
)
def test_bad_input_is_named_with_its_cure(name, given, error, words):
    x = np.zeros((2, 4, 8, 16), "float32")
    with pytest.raises(error, match=f"{name}.*{words}"):
        flashlib.attention(x, x, x, **DROPOUT | {name: given})
