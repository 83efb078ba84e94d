"""The bars of the scoreboard."""

import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes

from flashlib.classroom.figures import bounds
from flashlib.classroom.figures.canvas import Picture, canvas, picture, write
from flashlib.classroom.figures.charts import METRICS, Metric, unit_of, unit_ticks
from flashlib.classroom.figures.sources import (
    PANEL_WIDTH,
    SUBTITLE_WIDTH,
    has_only_a_bound,
    not_priced,
    origin_of_verdict,
    origins,
    which_device,
)
from flashlib.classroom.tables import TWO_SOURCES, from_the_trace, mixes_devices
from flashlib.measure import Quantity, Reading, Row
from flashlib.measure.chips import chip_of
from flashlib.measure.comparison.comparing import mixes_sources
from flashlib.measure.comparison.palette import GREY, INK
from flashlib.measure.comparison.versions import COLOURS

BAND_ROOM = 50  # the factor that a bound's band spans at least, to hold its words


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
    if (bounded := sum(map(has_only_a_bound, rows))) > 1:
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
    if unknown := not_priced([*rows, *long_rows]):
        findings.append(f"not priced: {unknown}")
    return "; ".join(findings) or "every version fits"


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
    panel.set_title(
        f"{METRICS[metric]}, N = {rows[0].workload.length:,}\n{in_brackets}", fontsize=10
    )
    if mark:
        panel.plot(mark, 0, "^", color=INK, clip_on=False, transform=panel.get_xaxis_transform())
    unit_ticks(panel.xaxis, unit_of(metric))
    if metric != "time":
        panel.set_xticks([2**26, 2**30, 2**34])
