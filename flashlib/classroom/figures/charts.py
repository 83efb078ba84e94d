"""Log-log line charts whose line styles say where the numbers came from."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from matplotlib.transforms import ScaledTranslation

from flashlib.classroom.figures import bounds
from flashlib.classroom.figures.canvas import Picture, canvas, picture
from flashlib.measure import format_bytes, format_seconds
from flashlib.measure.comparison.palette import GREY, INK
from flashlib.measure.comparison.versions import COLOURS

Unit = Literal["bytes", "seconds", "share"]
Metric = Literal["footprint", "traffic", "time"]
METRICS = {"footprint": "HBM footprint", "traffic": "HBM traffic", "time": "time"}
Origin = Literal["measured", "compiled", "estimated", "estimated from the trace", "bound", "cited"]
STYLES: dict[str, tuple[Literal["-", "--", ":"], str]] = {  # line, marker
    "measured": ("-", "o"),
    "compiled": ("-", "s"),
    "estimated": ("--", "o"),
    "estimated from the trace": ("--", "P"),
    "cited": (":", "D"),
}
BOUND = "estimated, a lower bound"
RULED_OUT = "#E4E4E4"
HEADROOM = 5  # a factor, so that the range above the highest bound shows too
FEW_LINES = 4
LABEL_GAP = 0.052  # between lines' names, as a share of the panel's height
CROSS_HEIGHT = 0.035  # as a share of the panel's height
CROSS_GAP = 0.14  # inches, between crosses that are set side by side


@dataclasses.dataclass(frozen=True)
class Curve:
    """A "bound" is not drawn as a line.

    A version's bound is the hatched range above it. Any other bound, such as the roofline, holds
    for every line in the chart, so what lies beneath it is greyed out.
    """

    name: str
    points: Mapping[int, float]
    source: Origin
    version: str | None = None  # whose colour to take, if not `name`'s
    refused: Mapping[int, float] = dataclasses.field(default_factory=dict)  # bytes wanted in vain


def lines(
    title: str,
    curves: Sequence[Curve],
    *,
    y: str,
    unit: Unit,
    x: str = "sequence length N (tokens)",
    levels: Mapping[str, float] | None = None,
    names_at_starts: bool = False,
) -> Picture:
    """`levels` are horizontal lines to compare with, such as a memory's size.

    `names_at_starts` suits rising lines that start apart and end far from the margin.
    """
    figure, (panel,) = canvas(title, 4.2)
    draw_curves(panel, curves, y=y, unit=unit, x=x, levels=levels, names_at_starts=names_at_starts)
    names = ", ".join(
        f"{c.name} ({BOUND if c.source == 'bound' else c.source})" for c in curves if c.name
    )
    return picture(figure, f"A log-log chart of {y} against {x}, for {names}.")


def draw_curves(
    panel: Axes,
    curves: Sequence[Curve],
    *,
    y: str,
    unit: Unit,
    x: str = "sequence length N (tokens)",
    levels: Mapping[str, float] | None = None,
    names_at_starts: bool = False,
) -> None:
    curves = [curve for curve in curves if curve.points or curve.refused]
    panel.set(xscale="log", yscale="log", xlabel=x, ylabel=y)
    crosses: list[Line2D] = []
    for n, curve in enumerate(curves):
        # Among many, earlier lines are drawn broader, so that they show from under an equal one.
        weight = 2.3 - 1.3 * n / (len(curves) - 1) if len(curves) > FEW_LINES else 1
        look: dict[str, Any] = {"color": _colour(curve), "markersize": 4 * weight}
        if curve.source != "bound":
            line, marker = STYLES[curve.source]
            dashes = (0, (4 / weight, 3 / weight)) if line == "--" else line
            panel.plot(
                *columns(curve.points), marker=marker, linestyle=dashes, lw=1.4 * weight, **look
            )
        look |= {"markersize": 7 * weight**0.7, "markeredgewidth": 1.5 * weight}
        for length, wanted in curve.refused.items():
            crosses += panel.plot(length, wanted, "x", **look)
    for name, level in (levels or {}).items():
        panel.axhline(level, color=GREY, linewidth=1)
        panel.annotate(
            name,
            (0.01, level),
            xycoords=("axes fraction", "data"),
            xytext=(0, 2),
            textcoords="offset points",
            ha="left",
            va="bottom",
            color=GREY,
            fontsize=9,
        )
    count_ticks(panel.xaxis, sorted({n for c in curves for n in (*c.points, *c.refused)}))
    in_margin = _draw_bounds(panel, curves)
    unit_ticks(panel.yaxis, unit)
    panel.grid(alpha=0.25)
    if len(curves) <= FEW_LINES:
        _set_apart(panel, crosses)
    named = [curve for curve in in_margin if names_at_starts and curve.points]
    for curve in named:
        _name_at_start(panel, curve)
    _name_the_lines(panel, [curve for curve in in_margin if curve not in named])
    _key(panel, curves)


def is_range(curve: Curve) -> bool:
    """Whether the curve is one version's bound."""
    return curve.source == "bound" and bool(curve.version or curve.name in COLOURS)


