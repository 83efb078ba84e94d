"""Figures that set the versions of attention side by side."""

import collections
import dataclasses
import statistics
import textwrap
from collections.abc import Iterable, Sequence
from typing import Literal, cast

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from flashlib.classroom.figures.canvas import Picture, canvas, picture, write
from flashlib.classroom.figures.charts import Curve, Origin, Unit, draw_curves, unit_ticks
from flashlib.classroom.figures.hardware import draw_roof
from flashlib.classroom.figures.sources import (
    origin_of_verdict,
    origins,
    warn_of_two_sources,
    which_device,
)
from flashlib.classroom.tables import (
    TWO_SOURCES,
    caption_of,
    device_of,
    from_the_trace,
    mixes_devices,
)
from flashlib.measure import CHIPS, Quantity, Reading, Row, Workload, format_bytes
from flashlib.measure.chips import chip_of, find_chip
from flashlib.measure.comparison.comparing import mixes_sources
from flashlib.measure.comparison.palette import GREY, INK
from flashlib.measure.comparison.versions import COLOURS

Metric = Literal["footprint", "traffic", "time"]
NAMES = {"footprint": "HBM footprint", "traffic": "HBM traffic", "time": "time"}
SUBTITLE_WIDTH, PANEL_WIDTH = 95, 28  # in characters
MOST_NAMED = 3  # a sweep that runs out of time leaves gaps in every line, and a list tells nothing


def over_length(title: str, rows: Sequence[Row], metric: Metric) -> Picture:
    """One figure against N. Beside a measurement goes its estimate, dashed, in the same colour."""
    figure, (panel,) = canvas(title, 4.6)
    draw_over_length(panel, rows, metric)
    if metric == "time" and mixes_sources(rows):
        warn_of_two_sources(figure)
    return picture(
        figure, f"A log-log chart of {NAMES[metric]} against length, for {_names(rows)}."
    )


def draw_over_length(panel: Axes, rows: Sequence[Row], metric: Metric) -> None:
    lines: dict[tuple[str, str], list[Row]] = collections.defaultdict(list)
    for row in rows:
        if row.reading.is_priced:
            lines[row.version, device_of(row)].append(row)
    devices = collections.Counter(version for version, _ in lines)
    curves = [
        curve
        for (version, device), line in lines.items()
        for curve in _curves(line, metric, f" on {device}" if devices[version] > 1 else "")
    ]
    levels = _sizes_of_hbm(rows) if metric == "footprint" else {}
    draw_curves(panel, curves, y=NAMES[metric], unit=_unit(metric), levels=levels)
    panel.set_title(_subtitle(rows), fontsize=10, loc="left", color=GREY)


def _sizes_of_hbm(rows: Sequence[Row]) -> dict[str, float]:
    """One for each device, though its compiler and its allocator differ in the last digit."""
    sizes = {
        device_of(row): failure.available
        for row in rows
        if (failure := row.reading.failure) and failure.kind == "HBM" and failure.available
    }
    name = "HBM of {}: {}" if mixes_devices(rows) else "HBM: {1}"
    return {name.format(device, format_bytes(size)): size for device, size in sizes.items()}


def _subtitle(rows: Sequence[Row], *more: str) -> str:
    """A line that stops short would otherwise look like a version that ran out of memory."""
    unknown, failed = _not_priced(rows), _names(row for row in rows if _has_no_cross(row.reading))
    if len({row.version for row in rows if not row.reading.is_priced}) > MOST_NAMED:
        unknown = "some lengths of several versions"
    lines = [
        caption_of(rows),
        which_device(rows),
        from_the_trace(rows),
        f"Left out where not priced: {unknown}" if unknown else "",
        f"Left out where it could not run: {failed}" if failed else "",
        *more,
    ]
    return "\n".join(textwrap.fill(line, SUBTITLE_WIDTH) for line in lines if line)


def _has_no_cross(reading: Reading) -> bool:
    failure = reading.failure
    return bool(failure and reading.is_priced and not (failure.kind == "HBM" and failure.wanted))


def _names(rows: Iterable[Row]) -> str:
    return ", ".join(dict.fromkeys(row.version for row in rows))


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
        traced = [row for row in group if row.reading.is_traced]
        others = [row for row in group if not row.reading.is_traced]
        groups += [others, traced] if mixes_sources(group) else [group]
    return [group for group in groups if group]


def _seconds(row: Row) -> float:
    assert row.reading.time
    return row.reading.time.value


