"""Draw the recipes for docs/variants.md: python -m benchmarks.variant_pictures"""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
from matplotlib.colors import LinearSegmentedColormap

from flashlib import variants
from flashlib.classroom.figures.canvas import LATER, Picture, canvas, picture
from flashlib.measure.comparison.palette import BLUE, GREY

N = 48
Q, K = jnp.ogrid[:N, :N]
IDS = np.repeat(np.arange(4), [10, 18, 6, 14])
MASKS = {
    "causal": variants.causal,
    "sliding_window(12)": variants.sliding_window(12),
    "dilated_window(6, 4)": variants.dilated_window(6, 4),
    "prefix_lm(16)": variants.prefix_lm(16),
    "documents(ids)": variants.documents(IDS),
    "global_window(4, is_global)": variants.global_window(4, np.isin(np.arange(N), [0, 1, 30])),
    "neighbourhood(6, 8, 3)": variants.neighbourhood(6, 8, 3),
    "block_diffusion(24, 4)": variants.block_diffusion(24, 4),
    "and_masks(causal,\ndocuments(ids))": variants.and_masks(
        variants.causal, variants.documents(IDS)
    ),
    "or_masks(causal,\ndocuments(ids))": variants.or_masks(
        variants.causal, variants.documents(IDS)
    ),
}


def sheet() -> Picture:
    figure, (*panels, alibi, cap) = canvas(
        "Ten masks say which keys a query sees, in blue, and two recipes change the scores",
        7.4,
        (1, 1, 1, 1),
        rows=3,
    )
    zero, shades = jnp.int32(0), LinearSegmentedColormap.from_list("seen", [LATER, BLUE])
    squares = {name: mask_mod(zero, zero, Q, K) for name, mask_mod in MASKS.items()}
    squares["alibi(8), head 0:\npaler is lower"] = variants.alibi(8)(0.0 * Q, zero, zero, Q, K)
    for panel, (name, values) in zip([*panels, alibi], squares.items(), strict=True):
        panel.imshow(np.asarray(values, float), shades, interpolation="nearest")
        panel.set(xlabel="key", ylabel="query", xticks=[0, N - 1], yticks=[0, N - 1])
        panel.xaxis.labelpad = panel.yaxis.labelpad = -10
        panel.set_title(name, fontsize=10)

    scores = jnp.linspace(-100, 100, 101)
    cap.plot(scores, scores, color=GREY, linewidth=0.8)
    cap.plot(scores, variants.soft_cap(50)(scores, zero, zero, zero, zero), color=BLUE)
    cap.set(xlabel="score", ylabel="capped", yticks=[-50, 0, 50], aspect="equal")
    cap.set_title("soft_cap(50)", fontsize=10)
    return picture(figure, "A panel for each recipe.")


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/variants.png").write_bytes(sheet().png)
