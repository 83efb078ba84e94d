import jax.numpy as jnp

from flashlib.measure import Workload
from flashlib.measure.comparison.correctness import verify_versions
from flashlib.measure.comparison.versions import VERSIONS, Version
from flashlib.naive import naive_attention


def test_wrong_values_are_told_from_right_ones(monkeypatch):
    spoilt = {
        "no mask": lambda q, k, v, is_causal: naive_attention(q, k, v),
        "overflow": lambda q, k, v, is_causal: q * jnp.nan,
    }
    for name, fn in spoilt.items():
        monkeypatch.setitem(VERSIONS, name, Version(fn))
    names = ["flashlib", "pallas", *spoilt]  # the second is never interpreted, so needs a TPU
    checks = verify_versions(names, Workload(256, heads=1, gradients=True))
    assert [check.verdict.split(":")[0] for check in checks] == [
        *["right", "did not run", "right", "WRONG"],
        *["right", "did not run", "WRONG", "WRONG"],
    ]


def test_a_version_that_is_wrong_only_without_gradients_is_wrong(monkeypatch):
    halved = Version(
        lambda *x, **how: naive_attention(*x, **how) / 2, differentiable=naive_attention
    )
    monkeypatch.setitem(VERSIONS, "halved", halved)
    checks = verify_versions(["halved"], Workload(256, heads=1, gradients=True))
    assert [(check.array, check.is_right) for check in checks] == [("output", False)] * 2


def test_what_a_t4_measures_is_right_in_float16():
    """But for jax.nn, whose float16 matmul a CPU refuses."""
    sample = Workload(256, heads=1, dtype="float16", gradients=True)
    checks = verify_versions(["naive", "chunked", "tiled", "flashlib"], sample)
    assert all(check.is_right and check.error < 0.002 for check in checks), checks
