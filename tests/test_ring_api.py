"""`ring_attention` on simulated devices, in two processes, and under the TPU compiler."""

import functools
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding

import flashlib
from benchmarks.ring import training
from flashlib import measure, ring
from flashlib.api import share_of_gradients
from flashlib.host import system
from flashlib.measure import shaped
from tests import cases
from tests.lowering import kernels_on
from tests.measure.compiling import by_compiler, needs_compiler

AUTO, EXPLICIT = AxisType.Auto, AxisType.Explicit
CAUSAL = {"is_causal": True}


class Case(cases.Case):
    """A ring returns no logsumexp, so that has no cotangent."""

    def arrays(self):
        inputs, (d_out, d_lse) = super().arrays()
        return inputs, (d_out, np.zeros_like(d_lse))


def mesh_of(kind=AUTO, **sizes):
    kinds = kind if isinstance(kind, tuple) else (kind,) * len(sizes)
    return jax.make_mesh(tuple(sizes.values()), tuple(sizes), kinds)


def assert_right(case, mesh, place=lambda x: x, wrap=jax.jit):
    (q, k, v, _), (d_out, _) = case.arrays()
    fn = functools.partial(flashlib.ring_attention, mesh=mesh, axis_name="seq", **case.options)

    def loss(q, k, v):
        out = fn(q, k, v)
        return (out.astype(jnp.float32) * d_out).sum(), out

    gradients, out = wrap(jax.grad(loss, (0, 1, 2), has_aux=True))(*map(place, (q, k, v)))
    case.assert_right({"the ring": [out, None, *gradients]})
    return out


@pytest.mark.parametrize(
    ("case", "chips"),
    [
        (Case(128, 128, batch=2, heads=2, group=2, options=CAUSAL), 4),
        (Case(40, 136, heads=2, group=3, dim_v=8, logit=100), 2),
        (Case(40, 136, heads=2, group=3, dim_v=8, logit=100), 8),
        (Case(8, 8, options=CAUSAL), 8),
        (Case(30, 30, options=CAUSAL), 1),
        (Case(1100, 1100, logit=100, options=CAUSAL), 2),
        (Case(136, 136, dtype="bfloat16", options=CAUSAL), 8),
        (Case(64, 32, dtype="float16"), 4),
    ],
    ids=[
        "causal",
        "unequal on 2",
        "unequal on 8",
        "a token a chip",
        "one chip",
        "several tiles",
        "bf16, no multiple of 64",
        "fp16",
    ],
)
def test_values_and_gradients(case, chips):
    assert_right(case, mesh_of(seq=chips))


@pytest.mark.parametrize("kind", [AUTO, EXPLICIT, (EXPLICIT, AUTO, EXPLICIT)], ids=str)
def test_other_axes_share_the_batch_and_the_heads(kind):
    mesh, spec = mesh_of(kind, data=2, seq=2, model=2), jax.P("data", "seq", "model")
    case = Case(34, 34, batch=2, heads=2, group=2, options=CAUSAL)
    with jax.set_mesh(mesh):
        out = assert_right(case, mesh, lambda x: jax.device_put(x, NamedSharding(mesh, spec)))
    assert out.addressable_shards[0].data.shape == (1, 17, 2, 32)


@pytest.mark.parametrize("kind", [AUTO, EXPLICIT], ids=str)
def test_an_axis_that_fits_nothing_and_arrays_that_are_not_sharded(kind):
    mesh, case = mesh_of(kind, seq=4, model=2), Case(36, 36, options=CAUSAL)
    (q, k, v, _), _ = case.arrays()
    fn = functools.partial(flashlib.ring_attention, mesh=mesh, axis_name="seq", is_causal=True)
    tied = jax.device_put(q[0], jax.devices()[0])
    np.testing.assert_allclose(fn(tied, np.asarray(k[0]), v[0]), case.expected()[0][0], atol=1e-5)
    np.testing.assert_allclose(jax.jit(fn)(q, k, v), case.expected()[0], atol=1e-5)
    with jax.set_mesh(mesh):
        assert_right(case, mesh, wrap=lambda fn: fn)


def test_both_passes_keep_the_precision_that_was_set_round_the_call():
    def loss(x):
        with jax.default_matmul_precision("highest"):
            return flashlib.ring_attention(x, x, x, mesh=mesh_of(seq=2), axis_name="seq").sum()

    text = jax.jit(jax.grad(loss)).lower(jnp.ones((8, 1, 4))).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert len(products) == 9
    assert all("HIGHEST" in line for line in products)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"axis_name": "rows"}, r"'rows', which the mesh lacks; pass one of \('seq',\)"),
        ({"mesh": None}, "mesh is a NoneType; pass one such as"),
        ({"query": np.ones((1, 30, 2, 8), "float32")}, "30 tokens, .* such as 28 or 32"),
        ({"query": np.ones((1, 8, 2, 8), "float32"), "is_causal": True}, "there are 8 and 32"),
        ({"value": np.ones((1, 28, 2, 8), "float32")}, "value has length 28 but key has 32"),
        ({"is_causal": "yes"}, "is_causal is 'yes'"),
    ],
)
def test_bad_input_says_what_would_work(changes, words):
    x = np.ones((1, 32, 2, 8), "float32")
    usual = {"query": x, "key": x, "value": x, "mesh": mesh_of(seq=4), "axis_name": "seq"}
    with pytest.raises((TypeError, ValueError), match=words):
        flashlib.ring_attention(**usual | changes)


