"""A chip's roofline, with programs beneath it."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter

from flashlib.classroom.figures import bounds
from flashlib.classroom.figures.canvas import Picture, canvas, picture, write
from flashlib.classroom.figures.sources import (
    PANEL_WIDTH,
    names_of,
    subtitle_of,
    warn_of_two_sources,
)
from flashlib.classroom.tables import device_of
from flashlib.measure import CHIPS, Quantity, Row
from flashlib.measure.chips import Chip, chip_of, find_chip
from flashlib.measure.comparison.comparing import mixes_sources
from flashlib.measure.comparison.palette import BLUE, GREY, INK
from flashlib.measure.comparison.versions import COLOURS

SAME_BAND = 1.3  # bands whose intensities are within this factor would overlap


def _draw_roof(panel: Axes, spec: Chip, low: float, high: float) -> None:
    """The roofline in TFLOP/s, between two intensities."""
    x = np.array([low, spec.ridge, high])
    panel.loglog(x, np.minimum(x * spec.hbm_rate, spec.peak_flops) / 1e12, color=INK, linewidth=2)
    panel.axvline(spec.ridge, color=GREY, linewidth=0.8)
    panel.set(
        xlim=(low, high),
        xlabel="intensity (FLOPs per byte of HBM traffic)",
        ylabel="speed (TFLOP/s)",
    )
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    panel.grid(alpha=0.25)


def roofline(intensities: Mapping[str, float], chip: str = "v5e") -> Picture:
    """Programs, by their FLOPs per byte, each as the band of speeds that the chip allows it."""
    spec = find_chip(chip)
    figure, (panel,) = canvas(
        f"Below {spec.ridge:.0f} FLOPs a byte, a {chip} waits for its memory", 4.4
    )
    _draw_roof(panel, spec, 0.08, 3e4)
    panel.set_ylim(0.008, 3000)
    panel.set_title(bounds.ROOF_KEY, fontsize=10, loc="left", color=GREY)
    for name, intensity in intensities.items():
        speed = min(intensity * spec.hbm_rate, spec.peak_flops)
        bounds.band_under_the_roof(panel, spec, (intensity, intensity), speed / 1e12, BLUE)
        share = 100 * speed / spec.peak_flops
        text = f"{name}\nat most {share:.3g}% of peak"
        panel.annotate(
            text,
            (intensity, speed / 1e12),
            (10, -14),
            textcoords="offset points",
            va="top",
            color=BLUE,
            bbox=bounds.BACKING,
        )
    write(panel, spec.ridge / 1.2, 1000, "← memory-bound", ha="right", color=GREY)
    write(panel, spec.ridge * 1.2, 1000, "compute-bound →", ha="left", color=GREY)
    shows = "A roof rises, then runs flat. A band of possible speeds hangs from it for"
    return picture(figure, f"{shows}: {', '.join(intensities)}.")


def rooflines(title: str, rows: Sequence[Row]) -> Picture:
    """Where each version sits under the roof. Only the arithmetic that attention needs counts.

    The roof is that of the first row's chip, of those that we know.
    """
    known = [device_of(row) for row in rows if chip_of(row.reading.device)]
    if not known:
        return _no_roof(rows)
    spec = find_chip(known[0])
    others = [row for row in rows if device_of(row) != spec.name]
    rows = [row for row in rows if device_of(row) == spec.name]
    figure, (panel,) = canvas(f"The roof of a {spec.name}" if others else title, 4.2)
    _draw_roof(panel, spec, 20, 2e4)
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
    elsewhere = f"{names_of(others)} on {' and '.join(dict.fromkeys(map(device_of, others)))}"
    left_out = f"Left out, since the roof is a {spec.name}'s: {elsewhere}" if others else ""
    key = bounds.ROOF_KEY if has_bands else ""
    subtitle = f"N = {rows[0].workload.length:,}, {subtitle_of(rows, left_out, key)}"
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
