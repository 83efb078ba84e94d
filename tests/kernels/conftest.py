import jax
import pytest

from flashlib import api
from flashlib.kernels import plan, xla
from flashlib.kernels.attention import attend


@pytest.fixture
def fresh_traces():
    """A trace that `jit` kept would hold one test's stand-in, and hide the next test's."""
    attend.clear_cache()
    yield
    attend.clear_cache()


SMALL = plan.Limits(vmem=6 * 2**20, smem=2**19, mxu=128, cores=1)


@pytest.fixture
def small_chip(monkeypatch, fresh_traces):
    """So little VMEM that a few hundred tokens span several blocks and chunks."""
    monkeypatch.setattr(api, "find_limits", lambda: SMALL)
    monkeypatch.setattr(plan, "LONGEST_CHUNK", 512)
    monkeypatch.setattr(xla, "BLOCK", 128)
    # These tests only run their programs, so tracing a TPU's branch too would be wasted.
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, default, **_: default(*x))


@pytest.fixture
def small_smem(monkeypatch, small_chip):
    """Room for the tables of two sequences that have one block of queries each."""
    monkeypatch.setattr(api, "find_limits", lambda: SMALL._replace(smem=64))
