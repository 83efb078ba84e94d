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


@pytest.fixture
def small_chip(monkeypatch, fresh_traces):
    """So little VMEM that a few hundred tokens span several blocks and chunks."""
    monkeypatch.setattr(
        api, "find_limits", lambda: plan.Limits(vmem=6 * 2**20, smem=128, mxu=128, cores=1)
    )
    monkeypatch.setattr(plan, "LONGEST_CHUNK", 512)
    monkeypatch.setattr(xla, "BLOCK", 128)