def _is_floor(curve: Curve) -> bool:
    return curve.source == "bound" and not is_range(curve)


def _draw_bounds(panel: Axes, curves: Sequence[Curve]) -> list[Curve]:
    """Returns the curves that are still to be named."""
    limits = [curve for curve in curves if curve.source == "bound" and curve.points]
    if not limits:
        return list(curves)
    ranges = [curve for curve in limits if is_range(curve)]
    panel.update_datalim([point for curve in limits for point in curve.points.items()])
    factors = (HEADROOM, 1 / HEADROOM) if len(ranges) > 1 else (HEADROOM,)  # and room for the key
    for curve, factor in itertools.product(ranges, factors):
        panel.update_datalim([(n, factor * value) for n, value in curve.points.items()])
    panel.autoscale_view()
    panel.set_autoscale_on(False)
    for curve in limits:
        if is_range(curve):
            bounds.region_above(panel, curve.points, _colour(curve))
        else:
            panel.fill_between(*columns(curve.points), panel.get_ylim()[0], color=RULED_OUT)
    if len(ranges) != 1:
        return list(curves)
    # In the margin, level with its bound, the name would take a rank among the results.
    (lone,) = ranges
    words = f"{lone.name or lone.version}: somewhere in\nthe hatching, or above"
    place: dict[str, Any] = {"ha": "left", "va": "top", "transform": panel.get_xaxis_transform()}
    bounds.name_the_range(panel, 1.1 * min(lone.points), 0.97, words, _colour(lone), **place)
    return [curve for curve in curves if curve is not lone]


def count_ticks(axis: Axis, counts: Sequence[int]) -> None:
    axis.set_ticks(counts, [f"{n:,}" for n in counts])
    axis.set_minor_locator(NullLocator())


def unit_of(metric: Metric) -> Unit:
    return "seconds" if metric == "time" else "bytes"


def unit_ticks(axis: Axis, unit: Unit) -> None:
    low, high = axis.get_view_interval()
    if unit == "bytes":
        base, between = 4 if high > 40 * low else 2, (1, 1.5) if high < 8 * low else (1,)
        axis.set_major_locator(LogLocator(base, between, numticks=12))
    else:
        axis.set_major_locator(
            LogLocator(subs=(1,) if high > 200 * low else (1, 2, 5), numticks=12)
        )
    show = {"bytes": format_bytes, "seconds": format_seconds, "share": _format_share}[unit]
    axis.set_major_formatter(FuncFormatter(lambda value, _: show(value)))
    axis.set_minor_locator(NullLocator())


def _format_share(share: float) -> str:
    return f"{100 * share:g}%"


def _colour(curve: Curve) -> str:
    return COLOURS.get(curve.version or curve.name, INK)


