"""Hold every entrant of the race to float64, on inputs that are hard for 16-bit gradients.

The rule is flash-attention's: three times the error of plain `jax.nn`, and here 0.005 of the
largest true value besides. The exit status is 1 if flashlib's default or its loops break it.
"""

import argparse
import functools
from collections.abc import Iterator, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from benchmarks.gpu.entrants import ENTRANTS, Entrant, Heads, Options, Runner, attempts, visible
from benchmarks.hard_inputs import DOCUMENT, KINDS
from flashlib import measure
from flashlib.measure.reference import exact_attention, exact_gradients

LENGTH, DIM = 1024, 64
MUST_HOLD = {"flashlib", "flashlib, xla"}
Case = tuple[str, Options, Sequence[str]]  # a mask's name, its options, and kinds of input


def cases() -> Iterator[Case]:
    causal, ids = {"is_causal": True}, np.arange(LENGTH, dtype=np.int32)[None] // DOCUMENT
    yield "a causal mask", causal, list(KINDS)
    yield "no mask", {}, list(KINDS)  # the only one for which Mosaic GPU has gradients
    yield "documents", causal | {"segment_ids": ids}, ["a shift for each document"]
    yield "a window", {"local_window_size": (63, 0)}, ["keys that drift"]
    yield "lengths", {"key_value_seq_lengths": np.array([700], np.int32)}, ["32 added to K and V"]


def inputs(kinds: Sequence[str]) -> list[Heads]:
    """q, k, v and dO, with a sequence of each kind, so that one program serves them all."""

    def sequence(kind: str) -> tuple[np.ndarray, ...]:
        rng = np.random.default_rng(0)
        *qkv, d_out = rng.normal(size=(4, 1, LENGTH, 1, DIM))
        return *KINDS[kind](*qkv, rng), d_out

    return list(jnp.asarray(np.concatenate(list(map(sequence, kinds)), 1), measure.half_dtype()))


def errors(arrays: Sequence[Heads], options: Options, runner: Runner) -> Float[np.ndarray, "b 4"]:
    """Of the output, dQ, dK and dV."""
    q, k, v, d_out = (np.asarray(x, np.float64)[:, :, 0] for x in arrays)
    seen = np.asarray(visible(options, LENGTH))[:, 0]
    exact = np.array([exact_attention(q, k, v, seen), *exact_gradients(q, k, v, d_out, seen)])
    runner.wait(results := runner.start())
    found = np.array([jnp.from_dlpack(x)[:, :, 0] for x in jax.tree.leaves(results)], np.float64)
    return (np.abs(found - exact).max(axis=(2, 3)) / np.abs(exact).max(axis=(2, 3))).T


def judge(
    entrants: Mapping[str, Entrant], mask: str, options: Options, kinds: Sequence[str]
) -> set[str]:
    """Prints the verdicts, and gives the names of those that were right on every kind."""
    arrays, found = inputs(kinds), {}
    print(f"\nWith {mask}:")
    use = functools.partial(errors, arrays, options)
    for name, figures, why in attempts(entrants, arrays, options, use):
        if why:
            print(f"  {name} did not run: {why}")
        else:
            found[name] = figures
    holds = {name: (x <= 3 * found["jax.nn"] + 0.005).all(axis=1) for name, x in found.items()}
    for n, kind in enumerate(kinds):
        print(f"  {kind}")
        for name, x in found.items():
            print(f"    {name:18}{'right' if holds[name][n] else 'WRONG'} {x[n].round(3)}")
    return {name for name, verdicts in holds.items() if verdicts.all()}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu.gradients", description=__doc__)
    optional = [name for name in ENTRANTS if name not in {"jax.nn", *MUST_HOLD}]
    parser.add_argument("--without", nargs="+", choices=optional, default=[])
    without = parser.parse_args().without
    entrants = {name: x for name, x in ENTRANTS.items() if name not in without}
    print("Errors of the output, dQ, dK and dV, on", jax.local_devices()[0].device_kind)
    np.set_printoptions(suppress=True)
    always = set.intersection(*(judge(entrants, *case) for case in cases()))
    print("\nRan every case, and was right:", "; ".join(sorted(always)))
    return int(not always >= MUST_HOLD)


if __name__ == "__main__":
    raise SystemExit(main())
