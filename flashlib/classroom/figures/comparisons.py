"""Figures that set the versions of attention side by side."""

import collections
import dataclasses
import statistics
import textwrap
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, cast

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from flashlib.classroom.figures import bounds
from flashlib.classroom.figures.canvas import Picture, canvas, picture, write
from flashlib.classroom.figures.charts import (
    STYLES,
    Curve,
    Origin,
    Unit,
    columns,
    count_ticks,
    draw_curves,
    unit_ticks,
)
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
from flashlib.measure.chips import Chip, chip_of, find_chip
from flashlib.measure.comparison.comparing import mixes_sources
from flashlib.measure.comparison.palette import GREY, INK
from flashlib.measure.comparison.versions import COLOURS

Metric = Literal["footprint", "traffic", "time"]
NAMES = {"footprint": "HBM footprint", "traffic": "HBM traffic", "time": "time"}
SUBTITLE_WIDTH, PANEL_WIDTH = 95, 28  # in characters
BAND_ROOM = 50  # the factor that a bound's band spans at least, to hold its words
SAME_BAND = 1.3  # bands whose intensities are within this factor would overlap
MOST_NAMED = 3  # a sweep that runs out of time leaves gaps in every line, and a list tells nothing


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
        figure.supxlabel(_subtitle(rows), fontsize=10, color=GREY)
        _draw_ranges(panel, ranges, results, metric)
    if metric == "time" and mixes_sources(rows):
        warn_of_two_sources(figure)
    shows = f"A log-log chart of {NAMES[metric]} against length, for {_names(rows)}."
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
    draw_curves(panel, curves, y=NAMES[metric], unit=_unit(metric), levels=levels)
    with_lines = {curve.version for curve in curves if curve.source != "bound"}
    gaps = _names(r for r in rows if r.version in with_lines and _has_only_a_bound(r, metric))
    left_out = f"Drawn only at the lengths where we have more than a bound: {gaps}" if gaps else ""
    panel.set_title(_subtitle(rows, left_out, note), fontsize=10, loc="left", color=GREY)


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
        unit_ticks(panel.yaxis, _unit(metric))
        panel.set_yticks(panel.get_yticks()[1:-1:2])
        panel.tick_params(labelleft=n == 0, labelsize=9)
        panel.set_ylabel("" if n else f"{NAMES[metric]} (estimated)")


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
            if not _has_only_a_bound(row):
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


def _has_only_a_bound(row: Row, metric: Metric = "time") -> bool:
    number: Quantity | None = getattr(row.reading, metric)
    return bool(number and number.is_bound)


def _median(runs: Sequence[Row]) -> Row:
    runs = [row for row in runs if not _has_only_a_bound(row)] or runs
    middle = statistics.median_low(map(_seconds, runs))
    return next(row for row in runs if _seconds(row) == middle)


def _unit(metric: Metric) -> Unit:
    return "seconds" if metric == "time" else "bytes"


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
    places = [place for row in rows if (place := _place(row))]
    # A band must reach well below the slowest dot, or it would seem to promise that speed.
    lowest = [place.speed / (8 if place.time.is_bound else 1.5) for place in places]
    has_bands = any(place.time.is_bound for place in places)
    depth = 100 if has_bands else 30
    panel.set_ylim(min([spec.peak_flops / 1e12 / depth, *lowest]), spec.peak_flops / 6e11)
    _draw_dots(panel, [place for place in places if not place.time.is_bound])
    _draw_bands(panel, spec, [place for place in places if place.time.is_bound])
    write(
        panel,
        spec.ridge * 1.05,
        spec.peak_flops / 7.5e11,
        f"the ridge, and the peak: {spec.peak_flops / 1e12:.0f} TFLOP/s",
        ha="left",
        color=GREY,
    )
    if any(row.reading.time and row.reading.time.label == "measured" for row in rows):
        panel.set_xlabel("intensity (FLOPs per byte of HBM traffic, estimated)")
    elsewhere = f"{_names(others)} on {' and '.join(dict.fromkeys(map(device_of, others)))}"
    left_out = f"Left out, since the roof is a {spec.name}'s: {elsewhere}" if others else ""
    key = bounds.ROOF_KEY if has_bands else ""
    subtitle = f"N = {rows[0].workload.length:,}, {_subtitle(rows, left_out, key)}"
    panel.set_title(subtitle, fontsize=10, loc="left", color=GREY)
    if mixes_sources(rows):
        warn_of_two_sources(figure)
    shows = "The chip's roofline, with a point for each version by its intensity and its speed."
    if has_bands:
        shows += " A version with only a bound is a hatched band from the roof to the bottom."
    return picture(figure, shows)


class _Place(NamedTuple):
    version: str
    intensity: float
    speed: float  # in TFLOP/s; a ceiling if the time is a bound
    time: Quantity