def _median(runs: Sequence[Row]) -> Row:
    middle = statistics.median_low(map(_seconds, runs))
    return next(row for row in runs if _seconds(row) == middle)


def _unit(metric: Metric) -> Unit:
    return "seconds" if metric == "time" else "bytes"


def _curves(rows: Sequence[Row], metric: Metric, suffix: str = "") -> list[Curve]:
    points: dict[Origin, dict[int, float]] = {}
    refused = {}
    for row in rows:
        for reading in filter(None, (row.reading, row.reading.estimate)):
            if figure := getattr(reading, metric):
                source = cast(Origin, "bound" if figure.is_bound else figure.origin)
                points.setdefault(source, {}).setdefault(row.workload.length, figure.value)
        failure = row.reading.failure
        if metric == "footprint" and failure and failure.kind == "HBM" and failure.wanted:
            refused[row.workload.length] = failure.wanted
    for source in ("estimated", "estimated from the trace"):
        if source in points and "bound" in points:  # a bound is an estimate too: draw one line
            points[source] |= points.pop("bound")
    version, is_traced = rows[0].version, any(row.reading.is_traced for row in rows)
    points = points or {"estimated from the trace" if is_traced else "compiled": {}}
    return [
        Curve("" if n else version + suffix, values, source, version, {} if n else refused)
        for n, (source, values) in enumerate(points.items())
    ]


def rooflines(title: str, rows: Sequence[Row], chip: str = "v5e") -> Picture:
    """Where each version sits under the roof. Only the arithmetic that attention needs counts.

    The roof is that of the rows' chip. `chip` chooses only where they are from several.
    """
    find_chip(chip)
    known = [device_of(row) for row in rows if chip_of(row.reading.device)]
    if not known:
        return _no_roof(rows)
    spec = find_chip(chip if chip in known else known[0])
    others = [row for row in rows if device_of(row) != spec.name]
    rows = [row for row in rows if device_of(row) == spec.name]
    figure, (panel,) = canvas(f"The roof of a {spec.name}" if others else title, 4.2)
    draw_roof(panel, spec, 20, 2e4)
    handles: list[Line2D] = []
    speeds = [spec.peak_flops / 3e13]
    for row in rows:
        time, traffic, flops = row.reading.time, row.reading.traffic, row.workload.least.flops
        if time and traffic:
            origin = f"at best, {time.origin}" if time.is_bound else time.origin
            label = f"{row.version} ({origin})"
            marker, size = "v" if time.is_bound else "o", 19 - 1.7 * len(handles)
            colour = COLOURS[row.version]
            speed = flops / time.value / 1e12
            panel.plot(flops / traffic.value, speed, marker, color=colour, markersize=size)
            speeds.append(speed / 1.5)  # with room for the marker
            handles.append(Line2D([], [], linestyle="", marker=marker, color=colour, label=label))
    write(
        panel,
        spec.ridge * 1.05,
        spec.peak_flops / 7.5e11,
        f"the ridge, and the peak: {spec.peak_flops / 1e12:.0f} TFLOP/s",
        ha="left",
        color=GREY,
    )
    panel.legend(handles=handles, loc="lower right", fontsize=9, edgecolor="none")
    panel.set_ylim(min(speeds), spec.peak_flops / 6e11)
    if any(row.reading.time and row.reading.time.label == "measured" for row in rows):
        panel.set_xlabel("intensity (FLOPs per byte of HBM traffic, estimated)")
    elsewhere = f"{_names(others)} on {' and '.join(dict.fromkeys(map(device_of, others)))}"
    left_out = f"Left out, since the roof is a {spec.name}'s: {elsewhere}" if others else ""
    subtitle = f"N = {rows[0].workload.length:,}, {_subtitle(rows, left_out)}"
    panel.set_title(subtitle, fontsize=10, loc="left", color=GREY)
    if mixes_sources(rows):
        warn_of_two_sources(figure)
    return picture(
        figure, "The chip's roofline, with a point for each version by its intensity and its speed."
    )


def _no_roof(rows: Sequence[Row]) -> Picture:
    devices = " and ".join(dict.fromkeys(map(device_of, rows)))
    figure, (panel,) = canvas(f"There is no roofline for {devices}", 0.9)
    cause = f"We know the roof, and estimate the traffic, only on a {' or a '.join(CHIPS)}."
    panel.axis("off")
    write(panel, 0, 0.5, cause, ha="left", color=GREY)
    return picture(figure, cause)


