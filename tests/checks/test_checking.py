import base64
import functools
import inspect
import io
import os
import re
import subprocess
import sys
import traceback

import jax
import nbclient
import nbformat
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread

import flashlib
from flashlib import measure
from flashlib.checks import catalogue
from flashlib.checks.on_chip import Target, check_on_chip
from flashlib.checks.picture import RIGHT, WRONG
from flashlib.checks.verdict import Diagnosis
from flashlib.course import stubs
from flashlib.measure import estimate, shaped
from flashlib.measure.reading import Quantity, Reading
from flashlib.naive import naive_attention
from flashlib.pallas_forward import pallas_attention
from tests.checks.verdicts import failure_of, notes_of
from tools import answers
from tools.lessons import ROOT


@pytest.mark.parametrize("name", catalogue.exercises())
def test_a_stub_is_not_attempted_and_gets_the_first_hint(name, capsys):
    def stub(*arguments, **keywords):
        raise NotImplementedError

    flashlib.hint(name, 1)
    message = str(failure_of(name, stub))
    assert "not attempted" in message.lower()
    assert capsys.readouterr().out.strip() in message
    assert len(set(catalogue.exercises()[name].hints)) == 3


def test_only_the_learners_own_not_implemented_error_means_not_attempted():
    def stub(q, k, v):
        raise NotImplementedError("to do")

    assert failure_of("naive_attention", stub).mistakes == ("not_attempted",)
    unsupported = failure_of("naive_attention", lambda q, k, v: jax.numpy.sum(q, out=q))
    assert "NotImplementedError" in str(unsupported)
    assert notes_of(unsupported) == {"raises?"}


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="nearest are tiled_attention"):
        flashlib.check("tiled_atention", print)
    with pytest.raises(TypeError, match="without calling it"):
        flashlib.check("tiled_attention", 3)
    with pytest.raises(TypeError, match="name first"):
        flashlib.check(print, "tiled_attention")
    with pytest.raises(ValueError, match="level=4"):
        flashlib.hint("tiled_attention", 4)


GIVEN_BUGS = {
    "attention_layer": ("split_on_tokens", "values_summed"),
    "causal_chunks": ("mask_off_by_one", "mask_in_tile_coordinates"),
    "streaming_attention": ("out_not_rescaled", "max_from_zero"),
    "causal_backward": ("backward_softmax_per_tile", "dk_overwritten"),
    "median_time": ("no_waiting",),
    "careful_attention": ("scores_rounded", "accumulator_bf16"),
    "turned_attention": ("keep_unscaled", "lse_units"),
    "cached_step": ("own_token_unseen",),
    "sum_of_pages": ("copy_not_awaited",),
    "pallas_softmax": ("out_of_vmem",),
    "fast_window": ("too_slow",),
    "fastest_attention": ("too_slow",),
}


@pytest.mark.parametrize("name", answers.cells("starter"))
def test_the_bugs_given_in_each_starter_are_named_without_the_compiler(name, monkeypatch):
    monkeypatch.setenv("FLASHLIB_COMPILER", "off")
    head, body = stubs.split_function(answers.cells("starter")[name][1])
    as_given = answers.define(name, "\n".join([*head, stubs.UNREAD, *body]))
    assert failure_of(name, as_given).mistakes == ("not_attempted",)
    starter = answers.define(name, answers.cells("starter")[name][1])
    assert failure_of(name, starter).mistakes == GIVEN_BUGS[name]


def with_no_name(p, dp):
    right = p * (dp - (p * dp).sum(axis=1, keepdims=True))
    return right.at[0, -1].add(dp[0, 0])


def test_a_mistake_with_no_name_shows_a_tiny_input_and_the_tiles_that_are_wrong(capsys):
    failure = failure_of("softmax_backward", with_no_name)
    assert failure.mistakes == ("unnamed",)
    assert "The input: p=[[0.5622, 0.4378]], dp=[[0.625, 0.125]].\nAt [0, 1], dS is" in str(failure)
    assert "    · · · · · · ✗\n    · · · · · · ·" in str(failure)
    assert capsys.readouterr().out == ""


