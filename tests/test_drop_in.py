"""What `jax.nn.dot_product_attention` does under JAX's settings and transforms, so must ours."""

import contextlib
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import flashlib
from flashlib.measure import pallas_calls, shaped
from tests import reference
from tests.cases import Case, cast, leniently, with_gradients
from tests.lowering import kernels_on

pytestmark = pytest.mark.usefixtures("strict_jax")
both = pytest.mark.parametrize("implementation", ["xla", "pallas"])
RING = partial(
    flashlib.ring_attention, mesh=jax.sharding.Mesh(jax.devices()[:2], "x"), axis_name="x"
)
PADDED = {"query_seq_lengths": np.array([9, 4]), "key_value_seq_lengths": np.array([0, 7])}


def assert_close(actual, expected):
    for ours, theirs in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=3e-5, rtol=1e-5, strict=True)


@both
@pytest.mark.parametrize(
    "settings",
    [
        [jax.debug_infs, jax.debug_nans, jax.enable_checks, jax.check_tracer_leaks],
        [jax.disable_jit],
    ],
    ids=["every check", "disable_jit"],
)
def test_a_setting_changes_nothing(settings, implementation):
    arrays, _ = Case(9, 9, batch=2, bias_shape=(9, 9)).arrays()

    def results(implementation, *arrays):
        fn = partial(flashlib.attention, implementation=implementation, is_causal=True, **PADDED)
        return fn(*arrays), with_gradients(fn, *arrays)

    with contextlib.ExitStack() as stack:
        for setting in settings:
            stack.enter_context(setting(True))
        actual = results(implementation, *arrays)  # under jit, only the last would be looked at
    assert_close(actual, jax.jit(partial(results, "xla"))(*arrays))


def test_debug_infs_with_no_keys():
    q, k = jnp.ones((1, 3, 1, 8)), jnp.ones((1, 0, 1, 8))
    with jax.debug_infs(True):
        assert not any(x.any() for x in with_gradients(flashlib.attention, q, k, k))


def measurer(fn, **options):
    """A function of arrays with heads first: the largest error in the output, dQ, dK and dV."""

    @jax.jit
    def step(q, k, v, d_out, scale):
        def attend(*qkv):
            return fn(*(x.swapaxes(0, 1) for x in qkv), **options | scale).swapaxes(0, 1)

        out, pullback = jax.vjp(attend, q, k, v)
        return out, *pullback(d_out)

    def errors(q, k, v, d_out):
        actual = step(q, k, v, d_out, {"scale": options["scale"]} if "scale" in options else {})
        assert all(x.dtype == q.dtype for x in actual)
        expected = (
            reference.attention(q, k, v, **options),
            *reference.gradients(q, k, v, d_out, **options),
        )
        pairs = zip(reference.as_float64(*actual), expected, strict=True)
        return np.array([np.abs(got - wanted).max() for got, wanted in pairs])

    return errors


def unit_length(queries):
    q, k, v, d_out = reference.make_inputs(queries, 140, dim=16, lead=(2,))
    q, k = (np.asarray(x) / np.linalg.norm(x, axis=-1, keepdims=True) for x in (q, k))
    return cast([q, k, v, d_out], "bfloat16")


@both
def test_a_traced_scale_is_as_accurate_as_a_static_one(implementation):
    attend, arrays = (partial(flashlib.attention, implementation=implementation), unit_length(140))
    traced = measurer(attend, scale=100.0)(*arrays)
    static = measurer(lambda *qkv, scale: attend(*qkv, scale=100.0), scale=100.0)(*arrays)
    assert traced[0] < 0.01
    assert (traced < 2 * static).all()


def test_the_decoding_kernel_takes_a_traced_scale():
    q, k, v, _ = unit_length(8)
    attend = jax.jit(partial(flashlib.attention, implementation="pallas"))
    out = attend(*(np.swapaxes(x, 0, 1) for x in (q, k, v)), scale=100.0)
    expected = reference.attention(q, k, v, scale=100.0).swapaxes(0, 1)
    assert np.abs(np.asarray(out, float) - expected).max() < 0.01


