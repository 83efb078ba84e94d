"""Measure `flashlib.attention` beside `jax.nn.dot_product_attention` on this machine's own device.

python -m benchmarks.device [--dtype bfloat16] [--dim 128] [--gradients]
"""

import argparse
import functools
from typing import Any

import jax

import flashlib
from flashlib import measure
from flashlib.classroom import Table
from flashlib.measure.comparison.versions import with_gradients


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--dim", type=int, default=64)
    parser.add_argument("--gradients", action="store_true")
    options = parser.parse_args()
    x = measure.shaped(1, 8192, 8, options.dim, dtype=options.dtype)
    entrants: dict[str, Any] = {
        "jax.nn": jax.nn.dot_product_attention,
        "flashlib": flashlib.attention,
    }
    if jax.default_backend() != "cpu":  # where the loops are the default anyway
        entrants['flashlib, "xla"'] = functools.partial(flashlib.attention, implementation="xla")
    rows = []
    for name, attention in entrants.items():
        forward = functools.partial(attention, is_causal=True)
        program = functools.partial(with_gradients, forward) if options.gradients else forward
        reading = measure.run(program, *[x] * (4 if options.gradients else 3))
        rows.append([name, reading.time, reading.temporaries])
    which = "with gradients" if options.gradients else "forward"
    caption = f"Causal {options.dtype} {x.shape}, {which}, on {reading.device}."
    print(Table(["", "time", "temporaries"], rows, caption))


if __name__ == "__main__":
    main()