def columns(points: Mapping[int, float]) -> tuple[list[int], list[float]]:
    return sorted(points), [points[n] for n in sorted(points)]


def _set_apart(panel: Axes, crosses: Sequence[Line2D]) -> None:
    """Move crosses that would hide each other to either side. Their heights stay true."""
    near = CROSS_HEIGHT * np.ptp(np.log(panel.get_ylim()))
    places = [np.log(np.ravel(cross.get_xydata())) for cross in crosses]
    for n, (x, y) in enumerate(places):
        crowd = [m for m, place in enumerate(places) if place[0] == x and abs(place[1] - y) < near]
        shift = CROSS_GAP * (crowd.index(n) - (len(crowd) - 1) / 2)
        sideways = ScaledTranslation(shift, 0, panel.figure.dpi_scale_trans)
        crosses[n].set_transform(panel.transData + sideways)


def _name_at_start(panel: Axes, curve: Curve) -> None:
    """Write the name beside the first point, where a rising line leaves room beneath it."""
    start = min(curve.points.items())
    panel.annotate(curve.name, start, (8, -5), textcoords="offset points", **_lettering(curve))


def _name_the_lines(panel: Axes, curves: Sequence[Curve]) -> None:
    """Write each name in the margin, level with its line's end but clear of the other names."""
    low, high = np.log(panel.get_ylim())
    ends = [(max({**c.points, **c.refused}.items()), c) for c in curves if c.name]
    last = max((n for (n, _), _ in ends), default=0)
    if len(ends) <= 2:  # there is room to name a line that stops short where it stops
        for end, curve in [entry for entry in ends if entry[0][0] < last]:
            panel.annotate(
                curve.name,
                end,
                (-8, 3),
                textcoords="offset points",
                ha="right",
                **_lettering(curve),
            )
            ends.remove((end, curve))
    ends.sort(key=lambda end: end[0][1])
    wanted = [(np.log(value) - low) / (high - low) for (_, value), _ in ends]
    heights = list(itertools.accumulate(wanted, lambda below, own: max(own, below + LABEL_GAP)))
    for rank, (height, (end, curve)) in enumerate(zip(heights, ends, strict=True)):
        place = (1.02, min(height, 1 - (len(ends) - 1 - rank) * LABEL_GAP))
        leader = {
            "arrowstyle": "-",
            "color": "#CCCCCC",
            "lw": 0.6,
            "relpos": (0, 0.5),
            "shrinkB": 5,
        }
        panel.annotate(
            # A line that stops short is named low down, where it would pass for the best.
            curve.name if end[0] == last else f"{curve.name} (to {end[0]:,})",
            end,
            place,
            textcoords="axes fraction",
            arrowprops=leader,
            **_lettering(curve),
        )


def _lettering(curve: Curve) -> dict[str, Any]:
    return {"color": _colour(curve), "va": "center", "fontweight": "bold", "fontsize": 9.5}


def _key(panel: Axes, curves: Sequence[Curve]) -> None:
    handles: list[Artist] = [
        Line2D([], [], linestyle=line, marker=marker, color=INK, markersize=4, label=source)
        for source, (line, marker) in STYLES.items()
        if any(curve.source == source for curve in curves)
    ]
    if ranges := [curve for curve in curves if is_range(curve)]:
        label = "only a lower bound\n(estimated)"
        handles.append(Patch(label=label, **bounds.hatching(GREY)))
    if any(_is_floor(curve) for curve in curves):
        handles.append(Patch(color=RULED_OUT, label="ruled out by a lower bound (estimated)"))
    if any(curve.refused for curve in curves):
        handles.append(Line2D([], [], linestyle="", marker="x", color=INK, label="out of memory"))
    if handles:
        look: dict[str, Any] = {"fontsize": 9, "handlelength": 3, "edgecolor": "none"}
        look["loc"] = "lower right" if len(ranges) == 1 else "best"  # clear of a lone range
        panel.legend(handles=handles, frameon=bool(ranges), **look)
