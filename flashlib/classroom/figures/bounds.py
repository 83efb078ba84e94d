"""How every figure draws a bound: as the hatched range that the truth lies in, never as a result.

A range is open at one end, so it runs to the edge of its panel. Set the panel's limits first.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Polygon

from flashlib.classroom.figures.canvas import write
from flashlib.measure import Quantity
from flashlib.measure.chips import Chip

KEY = "A hatched band is only a lower bound: the true time is somewhere along it, or beyond."
ROOF_KEY = "A hatched band is only a bound (estimated): the program may be far below the roof."
RANGE = "range"  # the id of each shape that is drawn here
BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 1.5, "alpha": 0.9}
HALF_WIDTH = 1.13  # of an upright band on a log axis, as a factor


def hatching(colour: str) -> dict[str, Any]:
    """Paler than any result, so that the eye goes to the results first."""
    fill, strokes = to_rgba(colour, 0.07), to_rgba(colour, 0.35)
    return {"facecolor": fill, "edgecolor": strokes, "hatch": "///", "linewidth": 0}


def unknown(bound: Quantity, shows_origin: bool = False) -> str:
    return f"unknown: {bound if shows_origin else bound.amount}"


def band_to_the_right(
    panel: Axes, y: float, start: float, height: float, colour: str, words: str, label: str = ""
) -> None:
    """In place of a bar. Every such band ends at the far edge, so none looks the shortest."""
    edge, top, bottom = panel.get_xlim()[1], y - height / 2, y + height / 2
    corners = [(start, top), (edge, top), (edge, bottom), (start, bottom)]
    panel.add_patch(Polygon(corners, gid=RANGE, label=label, **hatching(colour)))
    panel.plot(edge, y, ">", color=colour, markersize=7, clip_on=False)
    panel.annotate(
        words,
        (edge, y),
        (-9, 0),
        textcoords="offset points",
        ha="right",
        va="center",
        fontsize=9,
        bbox=BACKING,
    )


def region_above(panel: Axes, bound: Mapping[int, float], colour: str) -> None:
    """In place of a line."""
    edge: list[tuple[float, float]] = sorted(bound.items())
    if len(edge) == 1:
        ((x, y),) = edge
        edge = [(x / HALF_WIDTH, y), (x * HALF_WIDTH, y)]
    top = panel.get_ylim()[1]
    corners = [*edge, (edge[-1][0], top), (edge[0][0], top)]
    panel.add_patch(Polygon(corners, gid=RANGE, **hatching(colour)))
    for point in bound.items():
        upward = {"arrowstyle": "<-", "color": colour, "linewidth": 1, "shrinkA": 0, "shrinkB": 0}
        panel.annotate("", point, (0, 13), textcoords="offset points", arrowprops=upward)


def band_under_the_roof(
    panel: Axes, chip: Chip, intensities: tuple[float, float], ceiling: float, colour: str
) -> None:
    """In place of a dot on a roofline, for programs whose speed is at most `ceiling` TFLOP/s."""
    x = np.geomspace(intensities[0] / HALF_WIDTH, intensities[1] * HALF_WIDTH, 9)
    top, bottom = np.minimum(x * chip.hbm_rate / 1e12, ceiling), panel.get_ylim()[0]
    corners = [*zip(x, top, strict=True), (x[-1], bottom), (x[0], bottom)]
    panel.add_patch(Polygon(corners, gid=RANGE, **hatching(colour)))


def name_the_range(panel: Axes, x: float, y: float, words: str, colour: str, **style: Any) -> None:
    write(panel, x, y, words, color=colour, fontsize=9.5, fontweight="bold", bbox=BACKING, **style)
