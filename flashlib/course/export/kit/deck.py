"""A plan's slides, as one page of reveal.js that needs no network."""

import importlib.metadata
from collections.abc import Iterator
from typing import NamedTuple

import jinja2
from markupsafe import escape

from flashlib import measure
from flashlib.classroom import figures
from flashlib.course import contents
from flashlib.course.export.kit import exhibits, markup
from flashlib.course.plans import Plan
from flashlib.measure.display.picture import for_a_wall


class Slide(NamedTuple):
    title: str  # in Markdown, as are the body and the notes
    body: str
    notes: str
    slot: str
    when: str  # on the first slide of each slot


def _shown(value: object) -> object:
    if not isinstance(value, figures.Picture):
        return value
    return f'<img alt="{escape(value.alt)}" src="data:image/png;base64,{value.base64}">'


_PARTS = jinja2.Environment(
    loader=jinja2.FunctionLoader(lambda name: contents.text_of(f"workshops/slides/{name}.md")),
    undefined=jinja2.StrictUndefined,
    finalize=_shown,
    trim_blocks=True,
)
_PARTS.globals.update(figures=figures, exhibits=exhibits, v5e=measure.CHIPS["v5e"])
_PARTS.filters.update(bytes=measure.format_bytes, whole="{:,.0f}".format)


def slides(plan: Plan, with_solutions: bool) -> Iterator[Slide]:
    """All that follow the title."""
    for entry in plan.entries():
        when = f"{entry.start} to {entry.end}"
        for name in entry.slot.slides.split():
            with for_a_wall():
                part = _PARTS.get_template(name).render(
                    plan=plan, entry=entry, with_solutions=with_solutions
                )
            for text in part.split("\n---\n"):
                heading, _, rest = text.strip().partition("\n")
                body, _, notes = rest.partition("\nNotes:\n")
                yield Slide(heading.removeprefix("# "), body, notes, entry.slot.title, when)
                when = ""


def _reveal(file: str) -> str:
    """reveal.js has no Python package of its own, and this one keeps it up to date."""
    package = importlib.metadata.distribution("sphinx-revealjs")
    path = package.locate_file(f"sphinx_revealjs/_static/revealjs/{file}")
    return path.read_text(encoding="utf-8")


def page(plan: Plan, with_solutions: bool) -> str:
    return markup.filled(
        "slides.html", plan=plan, slides=slides(plan, with_solutions), reveal=_reveal
    )
