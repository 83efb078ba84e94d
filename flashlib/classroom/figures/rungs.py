"""The ladder: naive, tiled and kernel as others measured them on a TPU, and the learner's rungs."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes

from flashlib.classroom.figures.canvas import Picture, canvas, picture, write
from flashlib.classroom.figures.names import colours_of
from flashlib.classroom.figures.sources import refusals, wrapped
from flashlib.measure import Quantity, Reading, Row, published
from flashlib.measure.comparison.palette import GREY, INK

CITED_NAMES = {"naive": "naive", "tiled": "tiled", "pallas": "kernel"}  # by the version's colour
GAP = 0.5  # in rungs, between the cited ones and the learner's
ROOM_FOR_LABELS = 1.6  # times the longest bar


class Rung(NamedTuple):
    name: str
    version: str
    reading: Reading
    y: float


def ladder(yours: Sequence[Row] = ()) -> Picture:
    """HBM and time of three versions, as tokamax's authors measured them on a v6e.

    `yours` are priced on the same job, `published.LADDER_JOB`, and go below them. With gradients
    they stand alone, since only the forward pass was published for all three.
    """
    gradients = any(row.workload.gradients for row in yours)
    cited = {} if gradients else published.ladder()
    rungs = [Rung(CITED_NAMES[v], v, reading, y) for y, (v, reading) in enumerate(cited.items())]
    rungs += [
        Rung(f"your {row.version}", row.version, row.reading, len(cited) + GAP + y)
        for y, row in enumerate(yours)
    ]
    job = published.LADDER_JOB
    footnote = wrapped(
        f"Causal attention on a TPU v6e, in bf16{', with gradients' if gradients else ''}: "
        f"batch {job.batch}, {job.heads} heads of {job.dim}, {job.length:,} tokens.",
        "Cited: measured on a real chip by the authors of tokamax." if cited else "",
        *refusals(yours),
    )
    height = 1.3 + 0.33 * len(rungs) + 0.17 * footnote.count("\n")
    figure, panels = canvas(_finding(yours), height, (1, 1), sharey=True)
    _bars(panels[0], rungs, "footprint", "HBM (GiB)", 2**30)
    _bars(panels[1], rungs, "time", "time (ms)", 1e-3)
    panels[0].set_yticks([rung.y for rung in rungs], [rung.name for rung in rungs])
    panels[0].set_ylim(rungs[-1].y + 0.6, rungs[0].y - 0.6)
    figure.supxlabel(footnote, fontsize=9, color=GREY)
    shown = [
        f"{name}: {reading.footprint} and {reading.time}"
        for name, _, reading, _ in rungs
        if reading.footprint and reading.time
    ]
    return picture(figure, f"Bars of HBM and of time, for {'; '.join(shown)}.")


def _finding(yours: Sequence[Row]) -> str:
    if not yours:
        first, *_, last = published.ladder().values()
        return f"On a real TPU, the kernel needs {_shares(first, last)}"
    first, last = yours[0].reading, yours[-1].reading
    if [row.version for row in yours] == ["naive"]:
        return "The ladder: naive attention is your first rung"
    if len(yours) == 1 or not all(reading.footprint and reading.time for reading in (first, last)):
        return "The ladder, with your rungs so far"
    return f"The ladder: your {yours[-1].version} version needs {_shares(first, last)}"


def _shares(first: Reading, last: Reading) -> str:
    assert first.footprint and first.time and last.footprint and last.time
    hbm, time = last.footprint.value / first.footprint.value, last.time.value / first.time.value
    return f"{hbm:.0%} of naive's HBM and {time:.0%} of its time"


def _bars(panel: Axes, rungs: Sequence[Rung], metric: str, axis: str, unit: float) -> None:
    numbers: list[Quantity | None] = [getattr(rung.reading, metric) for rung in rungs]
    longest = max((number.value / unit for number in numbers if number), default=1)
    colours = colours_of(rung.version for rung in rungs)
    for rung, number in zip(rungs, numbers, strict=True):
        colour, length = colours[rung.version], number.value / unit if number else 0
        if number and number.label == "estimated":
            panel.barh(rung.y, length, 0.65, color=(colour, 0.45), edgecolor=INK, linestyle="--")
        elif number:
            panel.barh(rung.y, length, 0.65, color=colour)
        words = f"{number.amount} ({number.label})" if number else _why_no_bar(rung.reading)
        write(panel, length + longest / 50, rung.y, words, ha="left", fontsize=9)
    panel.set(xlim=(0, longest * ROOM_FOR_LABELS), xlabel=axis)


def _why_no_bar(reading: Reading) -> str:
    if not reading.failure:
        return "no estimate"
    if not reading.is_priced:
        return "not priced"
    return "refused" if reading.failure.kind == "refused" else f"out of {reading.failure.kind}"
