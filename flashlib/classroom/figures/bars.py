"""Bar charts of times: side by side, and as a waterfall."""

import itertools
from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flashlib.classroom.figures import bounds
from flashlib.classroom.figures.canvas import Picture, canvas, picture, write
from flashlib.classroom.figures.sources import (
    are_from_two_devices,
    are_from_two_sources,
    origins,
    warn,
)
from flashlib.classroom.tables import TWO_SOURCES
from flashlib.measure import Quantity
from flashlib.measure.comparison.palette import GREEN, GREY, INK, ORANGE, VERMILION
from flashlib.measure.comparison.versions import COLOURS

Times = Mapping[str, Quantity | None]
NOT_RIVALS = "This device's measured times and a TPU's estimated ones cannot be compared."


def time_bars(title: str, cases: Mapping[str, Times]) -> Picture:
    """A group of bars for each case, and in it a bar for each version."""
    versions = list(dict.fromkeys(name for times in cases.values() for name in times))
    figure, (panel,) = canvas(title, 1.3 + 0.3 * len(cases) * len(versions))
    height, named = 0.8 / len(versions), set()
    every_time = [time for times in cases.values() for time in times.values()]
    is_mixed = bool(_warning(every_time))
    _frame(figure, list(cases), every_time)
    for row, times in enumerate(cases.values()):
        for place, (name, time) in enumerate(times.items()):
            y = row + (place - (len(times) - 1) / 2) * height
            _bar(panel, y, time, height * 0.9, name, is_mixed, "" if name in named else name)
            if time:
                named.add(name)
    if named:
        # Outside the panel, since a bound's band crosses the whole of it.
        panel.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    return picture(figure, f"Bars of time for {' and '.join(versions)}: {'; '.join(cases)}.")


def waterfall(
    title: str, steps: Times, rivals: Times, floor: float | None, margin: float = 0
) -> Picture:
    """What each step takes off the one before, then the rivals.

    `floor` is the seconds at the chip's peak, if that is known. One that a time beats is another
    chip's, and is not drawn. A step that changes the time by less than the share `margin` is drawn
    as neither a gain nor a loss.
    """
    figure, (panel,) = canvas(title, 1.4 + 0.36 * (len(steps) + len(rivals)))
    every_time = [*steps.values(), *rivals.values()]
    is_mixed = bool(_warning(every_time))
    _frame(figure, [*steps, *rivals], every_time)
    if margin and not is_mixed:
        panel.set_xlim(right=1.12 * panel.get_xlim()[1])  # room for a step's verdict
    for row, (before, time) in enumerate(itertools.pairwise([None, *steps.values()])):
        if is_mixed or not (before and time) or before.is_bound or time.is_bound:
            _bar(panel, row, time, 0.7, "pallas", is_mixed)
            continue
        old, new = 1e3 * before.value, 1e3 * time.value
        panel.barh(row, new, 0.7, color="#E4E4E4")
        change = f"{new / old - 1:+.0%}".replace("-", "−")
        colour = VERMILION if new > old else GREEN
        if abs(new / old - 1) < margin:
            change, colour = f"{change}, too close to call", GREY
        panel.barh(row, new - old, 0.7, left=old, color=colour)
        words = f" {time.amount} ({change})"
        write(panel, max(old, new), row, words, ha="left", fontsize=9)
    for row, (name, time) in enumerate(rivals.items(), start=len(steps)):
        _bar(panel, row, time, 0.7, name, is_mixed)
    panel.axhline(len(steps) - 0.5, color=GREY, linewidth=0.8)
    if floor and all(time.value >= floor for time in every_time if time):
        panel.axvline(1e3 * floor, color=ORANGE, linewidth=2)
        write(panel, 1e3 * floor, -0.65, "the chip's peak", va="bottom", fontsize=9)
    return picture(figure, f"A waterfall of times, beside those of {', '.join(rivals)}.")


def _bar(
    panel: Axes,
    y: float,
    time: Quantity | None,
    height: float,
    version: str,
    shows_origin: bool,
    label: str = "",
) -> None:
    colour = COLOURS.get(version, GREY)
    if time is None:
        write(panel, 0, y, " no estimate", ha="left", fontsize=9, color=colour)
        return
    if time.is_bound:
        words = bounds.unknown(time, shows_origin)
        bounds.band_to_the_right(panel, y, 1e3 * time.value, height, colour, words, label)
        return
    line = "--" if time.label == "estimated" else "-"
    panel.barh(y, 1e3 * time.value, height, color=colour, edgecolor=INK, ls=line, label=label)
    write(
        panel,
        1e3 * time.value,
        y,
        f" {time if shows_origin else time.amount}",
        ha="left",
        fontsize=9,
    )


def _frame(figure: Figure, names: list[str], times: list[Quantity | None]) -> None:
    (panel,), labels = figure.axes, origins(times) or "no estimate"
    panel.set_yticks(range(len(names)), names)
    panel.set(ylim=(len(names) - 0.4, -0.6), xlabel=f"time (ms, {labels})")
    longest = max((time.value for time in times if time), default=1e-3)
    room = 1.25
    if warning := _warning(times):
        room = 1.6  # for each bar's origin
        warn(figure, warning)
    bands = [2 * time.value for time in times if time and time.is_bound]  # half the panel or more
    panel.set_xlim(0, 1e3 * max([room * longest, *bands]))
    if bands:
        panel.set_xlabel(f"{panel.get_xlabel()}\n{bounds.KEY}")


def _warning(times: list[Quantity | None]) -> str:
    found = {TWO_SOURCES: are_from_two_sources(times), NOT_RIVALS: are_from_two_devices(times)}
    return "\n".join(words for words, is_so in found.items() if is_so)
