"""Fit the trace's constants, and test them on kinds of kernel that a fit has not seen.

    .venv/bin/pip install tokamax==0.0.17     # needs Python 3.12 or newer
    .venv/bin/python -m benchmarks.fit_trace [--save]

It fits on the times that others measured on real chips and, with less weight, on the compiler's
recorded schedules, which cover more kinds of kernel. --save writes the result into the package.
"""

import argparse
import collections
import csv
import dataclasses
import json
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float
from scipy.optimize import least_squares

from benchmarks import real_runs
from benchmarks.recorded_programs import recorded_programs
from flashlib.measure import CHIPS, published
from flashlib.measure.request import Request
from flashlib.measure.trace import cores, tracing
from flashlib.measure.trace.cores import Core
from flashlib.measure.trace.pipeline import Demand, demand_of, time_kernel

# Round guesses. A constant that the data says little about stays near its own.
START = {
    "dma_latency": 0.3e-6,
    "launch": 1e-6,
    "step_cycles": 100,
    "vector_cycles": 0.3,
    "spread_cycles": 10,
    "hold": 0.5,
    "crowding": 0.1,
}
PULL = 0.02  # toward those guesses
OUTLIER = 0.05  # a larger error counts for less than its square
RECORDED, RECORDED_WEIGHT = "recorded", 0.25
MOST_STEPS = 20_000  # longer grids repeat the same steps, and would slow the fit


@dataclasses.dataclass(frozen=True)
class Sample:
    chip: str
    kind: str
    about: str
    seconds: float
    kernels: list[Demand]
    seconds_outside: float  # of the operations round the kernels, which no constant changes

    def traced(self, core: Core) -> float:
        if self.kind == RECORDED:  # the replay knows only the nominal rate, and no latency
            rate = CHIPS[self.chip].hbm_rate
            core = dataclasses.replace(
                core, read_rate=rate, write_rate=rate, dma_latency=0, launch=0
            )
        return self.seconds_outside + sum(time_kernel(k, core).seconds for k in self.kernels)


def _sample(
    kind: str, about: str, request: Request, seconds: float, traffic: int | None = None
) -> Sample | None:
    """None if `traffic`, the record's, shows that the compiler kept an operand in VMEM."""
    traced, core = tracing.trace_of(request), cores.core_of(request.chip)
    if traffic:
        is_long = sum(kernel.steps for kernel in traced.kernels) > MOST_STEPS
        in_kernels = sum(kernel.traffic() for kernel in traced.kernels)
        if is_long or abs(in_kernels / traffic - 1) > 0.02:
            return None
    kernels = [demand_of(kernel, core) for kernel in traced.kernels]
    outside = traced.cost.seconds - sum(time_kernel(kernel, core).seconds for kernel in kernels)
    return Sample(request.chip, kind, about, seconds, kernels, outside)


def samples() -> Iterator[Sample]:
    yield from filter(None, (_sample(*run) for run in (*real_runs.on_v5e(), *real_runs.on_v6e())))
    seen = set()
    for about, request, report in recorded_programs():
        if not (report.seconds and report.traffic) or report.seconds < 20e-6:
            continue
        if sample := _sample(RECORDED, about, request, report.seconds, report.traffic):
            # One kernel at many lengths is one piece of evidence.
            runs = [nodes for kernel in sample.kernels for nodes in kernel.flow.values()]
            code = sample.chip, str([[node.task.work for node in nodes] for nodes in runs])
            if code not in seen:
                seen.add(code)
                yield sample


def fit(chip: str, data: Sequence[Sample]) -> Core:
    weights = np.array([RECORDED_WEIGHT if sample.kind == RECORDED else 1 for sample in data])

    def core_at(factors: Float[np.ndarray, " constants"]) -> Core:
        pairs = zip(START.items(), factors, strict=True)
        constants = {name: float(guess * factor) for (name, guess), factor in pairs}
        return dataclasses.replace(cores.core_of(chip), **constants)  # type: ignore[arg-type]

    def misses(factors: Float[np.ndarray, " constants"]) -> Float[np.ndarray, " terms"]:
        core = core_at(factors)
        ratios = [sample.traced(core) / sample.seconds for sample in data]
        return np.concatenate([weights * np.log(ratios), PULL * np.log(factors)])

    best = least_squares(
        misses,
        np.ones(len(START)),
        bounds=(0.01, np.inf),
        loss="soft_l1",
        f_scale=OUTLIER,
        diff_step=0.01,
        max_nfev=25,
    )
    core = core_at(best.x)
    rounded = {name: float(f"{getattr(core, name):.3g}") for name in START}
    return dataclasses.replace(core, **rounded)  # type: ignore[arg-type]


def spread(errors: Sequence[float]) -> str:
    median, ninth = np.quantile(np.abs(errors), [0.5, 0.9], method="higher")
    return f"median {median:5.1%}, p90 {ninth:5.1%}, {min(errors):+.0%} to {max(errors):+.0%}"


def study(chip: str, data: Sequence[Sample]) -> tuple[Core, list[published.TracedRun]]:
    core = fit(chip, data)
    print(chip, {name: getattr(core, name) for name in START})
    without = {
        kind: fit(chip, [sample for sample in data if sample.kind != kind])
        for kind in dict.fromkeys(sample.kind for sample in data)
    }
    runs = [
        published.TracedRun(
            chip, s.kind, s.about, s.seconds, s.traced(core), s.traced(without[s.kind])
        )
        for s in data
    ]
    real = [run for run in runs if run.kind != RECORDED]
    groups = collections.defaultdict(list, {"all real": real})
    for run in runs:
        groups[run.kind].append(run)
    for kind, group in groups.items():
        fitted = spread([run.traced / run.real - 1 for run in group])
        held_out = spread([run.held_out / run.real - 1 for run in group])
        print(f"  {kind:9}{len(group):3}  fitted: {fitted};  held out: {held_out}", flush=True)
    return core, real


def save(studies: dict[str, tuple[Core, list[published.TracedRun]]]) -> None:
    fitted = {chip: {n: getattr(core, n) for n in START} for chip, (core, _) in studies.items()}
    cores.FITTED.write_text(json.dumps(fitted, indent=1) + "\n", encoding="utf-8")
    with published.TRACED_RUNS.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(field.name for field in dataclasses.fields(published.TracedRun))
        for run in (run for _, runs in studies.values() for run in runs):
            times = (f"{x:.6g}" for x in (run.real, run.traced, run.held_out))
            writer.writerow([run.chip, run.kind, run.about, *times])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--save", action="store_true")
    saves = parser.parse_args().save
    data = list(samples())
    studies = {chip: study(chip, [s for s in data if s.chip == chip]) for chip in CHIPS}
    if saves:
        save(studies)


if __name__ == "__main__":
    main()
