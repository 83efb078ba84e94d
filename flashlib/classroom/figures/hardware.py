"""Figures of the chip: its parts, and the size of its memories."""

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
from flashlib.classroom.figures.charts import count_ticks, unit_ticks
from flashlib.measure import LENGTHS, Workload, format_bytes
from flashlib.measure.chips import find_chip
from flashlib.measure.comparison.palette import GREY, INK, VERMILION


def chip(name: str = "v5e") -> Picture:
    """A diagram of a chip's memories and units."""
    spec = find_chip(name)
    figure, (panel,) = canvas(
        "Every number must cross from HBM to VMEM before the chip can use it", 3.3
    )
    drawing(panel, (0, 18), (0, 6))
    box(
        panel,
        0.1,
        0.3,
        4,
        5.4,
        DONE,
        f"HBM\n{format_bytes(spec.hbm_bytes)}\n\nwhere your\narrays live",
    )
    box(panel, 7.2, 0.3, 10.7, 5.4, LATER)
    write(panel, 7.4, 0.7, f"the TPU {name} core (numbers cited)", ha="left", color=GREY)
    box(panel, 7.6, 1.6, 3.2, 2.8, NOW, f"VMEM\n{format_bytes(spec.vmem_bytes)}\n\nthe workbench")
    arrow(panel, (4.1, 3), (7.6, 3), VERMILION, arrowstyle="<|-|>", linewidth=2)
    write(
        panel,
        5.65,
        2.3,
        f"DMA\n{spec.hbm_rate / 1e9:,.0f} GB/s",
        color=VERMILION,
        fontweight="bold",
    )
    box(
        panel,
        12.4,
        1.2,
        5.2,
        1.6,
        "white",
        f"MXU: matrix products\n{spec.peak_flops / 1e12:.0f} TFLOP/s in bf16",
    )
    box(panel, 12.4, 3.2, 5.2, 1.2, "white", "vector unit: add, max, exp")
    box(panel, 7.6, 4.75, 10, 0.7, "white", "scalar unit: runs the loops and starts the DMAs")
    for y in (2.1, 3.8):
        arrow(panel, (10.8, y), (12.4, y), arrowstyle="<|-|>", linewidth=4, mutation_scale=14)
    return picture(
        figure,
        "A diagram: HBM joins VMEM by a narrow link, and VMEM feeds the MXU and the vector unit.",
    )


def memory_wall(length: int, heads: int = 8, chip: str = "v5e") -> Picture:
    """The size of the scores against the length, beside the chip's VMEM and HBM."""
    spec, now = find_chip(chip), Workload(length, heads)
    if now.score_bytes < spec.vmem_bytes:
        verdict = "would fit in VMEM"
    else:
        verdict = "must go to HBM" if now.score_bytes < spec.hbm_bytes else "do not fit in HBM"
    figure, (panel,) = canvas(
        f"At N = {length:,} the scores take {format_bytes(now.score_bytes)}, and {verdict}", 4
    )
    panel.set(xscale="log", yscale="log", ylim=(2**18, 2**42), xlabel="sequence length N (tokens)")
    noun = "heads" if heads > 1 else "head"
    panel.set_ylabel(f"size for {heads} {noun} (estimated)")
    for size, name, fill in ((spec.hbm_bytes, "HBM", DONE), (spec.vmem_bytes, "VMEM", NOW)):
        panel.axhspan(2**18, size, color=fill, alpha=0.5, linewidth=0)
        write(panel, 1.6e5, size / 1.9, f"{chip} {name}: {format_bytes(size)}", ha="right")
    workloads = [Workload(n, heads) for n in LENGTHS]
    for name, colour, size_of in (
        ("S, in f32", VERMILION, lambda w: w.score_bytes),
        ("Q, K, V and O\ntogether, in bf16", INK, lambda w: 4 * w.array_bytes),
    ):
        panel.plot(LENGTHS, list(map(size_of, workloads)), "--", color=colour)
        panel.plot(length, size_of(now), "o", color=colour, markersize=9)
        end = (LENGTHS[-1], size_of(workloads[-1]))
        panel.annotate(
            name,
            end,
            (26, 0),
            textcoords="offset points",
            color=colour,
            va="center",
            fontweight="bold",
        )
    count_ticks(panel.xaxis, LENGTHS)
    unit_ticks(panel.yaxis, "bytes")
    return picture(
        figure, f"For {heads} heads of 128, the scores grow as N squared and the other arrays as N."
    )


def round_trip() -> Picture:
    """The three fused steps of naive attention, and the crossings of S."""
    figure, (panel,) = canvas(
        "Fused into three steps, naive attention still sends S across three times", 3.2
    )
    drawing(panel, (0, 18), (0, 5.8))
    for y, height, name in ((0.1, 1.7, "core"), (3.4, 2.3, "HBM")):
        box(panel, 1.2, y, 16.7, height, LATER, edgecolor="none")
        write(panel, 0.55, y + height / 2, name, color=GREY)
    for x, text in (
        (1.6, "1. S = QKᵀ/√d\nand each row's max"),
        (7.2, "2. each row's sum\nof exp(S − max)"),
        (12.8, "3. exp and divide,\nthen multiply by V"),
    ):
        box(panel, x, 0.3, 4.7, 1.3, NOW, text)
    box(panel, 4.8, 3.6, 9.5, 1.9, DONE, "S: N × N numbers a head")
    for x, name in ((2, "Q"), (3.2, "K"), (15.2, "V"), (16.4, "O")):
        box(panel, x, 3.6, 0.6, 1.9, DONE, name)
        ends = ((x + 0.3, 3.6), (x + 0.3, 1.6))
        arrow(panel, *(ends[::-1] if name == "O" else ends), GREY, linewidth=1)
    for x, verb in ((5.5, "write"), (9.55, "read"), (13.5, "read")):
        ends = ((x, 3.55), (x, 1.65))
        arrow(
            panel,
            *(ends[::-1] if verb == "write" else ends),
            VERMILION,
            linewidth=6,
            mutation_scale=16,
        )
        write(panel, x + 0.35, 2.6, verb, ha="left", color=VERMILION, fontweight="bold")
    return picture(
        figure, "A diagram: the first step writes S to HBM, and the second and third each read it."
    )
