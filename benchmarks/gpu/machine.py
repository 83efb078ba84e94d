"""Print what tests/stand_in.py guesses of a GPU: its clock, its counters and how it runs out."""

import importlib.metadata
import math
import re

import jax
import jax.numpy as jnp

from flashlib import measure
from flashlib.kernels.cudnn import capability
from flashlib.naive import naive_attention

PACKAGES = re.compile(r"jax(lib|-cuda.*)?|torch|nvidia-(cudnn|cuda-runtime).*", re.IGNORECASE)


def main() -> None:
    device = jax.local_devices()[0]
    print(device.device_kind, "with compute capability", capability(device))
    print(device.client.platform_version)
    for package in importlib.metadata.distributions():
        if PACKAGES.fullmatch(package.name.replace("_", "-")):
            print(package.name, package.version)

    def head(length: int) -> list[jax.ShapeDtypeStruct]:
        return [measure.shaped(length, 16, dtype=measure.half_dtype())] * 3

    # Where the device states no limit, these bytes are past any.
    limit = (device.memory_stats() or {}).get("bytes_limit", 2**44)
    side = 2 ** math.ceil(math.log2(limit) / 2)  # a square of float32 is 4 times the limit or more
    column = measure.shaped(side, dtype="float32")
    trials = {
        "next to no work": (jnp.negative, measure.shaped(8, dtype="float32")),
        "a first peak": (naive_attention, *head(4096)),
        "a higher peak": (naive_attention, *head(8192)),
        "a peak that those hide": (naive_attention, *head(2048)),
        "temporaries too large": (naive_attention, *head(side)),
        "a result too large": (jnp.outer, column, column),
        "an argument too large": (jnp.sum, measure.shaped(side, side, dtype="float32")),
        "after running out": (naive_attention, *head(2048)),
    }
    for title, call in trials.items():
        print(f"\n{title}, on {measure.run(*call)}\n  {device.memory_stats()}")  # type: ignore[arg-type]


if __name__ == "__main__":
    main()