def test_every_chip_has_nearly_the_mean_work_at_every_step():
    def visible_scores(tokens):
        def at(step):
            offset = ring.mask_at(step, "seq", is_causal=True)["query_offset"]
            return (jnp.arange(len(tokens)) + offset + 1).sum()

        return jax.vmap(at)(jnp.arange(8))

    work = np.asarray(jax.jit(jax.vmap(visible_scores, axis_name="seq"))(np.zeros((8, 1024))))
    assert work.sum() == 8192 * 8193 // 2
    assert work.max() <= 1.01 * work.mean()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"lse": np.zeros((1, 2, 8), "float32")}, r"lse has shape .*; pass \(1, 8, 2\)"),
        ({"lse": np.zeros((1, 8, 2), jnp.bfloat16)}, "pass it unrounded"),
        ({"d_out": np.zeros((1, 8, 2, 1), "float32")}, "d_out has shape"),
        ({"key": np.zeros((8, 2, 4), "float32")}, "no batch axis"),
        ({"value": np.zeros((1, 7, 2, 4), "float32")}, "value has length 7"),
    ],
)
def test_a_share_of_the_gradients_names_a_bad_argument(changes, words):
    rows = np.zeros((1, 8, 2, 4), "float32")
    arrays = dict.fromkeys(("query", "key", "value", "out", "d_out"), rows) | {"lse": rows[..., 0]}
    with pytest.raises((TypeError, ValueError), match=words):
        share_of_gradients(**arrays | changes)


WORKER = """
import sys, flashlib, jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1])
from jax._src.lib import xla_client
from jax._src import distributed, xla_bridge
from tests import reference

# Left alone, Gloo would listen on the address that this machine's name resolves to.
links = xla_client._xla.make_gloo_tcp_collectives(distributed.global_state.client, "127.0.0.1")
xla_bridge.register_backend_factory("cpu", lambda: xla_bridge.make_cpu_client(links))

mesh = jax.make_mesh((4,), ("seq",))
sharding = jax.NamedSharding(mesh, jax.P(None, "seq"))
*qkv, d_out = arrays = reference.make_inputs(64, 64, lead=(1, 2))

def step(q, k, v, d_out):
    # A causal ring has both of the collectives.
    fn = lambda *x: flashlib.ring_attention(*x, mesh=mesh, axis_name="seq", is_causal=True)
    out, pullback = jax.vjp(fn, q, k, v)
    return out, *pullback(d_out)

results = jax.jit(step)(*(jax.device_put(np.swapaxes(x, 1, 2), sharding) for x in arrays))
expected = reference.attention(*qkv, True), *reference.gradients(*arrays, True)
for got, wanted in zip(results, expected):
    assert len(got.addressable_shards) == 2
    for shard in got.addressable_shards:
        np.testing.assert_allclose(shard.data, wanted.swapaxes(1, 2)[shard.index], atol=2e-5)
"""


def test_two_processes_over_loopback():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    workers = [
        subprocess.Popen(
            [sys.executable, "-c", WORKER, address, rank],
            env=system.helper_environment(),
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        for worker in workers:
            _, errors = worker.communicate(timeout=300)
            assert worker.returncode == 0, errors
    finally:
        for worker in workers:
            worker.kill()


@needs_compiler
def test_a_million_tokens_fit_eight_chips_and_travel_while_the_kernels_run():
    arrays = [shaped(1, 2**20, 8, 128)] * 4
    assert by_compiler(training, *arrays, chips=8).footprint.value < 15.75 * 2**30

    steps = measure.operations(training, *arrays, chips=8)
    assert not [s for s in steps if "all-gather" in " ".join((s.opcode, *s.fused))]
    in_flight, during_kernels = 0, []
    for step in steps:
        in_flight += step.opcode == "collective-permute-start"
        in_flight -= step.opcode == "collective-permute-done"
        during_kernels += [in_flight] * (step.opcode == "kernel")
    assert during_kernels == [2, 4]  # K and V; then dK and dV as well


@pytest.mark.parametrize("using", [pytest.param("compiler", marks=needs_compiler), "trace"])
def test_each_chips_memory_falls_as_chips_are_added(using):
    arrays = [shaped(256, 1024, 8, 128)] * 4  # as large as a long sequence, and quicker to compile
    two, eight = (measure.estimate(training, *arrays, chips=n, using=using) for n in (2, 8))
    assert 3 < two.footprint.value / eight.footprint.value < 5


def test_a_ring_of_a_million_tokens_lowers():
    assert kernels_on("v6e", training, *[shaped(1, 2**20, 8, 128)] * 4, chips=8) == 2


def test_an_empty_causal_batch_gives_an_empty_output():
    x, mesh = jnp.zeros((0, 16, 2, 8)), jax.sharding.Mesh(jax.devices()[:2], ("chip",))
    out = flashlib.ring_attention(x, x, x, mesh=mesh, axis_name="chip", is_causal=True)
    assert out.shape == x.shape
