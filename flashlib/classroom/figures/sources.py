"""How a figure says where its numbers came from, and what it leaves out."""

import textwrap
from collections.abc import Iterable, Sequence

from matplotlib.figure import Figure

from flashlib.classroom.figures.charts import Metric
from flashlib.classroom.tables import (
    TWO_DEVICES,
    TWO_SOURCES,
    caption_of,
    device_of,
    from_the_trace,
    mixes_devices,
)
from flashlib.measure import Quantity, Reading, Row
from flashlib.measure.comparison.comparing import mixes_sources
from flashlib.measure.comparison.palette import VERMILION
from flashlib.measure.reading import TRACE

SUBTITLE_WIDTH, PANEL_WIDTH = 95, 28  # in characters
MOST_NAMED = 3  # a sweep that runs out of time leaves gaps in every line, and a list tells nothing


def origins(quantities: Iterable[Quantity | None]) -> str:
    """The labels of several numbers in one phrase, such as "compiled or estimated"."""
    known = [quantity for quantity in quantities if quantity]
    if {q.is_traced for q in known if q.label == "estimated"} == {True, False}:
        return f"{' or '.join(sorted({q.label for q in known}))}, some from {TRACE}"
    return " or ".join(sorted({q.origin for q in known}))


def origin_of_verdict(reading: Reading) -> str:
    """Who says that the program fits, or that it does not."""
    if not reading.is_priced:
        return "not priced"
    return f"estimated from {TRACE}" if reading.is_traced else "compiled"


def are_from_two_sources(times: Iterable[Quantity | None]) -> bool:
    return mixes_sources([Reading("", time=time) for time in times])


def are_from_two_devices(times: Iterable[Quantity | None]) -> bool:
    """`price` estimates beside a measurement only for a kernel that the device cannot run."""
    return {time.label for time in times if time} >= {"measured", "estimated"}


def which_device(rows: Sequence[Row]) -> str:
    """Where each version was priced, if that was not one device."""
    if not mixes_devices(rows):
        return ""
    versions: dict[str, dict[str, None]] = {}
    for row in rows:
        if row.reading.is_priced:
            versions.setdefault(device_of(row), {})[row.version] = None
    places = [f"On {device}: {', '.join(names)}." for device, names in versions.items()]
    return " ".join([*places, TWO_DEVICES])


def subtitle_of(rows: Sequence[Row], *more: str) -> str:
    """A line that stops short would otherwise look like a version that ran out of memory."""
    unknown, failed = not_priced(rows), names_of(row for row in rows if _has_no_cross(row.reading))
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


def names_of(rows: Iterable[Row]) -> str:
    return ", ".join(dict.fromkeys(row.version for row in rows))


def not_priced(rows: Sequence[Row]) -> str:
    return names_of(row for row in rows if not row.reading.is_priced)


def has_only_a_bound(row: Row, metric: Metric = "time") -> bool:
    number: Quantity | None = getattr(row.reading, metric)
    return bool(number and number.is_bound)


def warn_of_two_sources(figure: Figure) -> None:
    warn(figure, TWO_SOURCES)


def warn(figure: Figure, words: str) -> None:
    figure.supxlabel(words, fontsize=10, fontweight="bold", color=VERMILION)
