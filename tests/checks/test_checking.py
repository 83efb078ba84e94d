import os
import subprocess
import sys
import traceback

import jax
import pytest

import flashlib
from flashlib.checks import catalogue
from flashlib.naive import naive_attention
from tests.checks.verdicts import failure_of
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
    assert unsupported.mistakes == ("raises",)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="nearest are tiled_attention"):
        flashlib.check("tiled_atention", print)
    with pytest.raises(TypeError, match="without calling it"):
        flashlib.check("tiled_attention", 3)
    with pytest.raises(TypeError, match="name first"):
        flashlib.check(print, "tiled_attention")
    with pytest.raises(ValueError, match="level=4"):
        flashlib.hint("tiled_attention", 4)


def test_a_mistake_with_no_name_shows_a_tiny_input_and_the_tiles_that_are_wrong():
    spoilt = answers.edited(
        "causal_chunks",
        "        is_seen",
        "        s = s * jnp.where(start == chunk_size, 2, 1)\n        is_seen",
    )
    message = str(failure_of("causal_chunks", spoilt))
    assert "cannot name" in message
    assert "shapes (4, 2), (4, 2), (4, 2)" in message
    assert "    · · · ·\n    ✗ ✗ · ·\n    · · · ·" in message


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
    how = interpret if isinstance(interpret, bool) else "strictly"
    seen.add((how, "on the chip" if place.client is chip.client else "on the CPU", is_highest))
    return answer(*arguments, interpret=interpret)

flashlib.check("sparse_attention", watched)
assert seen == {(how, "on the CPU", False) for how in (True, "strictly", False)}, seen
assert jnp.zeros(1).devices().pop().client is chip.client
assert jax.config.jax_default_matmul_precision == "highest"
"""


def test_where_jax_has_no_cpu_a_check_still_runs_there_and_no_kernel_gets_highest_precision():
    settings = os.environ | {"FLASHLIB_COMPILER": "off"}
    subprocess.run([sys.executable, "-c", WITH_NO_CPU], cwd=ROOT, env=settings, check=True)


def test_without_the_compiler_a_kernel_must_still_lower(monkeypatch, capsys):
    monkeypatch.setenv("FLASHLIB_COMPILER", "off")
    flashlib.check("pallas_transpose", answers.edited("pallas_transpose"))
    assert "not checked here" in capsys.readouterr().out
    small = answers.edited("pallas_transpose", "    block = ", "    block_size = 32\n    block = ")
    assert failure_of("pallas_transpose", small).mistakes == ("tiling_rule",)