def test_a_notebook_is_shown_the_wrong_tiles_as_a_picture():
    source = f"import flashlib\n{inspect.getsource(with_no_name)}"
    cell = nbformat.v4.new_code_cell(f"{source}flashlib.check('softmax_backward', with_no_name)")
    notebook = nbformat.v4.new_notebook(cells=[cell])
    picture, error = nbclient.execute(notebook, allow_errors=True).cells[0].outputs[-2:]
    assert picture.metadata["image/png"]["alt"] == "The wrong tiles: 1 of 28 in dS."
    pixels = imread(io.BytesIO(base64.b64decode(picture.data["image/png"])))[..., :3]
    wrong, right = (np.isclose(pixels, to_rgb(x), atol=0.01).all(-1).sum() for x in (WRONG, RIGHT))
    assert right / wrong == pytest.approx(27, rel=0.25)
    assert error.ename == "CheckFailed"


def test_a_match_that_fresh_inputs_do_not_bear_out_is_not_named():
    def unscaled_but_for_the_fresh_input(q, k, v):
        return jax.nn.softmax(q @ k.T / (1 if q.shape[1] in (8, 24) else 2)) @ v

    failure = failure_of("naive_attention", unscaled_but_for_the_fresh_input)
    assert notes_of(failure) == {"scores_scaled?"}


def test_a_kernel_at_the_top_level_passes_though_jax_keeps_its_first_grid(capsys):
    head, *lines = answers.cells("answer")["pallas_row_sums"][1].splitlines()
    call = lines.index("    return pl.pallas_call(")
    source = "\n".join([*(line[4:] for line in lines[1:call]), head, *lines[call:]])
    answer = answers.define("pallas_row_sums", source)
    flashlib.check("pallas_row_sums", answer)
    answer(jax.numpy.ones((128, 256)), 128, interpret=True)
    is_faulty = answer(jax.numpy.ones((128, 384)), 128, interpret=True)[0, 0] != 384
    assert ("Beware" in capsys.readouterr().out) == is_faulty


def test_an_error_keeps_the_learners_line():
    line = "q[start : start + chunk_size]"
    failure = failure_of(
        "causal_chunks",
        answers.edited("causal_chunks", "lax.dynamic_slice_in_dim(q, start, chunk_size)", line),
    )
    assert line in str(failure)
    assert line in "".join(traceback.format_exception(failure.__cause__))
    *frames, message = failure._render_traceback_()
    assert line in frames[-1]
    assert "flashlib/checks" not in "".join(frames)
    assert message.startswith("CheckFailed: causal_chunks: A traced value")


def test_the_verdict_does_not_depend_on_the_matmul_precision_or_on_jits_cache():
    with jax.default_matmul_precision("bfloat16"):
        flashlib.check("tiled_attention", answers.edited("tiled_attention"))
    cheat = jax.jit(lambda q, k, v: naive_attention(q, k, v))
    assert [failure_of("naive_attention", cheat).mistakes for _ in range(2)] == [("delegates",)] * 2


WITH_NO_CPU = """
import jax, jax.numpy as jnp, pytest
from jax._src import xla_bridge
import flashlib
from tools import answers

# A second CPU client, under another name, stands for the chip.
xla_bridge.register_backend_factory("chip", xla_bridge.make_cpu_client)
jax.config.update("jax_platforms", "chip")
jax.config.update("jax_default_matmul_precision", "highest")
(chip,) = jnp.zeros(1).devices()
with pytest.raises(RuntimeError):
    jax.devices("cpu")
answer, seen = answers.edited("sparse_attention"), set()

def watched(*arguments, interpret):
    place = jax.config.jax_default_device or chip
    jaxpr = jax.make_jaxpr(lambda *x: answer(*x, arguments[-1], interpret=interpret))
    is_highest = "HIGHEST" in str(jaxpr(*arguments[:-1]))
    where = "on the chip" if place.client is chip.client else "on the CPU"
    seen.add((interpret, where, is_highest))
    return answer(*arguments, interpret=interpret)

flashlib.check("sparse_attention", watched)
assert seen == {(how, "on the CPU", False) for how in (True, False)}, seen
assert jnp.zeros(1).devices().pop().client is chip.client
assert jax.config.jax_default_matmul_precision == "highest"
"""


