"""Charts of each version's footprint, traffic or time against the length."""

import collections
import dataclasses
import statistics
from collections.abc import Sequence
from typing import cast

from matplotlib.axes import Axes

from flashlib.classroom.figures import bounds
from flashlib.classroom.figures.canvas import Picture, canvas, picture
from flashlib.classroom.figures.charts import (
    METRICS,
    STYLES,
    Curve,
    Metric,
    Origin,
    columns,
    count_ticks,
    draw_curves,
    unit_of,
    unit_ticks,
)
from flashlib.classroom.figures.sources import (
    has_only_a_bound,
    names_of,
    subtitle_of,
    warn_of_two_sources,
)
from flashlib.classroom.tables import device_of, mixes_devices
from flashlib.measure import Row, Workload, format_bytes
from flashlib.measure.comparison.comparing import mixes_sources
from flashlib.measure.comparison.palette import GREY
from flashlib.measure.comparison.versions import COLOURS


def over_length(title: str, rows: Sequence[Row], metric: Metric) -> Picture:
    """One number against N. Beside a measurement goes its estimate, dashed, in the same colour.

    Several bounds would hide each other and the results, so then each has a small panel below.
    """
    results, ranges = _results_and_ranges(rows, metric)
    if len(ranges) <= 1:
        figure, (panel,) = canvas(title, 4.6)
        _draw_lines(panel, rows, metric, [*results, *ranges])
    elif results:
        figure, (panel, below) = canvas(title, 7, rows=2, height_ratios=(1.8, 1))
        _draw_lines(panel, rows, metric, results, f"Below, with only a bound: {_listed(ranges)}")
        _draw_ranges(below, ranges, results, metric)
    else:
        figure, (panel,) = canvas(title, 3.4)
        figure.supxlabel(subtitle_of(rows), fontsize=10, color=GREY)
        _draw_ranges(panel, ranges, results, metric)
    if metric == "time" and mixes_sources(rows):
        warn_of_two_sources(figure)
    shows = f"A log-log chart of {METRICS[metric]} against length, for {names_of(rows)}."
    if ranges:
        shows += f" Only a lower bound is known for {_listed(ranges)}: the range above is hatched."
    return picture(figure, shows)


def draw_over_length(panel: Axes, rows: Sequence[Row], metric: Metric) -> None:
    """As `over_length`, in one panel, which has room for one bound."""
    results, ranges = _results_and_ranges(rows, metric)
    if len(ranges) <= 1:
        _draw_lines(panel, rows, metric, [*results, *ranges])
    else:
        _draw_lines(panel, rows, metric, results, f"Left out, with only a bound: {_listed(ranges)}")


def _results_and_ranges(rows: Sequence[Row], metric: Metric) -> tuple[list[Curve], list[Curve]]:
    """Versions that have the same bound share a range."""
    lines: dict[tuple[str, str], list[Row]] = collections.defaultdict(list)
    for row in rows:
        if row.reading.is_priced:
            lines[row.version, device_of(row)].append(row)
    devices = collections.Counter(version for version, _ in lines)
    results: list[Curve] = []
    ranges: dict[tuple[tuple[int, float], ...], Curve] = {}
    for (version, device), line in lines.items():
        for curve in _curves(line, metric, f" on {device}" if devices[version] > 1 else ""):
            if curve.source != "bound":
                results.append(curve)
            elif same := ranges.get(edge := tuple(curve.points.items())):
                ranges[edge] = dataclasses.replace(same, name=f"{same.name}, {curve.name}")
            else:
                ranges[edge] = curve
    return [curve for curve in results if curve.points or curve.refused], list(ranges.values())


def _listed(curves: Sequence[Curve]) -> str:
    return ", ".join(curve.name for curve in curves)


def _draw_lines(
    panel: Axes, rows: Sequence[Row], metric: Metric, curves: Sequence[Curve], note: str = ""
) -> None:
    levels = _sizes_of_hbm(rows) if metric == "footprint" else {}
    draw_curves(panel, curves, y=METRICS[metric], unit=unit_of(metric), levels=levels)
    with_lines = {curve.version for curve in curves if curve.source != "bound"}
    gaps = names_of(r for r in rows if r.version in with_lines and has_only_a_bound(r, metric))
    left_out = f"Drawn only at the lengths where we have more than a bound: {gaps}" if gaps else ""
    panel.set_title(subtitle_of(rows, left_out, note), fontsize=10, loc="left", color=GREY)


