"""Figures of the online softmax."""

import numpy as np
from jaxtyping import ArrayLike, Float

from flashlib.classroom.figures.canvas import (
    DONE,
    LATER,
    NOW,
    Picture,
    arrow,
    box,
    canvas,
    drawing,
    picture,
    write,
)
from flashlib.measure.comparison.palette import BLUE, GREY, INK, VERMILION


def online_steps(
    s: Float[ArrayLike, " k"], v: Float[ArrayLike, " k"], block_size: int, tile: int
) -> Picture:
    """One query's scores and values, after tiles 0 to `tile`."""
    s, v = np.asarray(s, float), np.asarray(v, float)
    start, stop = tile * block_size, (tile + 1) * block_size
    old_max, new_max = s[:start].max(initial=-np.inf), s[:stop].max()
    if tile == 0:
        event = f"sets the maximum to {new_max:.1f}"
    elif new_max > old_max:
        event = (
            f"raises the maximum: earlier weights are multiplied by {np.exp(old_max - new_max):.2f}"
        )
    else:
        event = "leaves the maximum alone, so the earlier weights stand"
    figure, (left, right) = canvas(f"Tile {tile} {event}", 3.8, (1, 1))
    keys = np.arange(len(s))
    fills = [DONE if key < start else NOW if key < stop else LATER for key in keys]
    left.bar(keys, s, color=fills, edgecolor=GREY, linewidth=0.6)
    running = [s[:end].max() for end in range(block_size, stop + 1, block_size)]
    left.stairs(
        running,
        np.arange(0, stop + 1, block_size) - 0.5,
        baseline=None,
        color=VERMILION,
        linewidth=2.5,
    )
    write(
        left,
        stop - 0.6,
        new_max + 0.1,
        f"m = {new_max:.1f}",
        ha="right",
        va="bottom",
        color=VERMILION,
    )
    left.set(ylabel="score", ylim=(min(s.min(), 0), s.max() + 0.7))
    left.set_title("blue: seen; yellow: this tile; grey: to come", fontsize=10)

    weights = np.exp(s[:stop] - new_max)
    right.bar(keys[:stop], weights, color=fills[:stop], edgecolor=GREY, linewidth=0.6)
    if tile and new_max > old_max:
        right.bar(
            keys[:start],
            np.exp(s[:start] - old_max),
            fill=False,
            edgecolor=BLUE,
            linestyle=":",
            label="before this tile",
        )
        right.legend(frameon=False, loc="upper right")
    total, out, exact = (
        weights.sum(),
        weights @ v[:stop],
        np.average(v, weights=np.exp(s - s.max())),
    )
    right.set_title(
        f"ℓ = {total:.2f}, Õ = {out:.2f}, Õ/ℓ = {out / total:.2f} (in the end {exact:.2f})",
        fontsize=10,
    )
    right.set(ylabel="raw weight, exp(score − m)", ylim=(0, 1.2))
    for panel in (left, right):
        panel.set(xlabel="key", xlim=(-0.6, len(s) - 0.4), xticks=keys[::block_size])
    return picture(
        figure, "Bars of the scores under a rising running maximum, beside bars of their weights."
    )


def merge_orders() -> Picture:
    """Four states merged as a chain, and as a tree."""
    figure, panels = canvas(
        "Merge the tiles in a chain or in a tree: the state at the bottom is the same", 2.9, (1, 1)
    )
    orders = {
        "a chain: one loop, one state": [("A", "B"), ("AB", "C"), ("ABC", "D")],
        "a tree: the halves can run on different chips": [("A", "B"), ("C", "D"), ("AB", "CD")],
    }
    for panel, (name, merges) in zip(panels, orders.items(), strict=True):
        drawing(panel, (0, 8), (0, 4.4))
        panel.set_title(name, fontsize=10)
        places = {tile: (1 + 2.0 * n, 0.4) for n, tile in enumerate("ABCD")}
        for a, b in merges:
            (xa, ya), (xb, yb) = places[a], places[b]
            x, y = places[a + b] = (xa + xb) / 2, 4.0 if len(a + b) == 4 else max(ya, yb) + 1.2
            arrow(panel, (xa, ya + 0.3), (x - 0.2, y - 0.3), INK, linewidth=1)
            arrow(panel, (xb, yb + 0.3), (x + 0.2, y - 0.3), INK, linewidth=1)
        for tiles, (x, y) in places.items():
            box(panel, x - 0.65, y - 0.3, 1.3, 0.6, NOW if len(tiles) == 4 else DONE, tiles)
    return picture(
        figure, "Two diagrams join the states of tiles A, B, C and D in different groupings."
    )
