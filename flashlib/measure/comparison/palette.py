"""The colours that a version of attention can take, and that the figures share."""

# Okabe and Ito's palette and two of Paul Tol's colours, all safe for colour-blind readers.
VERMILION, ORANGE, PINK, GREEN = "#D55E00", "#E69F00", "#CC79A7", "#009E73"
SKY, BLUE, OLIVE, WINE = "#56B4E9", "#0072B2", "#999933", "#882255"
INK, GREY = "#222222", "#777777"
