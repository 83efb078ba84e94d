"""The slides' pictures and numbers that need data. None of them touches an attached device."""

import functools

import jax
import numpy as np

from flashlib import measure
from flashlib.classroom import figures
from flashlib.classroom.figures.charts import Metric
from flashlib.measure import Quantity, Reading, Workload, published
from flashlib.pallas_forward import pallas_attention

LENGTH, DIM, BLOCK = 8192, 128, 1024
BLOCK_SIZES = (128, 256, 512, 1024, 2048)


def cost(version: str, gradients: bool = False) -> Reading:
    """Of 8 heads of 8,192 tokens on a v5e, as on the lessons' scoreboards."""
    job = Workload(LENGTH, gradients=gradients)
    return measure.compare([job], [version], use_device=False)[0].reading


def cited(version: str) -> Reading:
    return published.ladder()[version]


def your_ladder(*versions: str) -> figures.Picture:
    job, chip = published.LADDER_JOB, published.LADDER_CHIP
    rows = measure.compare([job], versions, chip=chip, use_device=False, using="trace")
    return figures.ladder(rows)


def over_length(metric: Metric, *versions: str, gradients: bool = False) -> figures.Picture:
    jobs = [Workload(n, gradients=gradients) for n in measure.LENGTHS]
    rows = measure.compare(jobs, versions, use_device=False)
    return figures.over_length(f"Each version's {metric}", rows, metric)


def times_with_gradients() -> figures.Picture:
    times = {name: cost(name, gradients=True) for name in ("naive", "chunked", "tiled", "pallas")}
    return figures.time_bars("Recomputing is the fastest", {"with gradients": times})


def running_maximum(tile: int) -> figures.Picture:
    scores = [10, 18, 6, 13, 9, 15, 4, 11, 20, 27, 12, 8, 16, 5, 22, 10, 7, 24, 36, 14]
    return figures.online_steps(np.divide(scores, 10), np.arange(20), block_size=4, tile=tile)


def causal_weights() -> figures.Picture:
    raw = np.exp(np.random.default_rng(0).uniform(size=(6, 6)))
    full, causal = (x / x.sum(axis=1, keepdims=True) for x in (raw, np.tril(raw)))
    return figures.attention_map(full, causal)


def scores_held() -> figures.Picture:
    lengths = [n for n in measure.LENGTHS if n >= BLOCK]
    whole = {n: Workload(n, heads=1).score_bytes for n in lengths}
    curves = [
        figures.Curve("naive", whole, "estimated"),
        figures.Curve("tiled", dict.fromkeys(lengths, whole[BLOCK]), "estimated"),
    ]
    title = "A tile of scores does not grow with N"
    return figures.lines(title, curves, y="scores held at once, one head", unit="bytes")


def traffic_by_block(length: int = 32768) -> figures.Picture:
    """As the handouts count it: naive attention's scores cross three times."""
    job = Workload(length, heads=1)
    tiled = {size: (2 + 2 * length // size) * job.array_bytes for size in BLOCK_SIZES}
    whole = 4 * job.array_bytes + 3 * job.score_bytes
    name = f"naive: {measure.format_bytes(whole)}"
    naive = figures.Curve(name, dict.fromkeys(BLOCK_SIZES, whole), "estimated", version="naive")
    return figures.lines(
        "Larger blocks mean less traffic",
        [naive, figures.Curve("tiled", tiled, "estimated")],
        x="block size B",
        y=f"traffic, one head of {length:,} tokens",
        unit="bytes",
    )


def block_sizes() -> figures.Picture:
    x = measure.shaped(8, LENGTH, DIM)

    def price(block_q: int, block_k: int) -> Reading:
        kernel = functools.partial(pallas_attention, block_q=block_q, block_k=block_k)
        return measure.estimate(jax.vmap(kernel), x, x, x, fresh=False, using="trace")

    readings = {(q, k): price(q, k) for q in BLOCK_SIZES for k in BLOCK_SIZES}
    return figures.block_sizes(readings, BLOCK, BLOCK)


def _real_runs() -> list[published.V5eRun]:
    return [run for run in published.v5e_runs() if run.kernel == "flash" and not run.is_causal]


def real_block_sizes() -> figures.Picture:
    cases = {}
    for run in sorted(_real_runs(), key=lambda run: -run.seconds):
        time = Quantity(run.seconds, "seconds", "cited", "measured by RKKatakam")
        cases["{:,} × {:,}".format(*run.blocks)] = {"jax flash": time}
    return figures.time_bars("On a real v5e, small blocks are several times slower", cases)


def real_spread() -> float:
    """The slowest of those, over the fastest."""
    seconds = [run.seconds for run in _real_runs()]
    return max(seconds) / min(seconds)
