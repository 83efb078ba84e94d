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