@both
def test_a_learnt_scale_for_each_of_several_calls(implementation):
    (q, k, v, bias), _ = Case(40, 150, batch=2, group=2, bias_shape=(150,)).arrays()

    def run(fn):
        def one(scale):
            return with_gradients(lambda s, *x: fn(*x, scale=s), scale, q, k, v, bias)

        return jax.jit(jax.vmap(one))(jnp.array([0.2, 0.0, -0.1]))

    ours = run(partial(flashlib.attention, implementation=implementation))
    with leniently():
        theirs = run(jax.nn.dot_product_attention)
    for got, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, wanted, atol=2e-5 * np.abs(wanted).max())


def test_a_traced_scale_gets_the_kernels():
    def attend(scale, *qkv):
        return flashlib.attention(*qkv, scale=scale)

    arrays = shaped(dtype="float32"), *[shaped(2, 256, 2, 128)] * 3
    assert len(pallas_calls(jax.make_jaxpr(partial(with_gradients, attend))(*arrays))) == 2


LOOSEST = (200, 0), "pallas", None


def with_a_common_part(to_keys=32, to_values=32):
    q, k, v, d_out = map(np.asarray, reference.make_inputs(140, 140, lead=(2,)))
    return cast([q, k + to_keys, v + to_values, d_out], "bfloat16")


errors_of_jax = leniently()(measurer(jax.nn.dot_product_attention, is_causal=True))


@pytest.mark.parametrize(
    ("implementation", "precision"),
    [("xla", None), ("pallas", None), ("pallas", "highest"), ("pallas", "float32")],
)
def test_a_part_common_to_all_keys_or_values(implementation, precision):
    errors = measurer(partial(flashlib.attention, implementation=implementation), is_causal=True)
    for parts in [(32, 32), (0, 200), (200, 0)]:
        arrays = with_a_common_part(*parts)
        with jax.default_matmul_precision(precision):
            ours = errors(*arrays)
        theirs = errors_of_jax(*arrays)
        # The rule allows a gradient three times. Only one case's dQ needs more than twice.
        factor = np.array([2, 3, 2, 2]) if (parts, implementation, precision) == LOOSEST else 2
        assert (ours < factor * theirs).all(), (parts, ours, theirs)


def test_a_ring_under_the_strict_settings():
    arrays = reference.make_inputs(16, 16, dtype="bfloat16", lead=(2,))
    assert (measurer(RING, is_causal=True)(*arrays) < 0.03).all()


def test_a_ring_follows_the_highest_precision_too():
    with jax.default_matmul_precision("highest"):
        assert measurer(RING, is_causal=True)(*with_a_common_part())[1] < 0.02


@pytest.mark.parametrize(
    ("queries", "keys", "implementation"),
    [
        ("b, 140, 4, 32", "b, 600, 2, 32", "pallas"),
        ("b, 1, 4, 32", "b, 600, 2, 32", "pallas"),
        ("b, n, 4, 32", "b, m, 2, 32", "pallas"),
        ("3, 140, 2*h, 32", "3, 600, h, 32", "pallas"),
        ("b, 140, 4, 32", "b, 600, 2, 32", "xla"),
    ],
)
def test_symbolic_sizes(queries, keys, implementation):
    (q, k, v, _), _ = Case(1 if ", 1," in queries else 140, 600, 3, heads=2, group=2).arrays()
    ids = np.arange(3 * 600, dtype="int32").reshape(3, 600) % 600 // 70
    arrays = q, k, v, ids[:, : q.shape[1]], ids, np.array([600, 3, 77], "int32")

    def step(q, k, v, query_ids, key_ids, n, implementation=implementation):
        options = {"key_value_seq_lengths": n, "is_causal": True, "query_offset": 5}
        options |= {"segment_ids": (query_ids, key_ids)} if q.shape[1] != 1 else {}
        attend = partial(flashlib.attention, implementation=implementation, **options)
        out, pullback = jax.vjp(attend, q, k, v)
        return out, pullback(out)

    of_queries, of_keys = (",".join(x.split(",")[:2]) for x in (queries, keys))
    shapes = queries, keys, keys, of_queries, of_keys, queries[0]
    specs = jax.export.symbolic_args_specs(arrays, shapes)
    exported = jax.export.export(jax.jit(step), platforms=("cpu", "tpu"))(*specs)
    assert_close(exported.call(*arrays), jax.jit(partial(step, implementation="xla"))(*arrays))
    has_kernels = implementation == "pallas" and queries.endswith(("140, 4, 32", "1, 4, 32"))
    assert exported.mlir_module().count("@tpu_custom_call") == (2 if has_kernels else 0)


