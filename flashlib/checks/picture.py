"""Draws the wrong tiles of an answer, in a notebook."""

import io
from collections.abc import Sequence

from flashlib.checks.verdict import TileMap

RIGHT, WRONG = "#BBDDF2", "#D55E00"  # blue and vermilion, which colour-blind eyes tell apart
MOST_TICKS = 8


def show(maps: Sequence[TileMap]) -> None:
    from IPython import get_ipython
    from IPython.display import Image, display

    if not hasattr(get_ipython(), "kernel"):  # a terminal has the same maps in the message
        return
    counts = (f"{tiles.wrong.sum()} of {tiles.wrong.size} in {tiles.title}" for tiles in maps)
    display(Image(drawn(maps), alt=f"The wrong tiles: {'; '.join(counts)}."))


def drawn(maps: Sequence[TileMap]) -> bytes:
    """As a PNG."""
    from matplotlib.colors import ListedColormap
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2.5 + 2.5 * len(maps), 3.4), dpi=100, layout="constrained")
    figure.suptitle("Where your answer is wrong", x=0.01, ha="left", fontweight="bold")
    for panel, tiles in zip(figure.subplots(1, len(maps), squeeze=False)[0], maps, strict=True):
        colours = ListedColormap([RIGHT, WRONG])
        panel.pcolormesh(tiles.wrong, cmap=colours, vmin=0, vmax=1, edgecolors="white")
        for row, column in zip(*tiles.wrong.nonzero(), strict=True):
            panel.text(column + 0.5, row + 0.5, "×", color="white", ha="center", va="center")
        sides = (panel.yaxis, panel.xaxis), tiles.wrong.shape, tiles.tile, tiles.axes
        for axis, count, size, name in zip(*sides, strict=True):
            starts = range(0, count, -(-count // MOST_TICKS))
            axis.set_ticks(starts, [str(n * size) for n in starts])
            axis.set_label_text(name)
        title = f"{tiles.title}: {tiles.wrong.sum()} of {tiles.wrong.size} tiles"
        panel.set(title=title, aspect="equal", frame_on=False)
        panel.invert_yaxis()
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()
