"""`flashlib.attention` on a few queries against a cache: measured on a TPU, else estimated.

python -m benchmarks.decoding [--chip v5e]
"""

import argparse

import numpy as np
from jaxtyping import Array

import flashlib
from flashlib import measure
from flashlib.classroom import Table

BATCH, CAPACITY = 8, 32768
# New tokens, query heads, key heads, head size, and the fill.
CALLS = [
    (1, 32, 8, 128, CAPACITY),
    (1, 32, 8, 128, CAPACITY // 4),
    (8, 32, 8, 128, CAPACITY),
    (1, 8, 1, 128, CAPACITY),
    (1, 12, 12, 64, CAPACITY),
]


def decode(q: Array, k: Array, v: Array, fills: Array) -> Array:
    offset = fills - q.shape[1]
    return flashlib.attention(q, k, v, is_causal=True, query_offset=offset, implementation="pallas")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chip", choices=measure.CHIPS, default="v5e")
    chip, rows = parser.parse_args().chip, []
    for queries, heads, key_heads, dim, fill in CALLS:
        q = measure.shaped(BATCH, queries, heads, dim)
        cache = measure.shaped(BATCH, CAPACITY, key_heads, dim)
        fills = np.full(BATCH, fill)
        reading = measure.price(decode, q, cache, cache, fills, chip=chip, using="compiler")
        floor = 2 * 2 * BATCH * fill * key_heads * dim / measure.CHIPS[chip].hbm_rate
        share = reading.time and f"{floor / reading.time.value:.0%}"
        call = f"{queries} × {heads} heads on {key_heads} of {dim}"
        figures = [reading.time, share, reading.traffic, reading.temporaries]
        rows.append(
            [call, f"{fill:,}", *([reading.failure.summary] if reading.failure else figures)]
        )
    header = ["queries", "fill", "time", "of the HBM rate", "traffic", "temporaries"]
    print(Table(header, rows, f"On {reading.device}."))


if __name__ == "__main__":
    main()
