"""What lengths, masks and the public layout cost `flashlib.attention`: measured on a TPU.

    python -m benchmarks.options [--chip v5e] [--using trace]     # anywhere else, estimated

Each call is bf16 with 8 heads of 128, and has heads first unless it says otherwise.
"""

import argparse
import functools
from typing import Any

import numpy as np

import flashlib
from flashlib import measure
from flashlib.classroom import Table
from flashlib.measure.comparison.versions import sequence_first, with_gradients

CAUSAL: dict[str, Any] = {"is_causal": True}
CALLS: list[tuple[str, int, dict[str, Any]]] = [
    *(("no mask", length, {}) for length in (8000, 8192, 8200, 131072)),
    ("no mask, public layout", 8192, {}),
    *(("causal", length, CAUSAL) for length in (8000, 8192, 8200, 32768, 131072)),
    ("causal, public layout", 8192, CAUSAL),
    ("a window of 1,024", 32768, {"local_window_size": (1023, 0)}),
    ("causal documents of 1,000", 32768, CAUSAL | {"segment_ids": np.arange(32768)[None] // 1000}),
    ("no mask, 2,000 real keys", 8192, {"key_value_seq_lengths": np.array([2000])}),
]


def cells(reading: measure.Reading) -> list[object]:
    return (
        [reading.failure.summary, None] if reading.failure else [reading.time, reading.temporaries]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chip", choices=measure.CHIPS, default="v5e")
    parser.add_argument("--using", choices=["compiler", "trace"], default="compiler")
    how, rows = parser.parse_args(), []
    price = functools.partial(measure.price, chip=how.chip, using=how.using)
    for name, length, options in CALLS:
        forward = functools.partial(flashlib.attention, **options)
        x = measure.shaped(1, length, 8, 128)
        if "public" not in name:
            forward, x = (
                functools.partial(sequence_first, forward),
                measure.shaped(1, 8, length, 128),
            )
        one = price(forward, x, x, x)
        both = price(functools.partial(with_gradients, forward), x, x, x, x)
        rows.append([name, f"{length:,}", *cells(one), *cells(both)])
    header = ["call", "tokens", "forward", "temporaries", "with gradients", "temporaries"]
    print(Table(header, rows, f"On {one.device}."))


if __name__ == "__main__":
    main()
