"""Whether each version's values are right on the attached chip, which no compiler can tell us."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from flashlib.measure.comparison.versions import find_version, with_gradients
from flashlib.measure.comparison.workload import Workload
from flashlib.measure.reference import exact_attention, exact_gradients
from flashlib.measure.waiting import counted

# flash-attention's rule: an array may be this many times as far out as plain attention's is.
FACTORS = {"output": 2, "dQ": 3, "dK": 3, "dV": 3}
SAMPLE = Workload(2048, heads=2, gradients=True)  # two blocks each way


@dataclasses.dataclass(frozen=True)
class ValueCheck:
    """The array that did worst. Errors are shares of the largest value in it."""

    version: str
    is_causal: bool
    array: str = ""
    error: float | None = None  # None if it is not finite
    allowed: float | None = None
    failure: str = ""  # why it did not run

    @property
    def is_right(self) -> bool:
        return self.verdict.startswith("right")

    @property
    def verdict(self) -> str:
        if self.failure:
            return f"did not run: {self.failure}"
        if self.error is None or self.allowed is None:
            return f"WRONG: {self.array} holds NaN or infinity"
        word = "right" if self.error <= self.allowed else "WRONG"
        return f"{word}: {self.array} is out by {self.error:.2%}, of {self.allowed:.2%} allowed"


def verify_versions(versions: Sequence[str], sample: Workload = SAMPLE) -> list[ValueCheck]:
    """Run each version's two programs, with and without a causal mask, against float64 NumPy."""
    rng = np.random.default_rng(0)
    arrays = [jnp.asarray(rng.standard_normal(x.shape), x.dtype) for x in sample.arguments]
    checks, one_rounding = [], float(jnp.finfo(sample.dtype).eps) / 2
    for is_causal in (False, True):
        exact = _exact(*(np.asarray(x).astype(np.float64) for x in arrays), is_causal=is_causal)
        plain = _errors(with_gradients(jax.tree_util.Partial(_plain, is_causal), *arrays), exact)
        allowed = {name: factor * plain[name] + one_rounding for name, factor in FACTORS.items()}
        workload = dataclasses.replace(sample, is_causal=is_causal)
        for name in counted(versions, "checking values"):
            try:
                errors = _errors_of_version(name, workload, arrays, exact)
            except Exception as error:  # one version's trouble must not cost the others' results
                checks.append(ValueCheck(name, is_causal, failure=repr(error)[:200]))
                continue
            worst = max(errors, key=lambda array: errors[array] / allowed[array])
            size = errors[worst] if math.isfinite(errors[worst]) else None
            checks.append(ValueCheck(name, is_causal, worst, size, allowed[worst]))
    return checks


def _errors_of_version(
    name: str, workload: Workload, arrays: Sequence[Array], exact: Sequence[np.ndarray]
) -> dict[str, float]:
    """Without gradients a version may run other code, as `flashlib.attention` does on a GPU."""
    version, forward = find_version(name), dataclasses.replace(workload, gradients=False)
    out, gradients = jax.jit(version.program(workload))(*arrays)
    outputs = np.stack([out, jax.jit(version.program(forward))(*arrays[:3])])
    return _errors((outputs, gradients), exact)


def _errors(results: Any, exact: Sequence[np.ndarray]) -> dict[str, float]:
    gaps = (
        np.abs(np.asarray(x).astype(np.float64) - wanted).max() / np.abs(wanted).max()
        for x, wanted in zip(jax.tree.leaves(results), exact, strict=True)
    )
    return {n: math.inf if np.isnan(g) else float(g) for n, g in zip(FACTORS, gaps, strict=True)}


def _plain(is_causal: bool, *qkv: Float[Array, "b h n d"]) -> Float[Array, "b h n d"]:
    q, k, v = qkv
    visible = jnp.tri(q.shape[-2], dtype=bool) | (not is_causal)
    return jax.nn.softmax(jnp.where(visible, q @ k.mT * q.shape[-1] ** -0.5, -jnp.inf)) @ v


def _exact(*arrays: Float[np.ndarray, "b h n d"], is_causal: bool) -> list[np.ndarray]:
    q, k, v, d_out = arrays
    visible = np.tri(q.shape[-2], dtype=bool) | (not is_causal)
    return [exact_attention(q, k, v, visible), *exact_gradients(q, k, v, d_out, visible)]
