"""Time `flashlib.attention` beside its peers, and add a line of JSON to a file for each time."""

import argparse
import itertools
import json
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks.gpu.entrants import ENTRANTS, Entrant, Options, Runner, attempts, loops_of
from flashlib import measure
from flashlib.measure.device.allocator import counters

MASKS = ("causal", "lengths", "none", "window")
TOKENS = 16384  # a short sequence comes in a batch of this many, which fills the card


class Heat(NamedTuple):
    entrants: Mapping[str, Entrant]
    lengths: Sequence[int]
    masks: Sequence[str]
    heads: int = 8
    dim: int = 128
    batch: int | None = None
    dtype: str | None = None


TILES = {f"loops of {n}": loops_of(n) for n in (512, 1024, 2048, 4096)}
HEATS = {
    "peers": Heat(ENTRANTS, (512, 2048, 4096, 16384, 65536), MASKS),
    "tiles": Heat(TILES | {"jax.nn": ENTRANTS["jax.nn"]}, (4096, 16384), ("causal", "none")),
    # The job of a much-quoted table for an A100.
    "claims": Heat(ENTRANTS, (1024, 2048, 4096, 8192), ("none",), 12, 64, 2, "float16"),
}


def options_of(mask: str, batch: int, length: int) -> Options:
    real = np.linspace(0.4 * length, length, batch, endpoint=False).astype(np.int32)
    options: dict[str, Options] = {
        "none": {},
        "causal": {"is_causal": True},
        "window": {"local_window_size": (length // 8 - 1, 0)},
        "lengths": {"key_value_seq_lengths": real},
    }
    return options[mask]


def timed(runner: Runner) -> dict[str, Any]:
    """Quick calls are queued back to back, as in a model, so that waiting is not what is timed."""

    def seconds_each(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls - 1):
            runner.start()
        runner.wait(runner.start())
        return (time.perf_counter() - start) / calls

    limit = counters(jax.local_devices()[0]).bytes_limit
    if 0 < limit < (runner.temporaries or 0):  # the allocator would first wait for room
        raise MemoryError(f"its temporaries take {measure.format_bytes(runner.temporaries or 0)}")
    seconds_each(1)  # loads the program
    one = seconds_each(1)
    runs = [one] if one > 0.5 else [seconds_each(min(int(0.03 / one) + 1, 20)) for _ in range(5)]
    return {"seconds": statistics.median(runs), "runs": runs, "temporaries": runner.temporaries}


def race(heat: Heat, mask: str, length: int, gradients: bool) -> Iterator[dict[str, Any]]:
    batch, dtype = heat.batch or max(TOKENS // length, 1), heat.dtype or measure.half_dtype()
    shape, device = (batch, length, heat.heads, heat.dim), jax.local_devices()[0].device_kind
    job = {"mask": mask, "shape": shape, "dtype": dtype, "gradients": gradients}
    arrays = [jax.random.normal(jax.random.key(n), shape, dtype) for n in range(3 + gradients)]
    options = options_of(mask, batch, length)
    for name, figures, why in attempts(heat.entrants, arrays, options, timed):
        yield {"device": device, "entrant": name, **job, **(figures or {"failure": why})}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu.race", description=__doc__)
    add = parser.add_argument
    add("file", type=Path)
    add("--heat", choices=HEATS, default="peers")
    add("--lengths", nargs="+", type=int)
    add("--masks", nargs="+", choices=MASKS)
    add("--without", nargs="+", choices=ENTRANTS, default=[])
    given = parser.parse_args(argv)
    heat = HEATS[given.heat]
    heat = heat._replace(
        entrants={n: x for n, x in heat.entrants.items() if n not in given.without}
    )
    if not measure.accelerator():
        heat = heat._replace(lengths=[256], batch=2)
    jobs = itertools.product(
        given.masks or heat.masks, given.lengths or heat.lengths, (False, True)
    )
    for mask, length, gradients in jobs:
        print(f"\n{length:,} tokens, {mask}, {'with gradients' if gradients else 'forward'}")
        for row in race(heat, mask, length, gradients):
            with given.file.open("a", encoding="utf-8") as file:
                print(json.dumps({"heat": given.heat, **row}), file=file)
            said = row.get("failure") or f"{measure.format_seconds(row['seconds'])} (measured)"
            print(f"  {row['entrant']:18}on {row['device']}: {said[:100]}")


if __name__ == "__main__":
    main()
