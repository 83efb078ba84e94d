from matplotlib.colors import to_hex

from flashlib import measure
from flashlib.classroom.figures import bars
from flashlib.measure.comparison.palette import GREEN, GREY, VERMILION


def test_a_waterfall_colours_only_the_steps_beyond_its_margin(monkeypatch):
    monkeypatch.setattr(bars, "picture", lambda figure, _: figure)
    seconds = {"start": 1, "slower": 1.2, "level": 1.1, "faster": 0.8}
    steps = {name: measure.Quantity(x, "seconds", "estimated", "") for name, x in seconds.items()}
    (panel,) = bars.waterfall("", steps, {}, None, margin=0.15).axes
    changes = [to_hex(bar.get_facecolor()).upper() for bar in panel.patches if bar.get_x()]
    assert changes == [VERMILION, GREY, GREEN]
    assert ["too close" in text.get_text() for text in panel.texts] == [False, False, True, False]