def _place(row: Row) -> _Place | None:
    time, traffic, flops = row.reading.time, row.reading.traffic, row.workload.least.flops
    if not (time and traffic):
        return None
    return _Place(row.version, flops / traffic.value, flops / time.value / 1e12, time)


def _draw_dots(panel: Axes, places: Sequence[_Place]) -> None:
    handles = []
    for n, place in enumerate(places):
        colour, label = COLOURS[place.version], f"{place.version} ({place.time.origin})"
        size = 19 - 10 * n / max(len(places) - 1, 1)  # so that one shows from under another
        panel.plot(place.intensity, place.speed, "o", color=colour, markersize=size)
        handles.append(Line2D([], [], linestyle="", marker="o", color=colour, label=label))
    if handles:
        panel.legend(handles=handles, loc="center right", fontsize=9, edgecolor="none")


def _draw_bands(panel: Axes, chip: Chip, places: Sequence[_Place]) -> None:
    crowds: list[list[_Place]] = []
    for place in sorted(places, key=lambda place: place.intensity):
        if not crowds or place.intensity > SAME_BAND * crowds[-1][-1].intensity:
            crowds.append([])
        crowds[-1].append(place)
    for crowd in crowds:
        members = [place for place in places if place in crowd]  # in the rows' order
        colour, ends = COLOURS[members[0].version], (crowd[0].intensity, crowd[-1].intensity)
        bounds.band_under_the_roof(panel, chip, ends, max(p.speed for p in crowd), colour)
        names = textwrap.fill(", ".join(place.version for place in members), PANEL_WIDTH)
        words = f"{names}:\nsomewhere in this band"
        foot = panel.get_xaxis_transform()
        bounds.name_the_range(panel, ends[0], 0.06, words, colour, va="bottom", transform=foot)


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
    height, widths = 1.9 + 0.36 * len(rows), (1, 1, 1.15)
    figure, panels = canvas(f"Scoreboard: {title}", height, widths, sharey=True)
    _bars(panels[0], rows, "footprint", (2**25, 2**37))
    _bars(panels[1], long_rows, "footprint", (2**25, 2**37))
    _bars(panels[2], rows, "time", (5e-4, 0.2))
    panels[0].set_yticks(range(len(rows)), [row.version for row in rows])
    panels[0].set_ylim(len(rows) - 0.4, -0.6)
    lines = ["Log scales. ▲ marks the least possible."]
    if (bounded := sum(map(_has_only_a_bound, rows))) > 1:
        lines[0] += " We do not know which of the hatched versions is the fastest."
    lines.append(bounds.KEY if bounded else "")
    lines += [from_the_trace([*rows, *long_rows]), TWO_SOURCES if mixes_sources(rows) else ""]
    lines.append(textwrap.fill(which_device(rows), SUBTITLE_WIDTH))
    figure.supxlabel("\n".join(filter(None, lines)), fontsize=9, color=GREY)
    shows = "Bars of each version's HBM footprint at two lengths, and of its time."
    if bounded:
        shows += " A time with only a lower bound is a hatched band, open to the right."
    return picture(figure, shows)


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
    numbers: list[Quantity | None] = [getattr(row.reading, metric) for row in rows]
    known = [number for number in numbers if number]
    mark = _least(rows, metric)
    low = min([limits[0], *(v / 2 for v in (*(n.value for n in known), mark) if v)])
    high = max([limits[1], *(n.value * (BAND_ROOM if n.is_bound else 8) for n in known)])
    panel.set(xscale="log", xlim=(low, high))
    for y, (row, number) in enumerate(zip(rows, numbers, strict=True)):
        colour = COLOURS[row.version]
        if number and number.is_bound:
            bounds.band_to_the_right(panel, y, number.value, 0.65, colour, bounds.unknown(number))
        elif number:
            edge, line = (INK, "--") if number.label == "estimated" else (colour, "-")
            panel.barh(y, number.value, 0.65, color=colour, edgecolor=edge, linestyle=line)
            write(panel, number.value * 1.15, y, number.amount, ha="left", fontsize=9)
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
    labels = origins(numbers) or " or ".join(sorted(verdicts)) or "not priced"
    if len(known) > 1 and all(number.is_bound for number in known):
        labels += " bounds: not a ranking"
    in_brackets = textwrap.fill(f"({labels})", PANEL_WIDTH)
    panel.set_title(f"{NAMES[metric]}, N = {rows[0].workload.length:,}\n{in_brackets}", fontsize=10)
    if mark:
        panel.plot(mark, 0, "^", color=INK, clip_on=False, transform=panel.get_xaxis_transform())
    unit_ticks(panel.xaxis, _unit(metric))
    if metric != "time":
        panel.set_xticks([2**26, 2**30, 2**34])
