"""Figures of what a kernel may leave unread: tiles of a mask, and the empty part of a cache."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from flashlib.classroom.figures.canvas import DONE, LATER, NOW, Picture, box, canvas, picture, write
from flashlib.measure.comparison.palette import BLUE, GREY

KINDS = {"empty: skip it": LATER, "partial: mask it": NOW, "full: just compute it": DONE}


def mask_tiles(seen: Any, kinds: Any) -> Picture:
    """A mask of booleans, beside its map of tiles: 0 for empty, 1 for partial and 2 for full."""
    seen, kinds = np.asarray(seen), np.asarray(kinds)
    figure, panels = canvas(
        f"{seen.mean():.0%} of the scores are visible, and {(kinds > 0).mean():.0%} of the tiles "
        "must be computed",
        4.1,
        (1, 1),
    )
    extent = (0, seen.shape[1], len(seen), 0)
    layers = [("the mask", seen, ["white", BLUE]), ("its tiles", kinds, [*KINDS.values()])]
    for panel, (name, values, fills) in zip(panels, layers, strict=True):
        look: dict[str, Any] = {"vmin": 0, "vmax": len(fills) - 1, "interpolation": "nearest"}
        panel.imshow(values, ListedColormap(fills), extent=extent, **look)
        edges = np.linspace(0, len(seen), len(kinds) + 1)
        panel.hlines(edges, *extent[:2], color=GREY, linewidth=0.6)
        panel.vlines(np.linspace(*extent[:2], kinds.shape[1] + 1), 0, len(seen), GREY, lw=0.6)
        panel.set(xlabel="key", ylabel="query", title=name)
        panel.set_xticks(np.linspace(*extent[:2], 5))
        panel.set_yticks(np.linspace(0, len(seen), 5))
    handles = [
        Patch(facecolor=fill, edgecolor=GREY, label=f"{words} ({(kinds == n).sum()})")
        for n, (words, fill) in enumerate(KINDS.items())
    ]
    figure.legend(handles=handles[::-1], loc="outside right center", frameon=False, fontsize=9)
    return picture(figure, "A mask, and beside it each tile coloured as empty, partial or full.")


def cache_reads(fills: Sequence[int], capacity: int, block_size: int) -> Picture:
    """A row for each sequence's cache: what is filled, and the blocks that a kernel fetches."""
    blocks = [max(-(-fill // block_size), 1) for fill in fills]
    total = len(fills) * capacity
    figure, (panel,) = canvas(
        f"The caches are {sum(fills) / total:.0%} full, and blocks of {block_size:,} read "
        f"{sum(blocks) * block_size / total:.0%} of them",
        1.6 + 0.3 * len(fills),
    )
    for row, (fill, count) in enumerate(zip(fills, blocks, strict=True)):
        for n, start in enumerate(range(0, capacity, block_size)):
            box(
                panel, start, row - 0.4, block_size, 0.8, NOW if n < count else LATER, linewidth=0.4
            )
        box(panel, 0, row - 0.15, fill, 0.3, BLUE, linewidth=0)
        write(panel, capacity * 1.01, row, f"{fill:,}", ha="left", fontsize=9)
    panel.set(xlim=(0, capacity), ylim=(len(fills) - 0.4, -0.6), yticks=range(len(fills)))
    panel.set(xlabel="place in the cache (tokens)", ylabel="sequence")
    panel.xaxis.set_major_formatter("{x:,.0f}")
    key = {"filled": BLUE, "fetched": NOW, "left in HBM": LATER}
    handles = [Patch(facecolor=fill, edgecolor=GREY, label=words) for words, fill in key.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    return picture(figure, "Caches of equal size and unequal fill, cut into blocks.")
