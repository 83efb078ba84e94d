"""What a `mask_mod`, a `score_mod` and dropout cost, with gradients, estimated by the trace.

    python -m benchmarks.variants                    # everything; splash's search takes minutes
    python -m benchmarks.variants alibi prefix_lm    # these rows of every table
    python -m benchmarks.variants --tables splash --splash splash.json    # search only once

Each call is bf16 with 8 heads of 128, and has heads first.
"""

import argparse
import functools
import itertools
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import flashlib
from benchmarks.best_splash import Best, best_splash
from benchmarks.variant_masks import HEADS, Case, others, recipes
from flashlib import measure, variants
from flashlib.classroom import Table
from flashlib.measure.comparison.versions import sequence_first, with_gradients
from flashlib.measure.estimating import request_for
from flashlib.measure.jaxprs.lowering import lower

Options = dict[str, Any]
CAUSAL: Options = {"is_causal": True}
SCORES: dict[str, Options] = {
    "alibi": {"score_mod": variants.alibi(HEADS)},
    "soft_cap": {"score_mod": variants.soft_cap(50)},
}
DROPOUT: Options = {"dropout_rate": 0.1, "dropout_key": jax.random.key(0)}
# A call, and the one that it is held against.
PAIRS: dict[str, tuple[Options, Options]] = {
    "causal": ({"mask_mod": variants.causal}, CAUSAL),
    **{name: (CAUSAL | options, CAUSAL) for name, options in SCORES.items()},
    "alibi_unmasked": (SCORES["alibi"], {}),
    "dropout": (CAUSAL | DROPOUT, CAUSAL),
    "dropout_unmasked": (DROPOUT, {}),
}
LONG = [8192, 32768]  # the lengths that the targets against splash are for


def call(options: Options, length: int, dim: int = 128, ids: Any = None) -> tuple[Callable, tuple]:
    """Both passes, and their arguments. With `ids`, they are an argument, and so are traced."""

    def both_passes(ids: Any, *arrays: jax.Array) -> Any:
        given = dict(options)
        if ids is not None:
            given["mask_mod"] = variants.and_masks(given["mask_mod"], variants.documents(ids))
        forward = functools.partial(sequence_first, flashlib.attention, **given)
        return with_gradients(forward, *arrays)

    return both_passes, (ids, *[measure.shaped(1, HEADS, length, dim)] * 4)


def call_of(case: Case, length: int) -> tuple[Callable, tuple]:
    return call({"mask_mod": case.mask_mod}, length, ids=case.ids if case.are_ids_traced else None)


def seconds(fn: Callable, args: tuple, chip: str) -> float:
    """NaN if it has no time, so that the other rows are still printed."""
    reading = measure.estimate(fn, *args, chip=chip, using="trace")
    if reading.failure or not reading.time:
        print(reading)
        return np.nan
    return reading.time.value


def chosen(rows: dict[str, Any], how: argparse.Namespace) -> dict[str, Any]:
    return {name: row for name, row in rows.items() if not how.names or name in how.names}


def ratios(how: argparse.Namespace) -> Iterator[Table]:
    lengths = how.lengths or [1024, 2048, *LONG]
    for chip in how.chips:
        rows = []
        for (name, pair), dim in itertools.product(chosen(PAIRS, how).items(), (128, 64)):
            times = [[seconds(*call(x, n, dim), chip) for x in pair] for n in lengths]
            cells = [f"{new / old:.2f} ({measure.format_seconds(new)})" for new, old in times]
            rows.append([name, dim, *cells])
        header = ["call", "head size", *(f"{n:,} tokens" for n in lengths)]
        yield Table(header, rows, f"Over the time of is_causal or no mask, estimated for a {chip}.")


def splash_times(name: str, case: Case, length: int, how: argparse.Namespace) -> list[Best]:
    known = json.loads(how.splash.read_text()) if how.splash and how.splash.exists() else {}
    keys = {chip: f"{name} {length} {chip}" for chip in how.chips}
    if missing := [chip for chip in keys if keys[chip] not in known]:
        known |= {keys[chip]: best for chip, best in best_splash(case, length, missing).items()}
        if how.splash:
            how.splash.write_text(json.dumps(known, indent=1))
    return [Best(*known[key]) for key in keys.values()]


def against_splash(how: argparse.Namespace) -> Iterator[Table]:
    header = ["mask", "tokens", "chip", "flashlib", "splash", "speed-up", "splash's setting"]
    for masks in (recipes, others):
        rows, gains = [], {chip: list[float]() for chip in how.chips}
        for length in how.lengths or LONG:
            for name, case in chosen(masks(length), how).items():
                for chip, best in zip(gains, splash_times(name, case, length, how), strict=True):
                    ours = seconds(*call_of(case, length), chip)
                    gains[chip].append(gain := best.seconds / ours)
                    times = map(measure.format_seconds, (ours, best.seconds))
                    rows.append([name, f"{length:,}", chip, *times, f"{gain:.2f}", best.setting])
        if rows:
            means = (f"{np.exp(np.log(x).mean()):.2f} on a {chip}" for chip, x in gains.items())
            yield Table(header, rows, f"Estimated. The geometric mean is {', '.join(means)}.")


def lowering(how: argparse.Namespace) -> Iterator[Table]:
    length, rows = max(how.lengths or LONG), []
    calls = {name: call_of(x, length) for name, x in (recipes(length) | others(length)).items()}
    calls |= {name: call(CAUSAL | options, length) for name, options in SCORES.items()}
    for name, (fn, args) in chosen(calls, how).items():
        jax.clear_caches()
        start = time.process_time()  # summed over all threads, so it is what one core would take
        lower(request_for(fn, args, how.chips[0], None))
        rows.append([name, measure.format_seconds(time.process_time() - start)])
    yield Table(["call", "tracing and lowering"], rows, f"Measured here, at {length:,} tokens.")


TABLES = {"ratios": ratios, "splash": against_splash, "lowering": lowering}


def main() -> None:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    names = list(PAIRS | recipes(LONG[0]) | others(LONG[0]))
    parser.add_argument("names", nargs="*", help=", ".join(names))
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--chips", nargs="+", choices=["v5e", "v6e"], default=["v5e", "v6e"])
    parser.add_argument("--lengths", nargs="+", type=int, choices=[2**n for n in range(10, 18)])
    parser.add_argument("--splash", type=Path, help="a file that keeps splash's times")
    how = parser.parse_args()
    if unknown := set(how.names) - set(names):
        parser.error(f"there is no row {unknown.pop()!r}; pass some of {', '.join(names)}")
    for name in how.tables:
        for table in TABLES[name](how):
            if table.rows:
                print(table, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