def _draw_ranges(
    space: Axes, ranges: Sequence[Curve], results: Sequence[Curve], metric: Metric
) -> None:
    """Divide `space` into a panel for each range, with the learner's kernel in each for scale."""
    figure, slot = space.figure, space.get_subplotspec()
    assert slot
    space.remove()
    kernel = [curve for curve in results if curve.name == "pallas"]
    points = [point for curve in (*ranges, *kernel) for point in curve.points.items()]
    lengths, values = sorted({n for n, _ in points}), [value for _, value in points]
    cells = slot.subgridspec(1, len(ranges))
    for n, curve in enumerate(ranges):
        panel, colour = figure.add_subplot(cells[n]), COLOURS.get(curve.version or "", GREY)
        panel.spines[["top", "right"]].set_visible(False)
        panel.set(xscale="log", xlim=(lengths[0] / 1.3, lengths[-1] * 1.3), xlabel="N (tokens)")
        panel.set(yscale="log", ylim=(min(values) / 2, max(values) * 10))
        bounds.region_above(panel, curve.points, colour)
        for line in kernel:
            dashes, _ = STYLES[line.source]
            panel.plot(*columns(line.points), dashes, color=COLOURS["pallas"], label=line.name)
            panel.legend(loc="lower right", fontsize=9, frameon=False)
        panel.set_title(f"{curve.name}: unknown", fontsize=10, fontweight="bold", color=colour)
        words = "somewhere in the\nhatching, or above"
        panel.annotate(
            words, (0.07, 0.95), xycoords="axes fraction", va="top", size=9, bbox=bounds.BACKING
        )
        count_ticks(panel.xaxis, lengths[:: max(1, len(lengths) // 2)])
        unit_ticks(panel.yaxis, unit_of(metric))
        panel.set_yticks(panel.get_yticks()[1:-1:2])
        panel.tick_params(labelleft=n == 0, labelsize=9)
        panel.set_ylabel("" if n else f"{METRICS[metric]} (estimated)")


def _sizes_of_hbm(rows: Sequence[Row]) -> dict[str, float]:
    """One for each device, though its compiler and its allocator differ in the last digit."""
    sizes = {
        device_of(row): failure.available
        for row in rows
        if (failure := row.reading.failure) and failure.kind == "HBM" and failure.available
    }
    name = "HBM of {}: {}" if mixes_devices(rows) else "HBM: {1}"
    return {name.format(device, format_bytes(size)): size for device, size in sizes.items()}


def pooled(rows: Sequence[Row]) -> Picture:
    """Times from any number of runs: a panel for each chip and pass, and a dot for each run."""
    if not (groups := _comparable(rows)):
        raise ValueError("no row has a time, so there is nothing to plot")
    title = "Every version's time; the lines pass through the median of the runs"
    figure, panels = canvas(title, 0.4 + 4.2 * len(groups), rows=len(groups))
    for panel, group in zip(panels, groups, strict=True):
        runs = collections.defaultdict(list)
        for row in group:
            runs[row.version, row.workload].append(row)
            colour = COLOURS.get(row.version, GREY)
            if not has_only_a_bound(row):
                panel.plot(row.workload.length, _seconds(row), ".", color=colour, alpha=0.4)
        draw_over_length(panel, list(map(_median, runs.values())), "time")
    if any(mixes_sources(group) for group in _by_chip_and_pass(rows)):
        warn_of_two_sources(figure)
    return picture(figure, "Log-log charts of time against length, for each chip and pass.")


def _by_chip_and_pass(rows: Sequence[Row]) -> list[list[Row]]:
    groups: dict[tuple[str, Workload], list[Row]] = collections.defaultdict(list)
    for row in rows:
        if row.reading.time:
            groups[row.reading.device, dataclasses.replace(row.workload, length=1)].append(row)
    return list(groups.values())


def _comparable(rows: Sequence[Row]) -> list[list[Row]]:
    """The compiler's times and the trace's share neither a panel nor a median."""
    groups = []
    for group in _by_chip_and_pass(rows):
        traced = [row for row in group if row.reading.time and row.reading.time.is_traced]
        others = [row for row in group if row not in traced]
        groups += [others, traced] if mixes_sources(group) else [group]
    return [group for group in groups if group]


def _seconds(row: Row) -> float:
    assert row.reading.time
    return row.reading.time.value


def _median(runs: Sequence[Row]) -> Row:
    runs = [row for row in runs if not has_only_a_bound(row)] or runs
    middle = statistics.median_low(map(_seconds, runs))
    return next(row for row in runs if _seconds(row) == middle)


def _curves(rows: Sequence[Row], metric: Metric, suffix: str = "") -> list[Curve]:
    """A version's lines, less any length that has only a bound; its bound if it has no lines."""
    points: dict[Origin, dict[int, float]] = {}
    refused = {}
    for row in rows:
        own, estimate = (getattr(r, metric, None) for r in (row.reading, row.reading.estimate))
        if own and estimate and estimate.is_bound:
            estimate = None  # beside a result, its bound tells nothing
        for number in filter(None, (own, estimate)):
            source = cast(Origin, "bound" if number.is_bound else number.origin)
            points.setdefault(source, {}).setdefault(row.workload.length, number.value)
        failure = row.reading.failure
        if metric == "footprint" and failure and failure.kind == "HBM" and failure.wanted:
            refused[row.workload.length] = failure.wanted
    version, is_traced = rows[0].version, any(row.reading.is_traced for row in rows)
    bound = points.pop("bound", None)
    points = points or {"estimated from the trace" if is_traced else "compiled": {}}
    lines = [
        Curve("" if n else version + suffix, values, source, version, {} if n else refused)
        for n, (source, values) in enumerate(points.items())
    ]
    if bound and not any(points.values()):
        return [Curve(version + suffix, bound, "bound", version)]
    return lines
