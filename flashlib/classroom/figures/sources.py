"""How a figure says where its numbers came from."""

from collections.abc import Iterable

from matplotlib.figure import Figure

from flashlib.classroom.figures.canvas import VERMILION
from flashlib.classroom.tables import TWO_SOURCES
from flashlib.measure import Quantity, Reading
from flashlib.measure.comparison import mixes_sources
from flashlib.measure.reading import TRACE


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


def warn_of_two_sources(figure: Figure) -> None:
    figure.supxlabel(TWO_SOURCES, fontsize=10, fontweight="bold", color=VERMILION)
