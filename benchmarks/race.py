"""`flashlib.attention` beside JAX's and tokamax's TPU kernels: measured on a TPU, else estimated.

    .venv/bin/pip install tokamax==0.0.17     # needs Python 3.12 or newer
    .venv/bin/python -m benchmarks.race [--chip v5e] [--workload NAME...] [--search]

Everyone gets bf16 with heads first, so nobody pays for a transpose. The peers also get 96 MiB of
VMEM and their best block sizes; flashlib gets its defaults. Each race is run against the fastest
peer on record in peers.toml. --search tries every setting that is listed there instead.
Estimates replay the compiler's schedule, which can show a smaller lead. --alone prices only
flashlib, by its trace, and needs neither tokamax nor the compiler.
"""

import argparse
import functools
import itertools
import statistics
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.pallas.ops.tpu import splash_attention as splash
from jaxtyping import Array

import flashlib
from flashlib import measure
from flashlib.classroom import Table
from flashlib.measure.comparison.versions import jax_kernel, sequence_first, with_gradients
from flashlib.measure.estimating import Source

RECORD = tomllib.loads(Path(__file__).with_name("peers.toml").read_text(encoding="utf-8"))
PEER_VMEM_MIB = 96


def jax_flash(q: Array, k: Array, v: Array, is_causal: bool, block: int) -> Array:
    k, v = (jnp.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    return jax_kernel(q, k, v, is_causal, block)


def jax_splash(q: Array, k: Array, v: Array, is_causal: bool, block: int) -> Array:
    _, heads, length, _ = q.shape
    mask = (splash.CausalMask if is_causal else splash.FullMask)((length, length))
    sizes = splash.BlockSizes(block, block, 512, block, block, 512, use_fused_bwd_kernel=True)
    masks = splash.MultiHeadMask([mask] * heads)
    return jax.vmap(splash.make_splash_mha_single_device(masks, block_sizes=sizes))(q, k, v)


def tokamax(
    *qkv: Array, is_causal: bool, block: int, inner: int = 512, on_lanes: str = "", **more: Any
) -> Array:
    from tokamax._src.ops.experimental.tpu.splash_attention import (
        splash_attention_kernel as kernel,
    )
    from tokamax._src.ops.experimental.tpu.splash_attention import splash_attention_mask as masks

    more |= {f"{name}_layout": kernel.QKVLayout.SEQ_MINOR for name in on_lanes}
    config = kernel.SplashConfig(
        *[block, block, inner] * 2, use_experimental_scheduler=True, **more
    )
    mask = (masks.CausalMask if is_causal else masks.FullMask)((qkv[0].shape[2],) * 2)
    return jax.vmap(kernel.make_splash_mha_single_device(mask, config=config))(*qkv)


OURS = functools.partial(sequence_first, flashlib.attention, implementation="pallas")
PEERS: dict[str, Callable[..., Array]] = {f.__name__: f for f in (jax_flash, jax_splash, tokamax)}


def price(
    fn: Any, job: dict[str, Any], chip: str, gradients: bool, using: Source = "compiler", **how: Any
) -> measure.Reading:
    heads = [job["heads"], job["key_heads"], job["key_heads"], job["heads"]][: 3 + gradients]
    arrays = [measure.shaped(job["batch"], n, job["length"], job["dim"]) for n in heads]
    forward = functools.partial(fn, is_causal=job["is_causal"])
    program = functools.partial(with_gradients, forward) if gradients else forward
    return measure.price(program, *arrays, chip=chip, using=using, **how)


def best_peer(
    names: list[str], job: dict[str, Any], chip: str, gradients: bool
) -> tuple[str, measure.Quantity]:
    times = {}
    for name in names:
        setting = dict(RECORD["settings"][name])
        if job["is_causal"] or not setting.get("qk_diag_skip"):
            fn = functools.partial(PEERS[setting.pop("peer")], **setting)
            if time := price(fn, job, chip, gradients, vmem_mib=PEER_VMEM_MIB).time:
                times[name] = time
    if not times:
        cure = "try --search" if measure.has_compiler() else "this needs the TPU compiler, libtpu"
        raise SystemExit(f"none of {names} could be priced; {cure}")
    return min(times.items(), key=lambda entry: entry[1].value)


def alone(names: list[str], chips: list[str]) -> Table:
    rows = []
    for chip, name in itertools.product(chips, names):
        job = RECORD["workloads"][name]
        readings = [price(OURS, job, chip, gradients, using="trace") for gradients in (False, True)]
        rows.append([readings[0].device, name, *(reading.time for reading in readings)])
    return Table(["chip", "workload", "forward", "with gradients"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chip", nargs="+", choices=measure.CHIPS, default=measure.COURSE_CHIPS)
    parser.add_argument("--workload", nargs="+", choices=RECORD["workloads"])
    parser.add_argument("--search", action="store_true")
    parser.add_argument("--alone", action="store_true")
    options = parser.parse_args()
    if (device := measure.accelerator()) and device.platform == "tpu":
        twins = [c.name for c in measure.CHIPS.values() if c.device_kind == device.device_kind]
        options.chip = twins or options.chip[:1]
    names = options.workload or [*RECORD["workloads"]]
    if options.alone:
        return print(alone(names, options.chip))
    rows, speed_ups = [], []
    for chip in options.chip:
        for name in names:
            job = RECORD["workloads"][name]
            for gradients, which in enumerate(("forward", "with gradients")):
                entrants = [*RECORD["settings"]] if options.search else [job[chip][gradients]]
                peer, theirs = best_peer(entrants, job, chip, bool(gradients))
                ours = price(OURS, job, chip, bool(gradients))
                if not ours.time:
                    raise SystemExit(f"flashlib has no time for {name}: {ours}")
                speed_ups.append(theirs.value / ours.time.value)
                rows.append(
                    [ours.device, name, which, ours.time, peer, theirs, f"{speed_ups[-1]:.2f}"]
                )
    print(
        Table(["chip", "workload", "pass", "flashlib", "best peer", "its time", "speed-up"], rows)
    )
    print(f"Geometric mean {statistics.geometric_mean(speed_ups):.2f}, lowest {min(speed_ups):.2f}")


if __name__ == "__main__":
    main()
