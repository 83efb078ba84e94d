"""What is measured on a GPU, and in which dtype. The stand-ins' figures are made up."""

import functools
import types

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import pallas as pl

import flashlib
from flashlib import measure
from flashlib.classroom import comparison_table
from flashlib.classroom.figures.sources import subtitle_of
from flashlib.cli.main import main
from flashlib.kernels import cudnn
from flashlib.measure import Workload, shaped
from flashlib.measure.comparison import results_file
from flashlib.measure.device import gpus
from tests.stand_in import KINDS, NO_BF16, attached

X = shaped(1, 512, 2, 128)
H100 = types.SimpleNamespace(platform="gpu", compute_capability="9.0")
AMD = types.SimpleNamespace(platform="gpu", compute_capability="gfx942")


@pytest.mark.parametrize(
    ("implementation", "label"), [(None, "measured"), ("xla", "measured"), ("pallas", "estimated")]
)
def test_the_library_is_measured_unless_its_tpu_kernel_is_asked_for(implementation, label):
    attend = functools.partial(flashlib.attention, implementation=implementation)
    with attached("gpu"):
        assert measure.price(attend, X, X, X).time.label == label


@pytest.mark.parametrize("gradients", [False, True])
def test_the_comparison_measures_the_library(gradients):
    with attached("gpu", traces_the_library=True):
        reading = measure.price_version("flashlib", Workload(512, gradients=gradients)).reading
    assert (reading.device, reading.time.label) == (KINDS["gpu"].device_kind, "measured")


def kernel(**options):
    return pl.pallas_call(lambda *refs: None, X, **options)


def test_a_gpu_runs_its_own_kernels_and_its_own_branches():
    mosaic_gpu = pytest.importorskip("jax.experimental.pallas.mosaic_gpu")
    own = {"compiler_params": mosaic_gpu.CompilerParams()}

    def runs(fn, device=H100):
        return gpus.can_run(device, jax.make_jaxpr(fn)(X))

    def branches(**of_platforms):
        return lambda x: jax.lax.platform_dependent(x, **of_platforms)

    assert runs(kernel(**own))
    assert runs(mosaic_gpu.kernel(lambda *refs: None, out_type=X, grid=(1,), grid_names=("i",)))
    assert not runs(kernel()) and not runs(kernel(interpret=True, **own))
    assert runs(branches(tpu=kernel(), default=jnp.exp)) and not runs(branches(tpu=kernel()))
    assert runs(branches(cuda=jnp.exp, default=kernel()))
    assert not runs(branches(cuda=jnp.exp, default=kernel()), AMD)


def test_a_reading_says_where_cudnn_ran(monkeypatch):
    monkeypatch.setattr(cudnn, "capability", lambda device: 9.0)
    monkeypatch.setattr(cudnn, "refusal", lambda *call: None)
    monkeypatch.setattr(jax, "device_count", lambda: 1)
    wrapper = "jax._src.cudnn.fused_attention_stablehlo"
    monkeypatch.setattr(f"{wrapper}.check_cudnn_version", lambda: 91900)
    with attached("gpu", traces_the_library=True):
        jobs = [Workload(512), Workload(512, gradients=True), Workload(512, dtype="float32")]
        rows = measure.compare(jobs, ["flashlib"])
    assert [row.reading.note for row in rows] == [gpus.BY_CUDNN, "", ""]
    assert "On flashlib: Its attention is cuDNN's" in comparison_table(rows[:1]).caption


def test_a_t4_compares_in_float16_and_says_so(tmp_path):
    with attached("t4") as host:
        rows = measure.compare([Workload(1024)], ["naive", "jax.nn", "flashlib", "pallas"])
        saved = results_file.load_results(results_file.save_results(rows, tmp_path / "t4.json"))
    assert [row.reading.time.label for row in rows] == ["measured"] * 3 + ["estimated"]
    assert [row.reading.note for row in saved.rows] == [gpus.IN_FLOAT16] * 3 + [""]
    assert rows[3] == measure.price_version("pallas", Workload(1024), fresh=False)
    assert host.checked_in == "float16"
    for words in (comparison_table(saved.rows).caption, subtitle_of(saved.rows)):
        assert "bf16 (fp16 on Tesla T4), 8 heads" in words


def test_the_command_saves_a_t4s_results_and_reads_them_elsewhere(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with attached("t4"):
        assert main(["compare", "--lengths", "512", "--json", "t4.json"]) == 0
    capsys.readouterr()
    assert main(["compare", "--load", "t4.json"]) == 0
    shown = capsys.readouterr().out
    assert "10 of 18" in shown and shown.count("bf16 (fp16 on Tesla T4)") == 2
    assert "naive, chunked, tiled, jax.nn, flashlib" in shown and "refused" not in shown


def test_a_t4_runs_the_callers_own_dtype_and_names_the_cure():
    with attached("t4"):
        refused = measure.run(jax.nn.dot_product_attention, X, X, X)
        slow, wide = measure.run(jnp.exp, X), measure.run(jnp.exp, shaped(8, dtype="float32"))
        other = measure.price_version("naive", Workload(512, dtype="float32")).reading
    assert refused.failure.message == NO_BF16 and slow.time
    assert [r.note for r in (refused, slow, wide, other)] == [gpus.EMULATED] * 2 + [""] * 2


@pytest.mark.parametrize("kind", KINDS)
def test_only_a_t4_needs_float16(kind):
    with attached(kind):
        assert measure.half_dtype() == ("float16" if kind == "t4" else "bfloat16")
    assert measure.half_dtype() == "bfloat16" and not gpus.lacks_bfloat16(AMD)