@pytest.mark.parametrize(
    ("queries", "keys", "message"),
    [
        ("b, n, h, 32", "b, n, g, 32", "key has g heads, which may not divide query's h"),
        ("b, n, 2, d", "b, n, 2, d", "symbolic head size, so scale has no default"),
    ],
)
def test_symbolic_sizes_that_cannot_be_served(queries, keys, message):
    specs = jax.export.symbolic_args_specs([shaped(1, 9, 2, 32)] * 3, [queries, keys, keys])
    with pytest.raises(ValueError, match=message):
        jax.export.export(jax.jit(flashlib.attention))(*specs)


def test_vmap_over_an_axis_of_symbolic_size():
    (q, k, v, _), _ = Case(40, 40, batch=3, heads=2).arrays()
    mapped = jax.jit(jax.vmap(partial(flashlib.attention, implementation="pallas")))
    exported = jax.export.export(mapped)(*jax.export.symbolic_args_specs((q, k, v), "b, ..."))
    assert_close(exported.call(q, k, v), flashlib.attention(q, k, v))


@pytest.mark.parametrize(
    ("policy", "passes", "dtype"),
    [
        (jax.checkpoint_policies.save_any_names_but_these(), 1, "bfloat16"),
        (jax.checkpoint_policies.save_only_these_names("flashlib.attention"), 1, "bfloat16"),
        (jax.checkpoint_policies.save_only_these_names("flashlib.attention"), 1, "float16"),
        (None, 2, "float16"),
    ],
)
def test_how_often_checkpoint_runs_the_forward_pass(policy, passes, dtype):
    def step(implementation, *qkv):
        def layer(*qkv):
            out, lse = flashlib.attention(*qkv, implementation=implementation, return_residual=True)
            return (out.astype(lse.dtype) ** 2).sum() + (lse**2).sum()

        return jax.value_and_grad(jax.checkpoint(layer, policy=policy), (0, 1, 2))(*qkv)

    qkv = [shaped(1, 128, 1, 128, dtype=dtype)] * 3
    assert kernels_on("v5e", partial(step, None), *qkv) == passes + 1
    loops = jax.jit(partial(step, "xla")).lower(*qkv).as_text()
    assert loops.count("stablehlo.dot_general") == 3 * passes + 6


@pytest.mark.parametrize(
    ("mapped", "implementation"),
    [
        ((0, 0, 0, None), "pallas"),
        ((None, 0, None, None), "pallas"),
        ((None, None, None, 0), "pallas"),
        ((None, 0, None, 0), "xla"),
    ],
)
def test_vmap_over_an_empty_axis(mapped, implementation):
    whole = *Case(40, 40, batch=2).arrays()[0][:3], jnp.array([7, 40])
    arrays = [x if axis is None else x[None][:0] for x, axis in zip(whole, mapped, strict=True)]

    def one(q, k, v, n):
        attend = partial(flashlib.attention, key_value_seq_lengths=n, implementation=implementation)
        return with_gradients(attend, q, k, v)

    results = jax.jit(jax.vmap(jax.vmap(one, mapped)))(*(x[None] for x in arrays))
    assert [x.shape for x in results] == [(1, 0, 2, 40, 1, 32)] * 4


@pytest.mark.parametrize("is_64_bit", [False, True])
def test_an_empty_batch_with_every_option(is_64_bit):
    with jax.enable_x64() if is_64_bit else contextlib.nullcontext():
        x, n = jnp.ones((0, 5, 2, 8)), jnp.ones(0, int)
        options = {"query_seq_lengths": n, "query_offset": n, "segment_ids": jnp.ones((0, 5), int)}
        attend = partial(flashlib.attention, is_causal=True, **options)
        assert all(y.shape == x.shape for y in with_gradients(attend, x, x, x))
        assert attend(x, x, x, return_residual=True)[1].dtype == x.dtype


def test_a_second_derivative_comes_from_the_loops_or_is_refused_in_our_words():
    (q, k, v, _), _ = Case(9, 9).arrays()

    def curvature(fn):
        gradient = jax.grad(lambda q: (fn(q, k, v, is_causal=True) ** 2).sum())
        return jax.jit(lambda q: jax.jvp(gradient, (q,), (q,)))(q)

    with leniently():
        expected = curvature(jax.nn.dot_product_attention)
    assert_close(curvature(partial(flashlib.attention, implementation="xla")), expected)
    with pytest.raises(TypeError, match="no second derivative; pass implementation='xla'"):
        curvature(flashlib.attention)