def scoreboard_bars(rows: Sequence[Row], long_rows: Sequence[Row]) -> Picture:
    """The scoreboard: the footprint at two lengths, and the time at the shorter."""
    title = _findings(rows, long_rows)
    figure, panels = canvas(f"Scoreboard: {title}", 1.7 + 0.36 * len(rows), (1, 1, 1), sharey=True)
    _bars(panels[0], rows, "footprint", (2**25, 2**37))
    _bars(panels[1], long_rows, "footprint", (2**25, 2**37))
    _bars(panels[2], rows, "time", (5e-4, 0.2))
    panels[0].set_yticks(range(len(rows)), [row.version for row in rows])
    panels[0].set_ylim(len(rows) - 0.4, -0.6)
    key = "Log scales. ▲ marks the least possible. A hollow bar is only a lower bound."
    lines = [key, from_the_trace([*rows, *long_rows]), TWO_SOURCES if mixes_sources(rows) else ""]
    lines.append(textwrap.fill(which_device(rows), SUBTITLE_WIDTH))
    figure.supxlabel("\n".join(filter(None, lines)), fontsize=9, color=GREY)
    return picture(figure, "Bars of each version's HBM footprint at two lengths, and of its time.")


def _findings(rows: Sequence[Row], long_rows: Sequence[Row]) -> str:
    findings = []
    first, last = rows[0].reading.footprint, rows[-1].reading.footprint
    if first and last and first.value > 2 * last.value and not mixes_devices(rows):
        findings.append(f"{rows[-1].version} needs 1/{first.value / last.value:.0f} of naive's HBM")
    if unable := [
        row.version for row in long_rows if row.reading.failure and row.reading.is_priced
    ]:
        findings.append(
            f"{' and '.join(unable)} cannot run {long_rows[0].workload.length:,} tokens"
        )
    if unknown := _not_priced([*rows, *long_rows]):
        findings.append(f"not priced: {unknown}")
    return "; ".join(findings) or "every version fits"


def _not_priced(rows: Sequence[Row]) -> str:
    return _names(row for row in rows if not row.reading.is_priced)


def _why_no_bar(reading: Reading) -> str:
    if not reading.failure:
        return "no estimate"
    words = " of ".join(reading.failure.summary.split(" of ")[:2])  # without what is available
    return f"{words}\n({origin_of_verdict(reading)})" if reading.is_traced else words


def _least(rows: Sequence[Row], metric: Metric) -> float | None:
    """No time is the least on a chip that we do not know, or on two devices at once."""
    least, chip = rows[0].workload.least, chip_of(rows[0].reading.device)
    if metric != "time":
        return least.traffic
    return chip.floor(least.flops, least.traffic) if chip and not mixes_devices(rows) else None


def _bars(panel: Axes, rows: Sequence[Row], metric: Metric, limits: tuple[float, float]) -> None:
    figures: list[Quantity | None] = [getattr(row.reading, metric) for row in rows]
    values = [figure.value for figure in figures if figure]
    mark = _least(rows, metric)
    low = min([limits[0], *(v / 2 for v in (*values, mark) if v)])
    high = max([limits[1], *(v * 8 for v in values)])
    panel.set(xscale="log", xlim=(low, high))
    for y, (row, figure) in enumerate(zip(rows, figures, strict=True)):
        colour = COLOURS[row.version]
        if figure:
            is_estimate = figure.label == "estimated"
            fill = "white" if figure.is_bound else colour
            panel.barh(
                y,
                figure.value,
                0.65,
                color=fill,
                edgecolor=INK if is_estimate and not figure.is_bound else colour,
                linestyle="--" if is_estimate else "-",
            )
            write(panel, figure.value * 1.15, y, figure.amount, ha="left", fontsize=9)
        else:
            write(
                panel,
                low * 1.2,
                y,
                _why_no_bar(row.reading),
                ha="left",
                color=colour,
                fontsize=9,
                fontweight="bold",
            )
    verdicts = {origin_of_verdict(row.reading) for row in rows if row.reading.is_priced}
    labels = origins(figures) or " or ".join(sorted(verdicts)) or "not priced"
    in_brackets = textwrap.fill(f"({labels})", PANEL_WIDTH)
    panel.set_title(f"{NAMES[metric]}, N = {rows[0].workload.length:,}\n{in_brackets}", fontsize=10)
    if mark:
        panel.plot(mark, 0, "^", color=INK, clip_on=False, transform=panel.get_xaxis_transform())
    unit_ticks(panel.xaxis, _unit(metric))
    if metric != "time":
        panel.set_xticks([2**26, 2**30, 2**34])
