"""Draws a widget at each of its settings. This runs in the kernel of the widget's lesson."""

import hashlib
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ipywidgets
from PIL import Image

from flashlib.classroom.widgets import Explorer

# A pipeline shows only from one step to the next, so a long slider keeps its first steps whole.
FIRST_STEPS, LATER_STEPS = 32, 16
KINDS = {
    ipywidgets.Checkbox: "checkbox",
    ipywidgets.Dropdown: "menu",
    ipywidgets.SelectionSlider: "slider",
    ipywidgets.IntSlider: "stepper",
}


def save(model_id: str, description: str) -> None:
    """Write the description of a widget as JSON, and its frames beside it."""
    explorer = ipywidgets.widget_serialization["from_json"](f"IPY_MODEL_{model_id}", None)
    if isinstance(explorer, Explorer):  # and not a progress bar
        path = Path(description)
        path.write_text(json.dumps(draw_frames(explorer, path.parent)), encoding="utf-8")


def draw_frames(explorer: Explorer, folder: Path) -> dict[str, Any]:
    """Later cells read the widget, so it is left at the setting that it had."""
    controls = explorer.controls
    start = {name: control.value for name, control in controls.items()}
    first_labels = [_label(control) for control in controls.values()]
    for control in controls.values():
        control.unobserve(explorer.redraw, names="value")
    frames, is_capped = [], False
    for _ in _settings(controls, start):
        picture = explorer.draw(**{name: control.value for name, control in controls.items()})
        labels = [_label(control) for control in controls.values()]
        frames.append({"setting": labels, "file": _stored(picture.png, folder), "alt": picture.alt})
        is_capped |= any(map(_is_long, controls.values()))
    for name, control in controls.items():
        control.value = start[name]
    for control in controls.values():
        control.observe(explorer.redraw, names="value")
    return {
        "controls": [{"name": name, "kind": KINDS[type(c)]} for name, c in controls.items()],
        "start": first_labels,
        "frames": frames,
        "note": (
            f"Of a long grid, this page has the first {FIRST_STEPS} steps and about {LATER_STEPS} "
            "of the rest. The notebook has every step."
            if is_capped
            else ""
        ),
    }


def _settings(controls: dict[str, Any], start: dict[str, Any]) -> Iterator[None]:
    """Moves the controls in their order, since a kernel's menu sets the length of its slider."""
    if not controls:
        yield
        return
    (name, control), *rest = controls.items()
    for value in _choices(control, start[name]):
        control.value = value
        yield from _settings(dict(rest), start)


def _choices(control: Any, start: Any) -> list[Any]:
    if isinstance(control, ipywidgets.Checkbox):
        return [False, True]
    if isinstance(control, ipywidgets.Dropdown):
        return list(control.options)
    if isinstance(control, ipywidgets.SelectionSlider):
        return [value for _, value in control.options]
    steps = range(control.min, control.max + 1)
    if not _is_long(control):
        return list(steps)
    later = steps[FIRST_STEPS:]
    spread = [later[n * len(later) // LATER_STEPS - 1] for n in range(1, LATER_STEPS + 1)]
    return sorted({*steps[:FIRST_STEPS], *spread, min(start, control.max)})


def _is_long(control: Any) -> bool:
    is_stepper = isinstance(control, ipywidgets.IntSlider)
    return is_stepper and control.max - control.min >= FIRST_STEPS + LATER_STEPS


def _label(control: Any) -> str:
    return getattr(control, "label", None) or str(control.value)


def _stored(png: bytes, folder: Path) -> str:
    """As lossless WebP, which takes under half of the PNG's bytes."""
    name = f"{hashlib.sha256(png).hexdigest()[:16]}.webp"
    Image.open(io.BytesIO(png)).convert("RGB").save(folder / name, lossless=True, method=2)
    return name
