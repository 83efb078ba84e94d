"""The look that every figure shares, and the picture that it ends as."""

import base64
import contextlib
import contextvars
import dataclasses
import io
from collections.abc import Iterator
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import LogFormatter

from flashlib.measure.comparison.palette import INK

WIDTH = 9.0
WALL_DPI = 200  # about a pixel for each of a full-HD projector's
_is_for_a_wall = contextvars.ContextVar("is_for_a_wall", default=False)


@dataclasses.dataclass(frozen=True)
class Picture:
    png: bytes
    alt: str

    @property
    def base64(self) -> str:
        return base64.b64encode(self.png).decode()

    def _repr_mimebundle_(self, **_: object) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"image/png": self.base64, "text/plain": self.alt}, {"image/png": {"alt": self.alt}}

    def __repr__(self) -> str:
        return self.alt


@contextlib.contextmanager
def for_a_wall() -> Iterator[None]:
    """In this block a picture is sharper and has no title, since its slide states the finding."""
    token = _is_for_a_wall.set(True)
    try:
        yield
    finally:
        _is_for_a_wall.reset(token)


def canvas(
    title: str, height: float, widths: tuple[float, ...] = (1,), rows: int = 1, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """A figure with rows of panels. It is not pyplot's, so nothing shows it twice."""
    figure = Figure(figsize=(WIDTH, height), dpi=100, layout="constrained", facecolor="white")
    figure.suptitle(title, x=0.01, ha="left", fontsize=12, fontweight="bold", color=INK)
    panels = list(
        figure.subplots(rows, len(widths), width_ratios=widths, squeeze=False, **shared).flat
    )
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def picture(figure: Figure, shows: str, has_maths: bool = False) -> Picture:
    """The alt text is the title, which states the finding, and then what the figure shows.

    Unless it `has_maths`, a $ is only a $, since any name in it may be a user's.
    """
    if not has_maths:
        _keep_as_text(figure)
    png, alt = io.BytesIO(), f"{figure.get_suptitle()}. {shows}"
    if _is_for_a_wall.get():
        figure.suptitle("").set_in_layout(False)
        figure.set_dpi(WALL_DPI)
    # Not with `savefig`, which goes through the whole figure twice.
    FigureCanvasAgg(figure).print_png(png, metadata={"Software": None})
    return Picture(png.getvalue(), alt)


def _keep_as_text(figure: Figure) -> None:
    texts = set(figure.findobj(Text))
    for axis in figure.findobj(Axis):  # matplotlib writes a log axis's own numbers as maths
        if isinstance(axis.get_major_formatter(), LogFormatter):
            texts -= {tick.label1 for tick in axis.get_major_ticks()}
        texts -= {*(tick.label1 for tick in axis.get_minor_ticks()), axis.get_offset_text()}
    for text in texts:
        text.set_parse_math(False)
