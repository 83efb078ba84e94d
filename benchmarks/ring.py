"""Each chip's memory in `flashlib.ring_attention`, on v5e chips: compiled, or else from the trace.

python -m benchmarks.ring
"""

import functools
from typing import Any

import jax
from jaxtyping import Array

import flashlib
from flashlib import measure
from flashlib.classroom import Table
from flashlib.measure.comparison.versions import with_gradients

CALLS = [(2**18, 2), (2**18, 4), (2**18, 8), (2**20, 8)]  # tokens and chips


def training(*arrays: Array) -> Any:
    mesh = jax.sharding.get_abstract_mesh()
    fn = functools.partial(flashlib.ring_attention, mesh=mesh, axis_name="chip", is_causal=True)
    return with_gradients(fn, *arrays)


def main() -> None:
    rows = []
    for length, chips in CALLS:
        arrays = [measure.shaped(1, length, 8, 128)] * 4
        reading = measure.estimate(training, *arrays, chips=chips)
        rows.append([f"{length:,}", chips, reading.footprint or reading])
    print(Table(["tokens", "chips", "footprint"], rows, "Causal, with gradients, 8 heads of 128."))


if __name__ == "__main__":
    main()
