"""Measure `flashlib.attention` beside `jax.nn.dot_product_attention` on this machine's own device.

python -m benchmarks.device [--dtype bfloat16] [--dim 128]
"""

import argparse
import functools
from typing import Any

import jax

import flashlib
from flashlib import measure
from flashlib.classroom import Table
from flashlib.measure.versions import with_gradients


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--dim", type=int, default=64)
    options = parser.parse_args()
    x = measure.shaped(1, 8192, 8, options.dim, dtype=options.dtype)
    entrants: dict[str, Any] = {
        "jax.nn": jax.nn.dot_product_attention,
        "flashlib": flashlib.attention,
        'flashlib, "xla"': functools.partial(flashlib.attention, implementation="xla"),
    }
    rows = []
    for name, attention in entrants.items():
        forward = functools.partial(attention, is_causal=True)
        one = measure.run(forward, x, x, x)
        both = measure.run(functools.partial(with_gradients, forward), x, x, x, x)
        rows.append([name, one.time, one.temporaries, both.time, both.temporaries])
    caption = f"Causal {options.dtype} {x.shape}, on {one.device}."
    print(Table(["", "forward", "temporaries", "with gradients", "temporaries"], rows, caption))


if __name__ == "__main__":
    main()