def test_where_jax_has_no_cpu_a_check_still_runs_there_and_no_kernel_gets_highest_precision():
    settings = os.environ | {"FLASHLIB_COMPILER": "off"}
    subprocess.run([sys.executable, "-c", WITH_NO_CPU], cwd=ROOT, env=settings, check=True)


def test_without_the_compiler_a_kernel_is_lowered_and_priced_from_its_trace(monkeypatch, capsys):
    monkeypatch.setenv("FLASHLIB_COMPILER", "off")
    flashlib.check("pallas_transpose", answers.edited("pallas_transpose"))
    said = capsys.readouterr().out
    assert "it lowers for a v5e" in said
    assert "needs 1 MiB of VMEM" in said
    assert said.endswith("(estimated).\n")
    small = answers.edited("pallas_transpose", "    block = ", "    block_size = 32\n    block = ")
    assert failure_of("pallas_transpose", small).mistakes == ("tiling_rule",)


def test_a_right_kernel_that_mosaic_would_refuse_passes_with_the_reason(monkeypatch, capsys):
    monkeypatch.setenv("FLASHLIB_COMPILER", "off")
    zeros = "jnp.zeros(x_ref.shape, jnp.float16).astype(x_ref.dtype)"
    answer = answers.edited("pallas_transpose", "x_ref[...].T", f"x_ref[...].T + {zeros}")
    flashlib.check("pallas_transpose", answer)
    assert re.search("passed.*Beware.*would refuse.*float16", capsys.readouterr().out)


def test_the_traces_verdicts_leave_room_for_its_error():
    def verdict(dim, block, seconds=None):
        target = Target((shaped(8192, dim),) * 3, (block, block), seconds, asks_compiler=False)
        try:
            return check_on_chip(pallas_attention, target)
        except Diagnosis as found:
            return tuple(found.notes)

    kernel = functools.partial(pallas_attention, block_q=1024, block_k=1024)
    time = estimate(kernel, *[shaped(8192, 128)] * 3, using="trace").time.value
    assert verdict(128, 1024, time).endswith("(estimated)")
    assert verdict(128, 1024, time / 1.2).endswith("by less than the estimate's error")
    assert verdict(128, 1024, time / 1.3) == ("too_slow",)
    assert verdict(512, 1024).endswith("too close to call")  # 16.01 MiB
    assert verdict(1024, 1024) == ("out_of_vmem",)


@pytest.mark.parametrize("compiled", ["slow", "refused"])
def test_the_compiler_changes_the_remark_and_never_the_verdict(compiled, monkeypatch):
    slow = Reading("v5e", time=Quantity(1.0, "seconds", "estimated", "the schedule, replayed"))
    refused = Reading("v5e", failure=measure.Failure("VMEM", "It wants 99 MiB."))
    monkeypatch.setattr(measure, "has_compiler", lambda: True)
    monkeypatch.setattr(
        measure, "estimate", lambda *_, **__: slow if compiled == "slow" else refused
    )

    def remark(seconds):
        return check_on_chip(
            pallas_attention, Target((shaped(2048, 128),) * 3, (512, 512), seconds)
        )

    assert ("the TPU compiler refuses it" in remark(1e-3)) == (compiled == "refused")
    assert ("it compiles" in remark(1e-3)) == (compiled == "slow")
    with pytest.raises(Diagnosis, match="too_slow"):
        remark(1e-6)
