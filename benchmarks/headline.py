"""Draw the README's figure from the recorded comparison: python benchmarks/headline.py"""

from pathlib import Path

from flashlib import measure
from flashlib.classroom.figures.canvas import canvas, picture
from flashlib.classroom.figures.comparisons import draw_over_length

FIGURE = Path(__file__).parents[1] / "docs" / "headline.png"
TITLE = "Your kernel (pallas) fits where naive attention cannot, and is faster from {:,} tokens"


def main() -> None:
    workloads = [measure.Workload(n) for n in measure.LENGTHS]
    rows = measure.compare(workloads, ["naive", "pallas"], use_device=False, using="compiler")
    figure, panels = canvas(TITLE.format(measure.crossover(rows)), 3.8, (1, 1))
    draw_over_length(panels[0], rows, "footprint")
    draw_over_length(panels[1], rows, "time")
    for panel in panels:
        panel.set_xticks(measure.LENGTHS[::2], [f"{n:,}" for n in measure.LENGTHS[::2]])
    FIGURE.write_bytes(picture(figure, "").png)


if __name__ == "__main__":
    main()
