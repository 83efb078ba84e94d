"""Finding a kernel's schedule among libtpu's dumps."""

import types

import pytest

from flashlib.measure.compiler import timeline


@pytest.mark.parametrize("form", ["1798-{}-66-{}.txt", "1798-66-{}-{}.txt"], ids=["old", "0.0.55"])
def test_the_schedule_is_told_from_its_neighbours(tmp_path, form):
    wanted = ("forward.1", timeline.SCHEDULE_PASS)
    for kernel in ("forward.1", "forward.11", "other-forward.1"):
        for name in (timeline.SCHEDULE_PASS, f"schedule-analysis_{timeline.SCHEDULE_PASS}"):
            (tmp_path / form.format(kernel, name)).write_text(repr((kernel, name)))
    kernel = types.SimpleNamespace(name="forward.1")
    assert timeline._dump(kernel, tmp_path, timeline.SCHEDULE_PASS) == repr(wanted)
