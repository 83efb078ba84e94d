"""Makes slides of a lesson's section: what it shows goes on the wall, its prose in the notes."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nbformat import NotebookNode

from flashlib.course import outline, outputs
from flashlib.course.export.kit.listings import listings
from flashlib.course.export.kit.markup import MARKDOWN

LONGEST_CAPTION = 170  # characters: about two lines of a slide
SHOW_OF_HANDS = "Take a show of hands before anyone runs the cell. The next slide has the answer."
STILL = "<small>A still. Its controls are in your handout.</small>"
RESTATE = "Ask someone to say why this is so, in their own words."
_IS_A_POINT = re.compile(r"(\S+ ){5,}\S+[^?]")
_LOOKS_BACK = re.compile(r"(It|Its|They|This|That|These|Those|So|Then|But|One is|Each of)\b|\(")
_KINDS = {"paragraph_open": "prose", "math_block": "formula", "heading_open": "heading"}
_BETWEEN_SENTENCES = re.compile(r"(?:(?<=[.?])|(?<=[.?]\*\*))\s+(?=[A-Z*`$(])")


@dataclasses.dataclass
class Slide:
    title: str
    kind: str  # which the style sheet knows it by
    body: str  # HTML
    notes: list[str]  # paragraphs of Markdown


class Passage(NamedTuple):
    kind: str  # prose, predict, formula, exhibit (a table or a list), code, output or picture
    text: str  # Markdown for prose and predictions, and otherwise HTML


def slides_of(section: outline.Section) -> list[Slide]:
    passages = [
        passage for cell in _without_silent_tests(section.cells) for passage in passages_of(cell)
    ]
    slides: list[Slide] = []
    said: list[str] = []  # since the last thing that was shown
    for at, passage in enumerate(passages):
        last = slides[-1] if slides else None
        if passage.kind == "prose":
            said.append(passage.text)
            if last:
                last.notes.append(passage.text)
            continue
        if passage.kind == "predict":
            slide = Slide(section.title, "predict", MARKDOWN.render(passage.text), [SHOW_OF_HANDS])
        elif last and last.kind == "predict":
            if passage.kind == "code":  # a question stands alone, and the code may answer it
                continue
            answer = next((p.text for p in passages[at:] if p.kind == "prose"), "")
            slide = Slide(
                section.title, "answer", passage.text + _caption(answer, from_end=False), []
            )
        else:
            body = _caption(said[-1] if said else "", from_end=True) + passage.text
            if last and _belongs_on(last, passage, is_adjacent=not said):
                last.body, said = last.body + body, []
                continue
            slide = Slide(section.title, passage.kind, body, said[-1:] if last else [])
        slide.notes[:0] = [] if last else said
        slides.append(slide)
        said = []
    slides += _conclusion(section.title, passages, slides)
    return slides or [Slide(section.title, "prose", MARKDOWN.render(said[0]), said)]


def _conclusion(title: str, passages: Sequence[Passage], slides: Sequence[Slide]) -> list[Slide]:
    """The sentences that the lesson sets in bold are its points, so each must reach the wall."""
    prose = "\n".join(passage.text for passage in passages if passage.kind == "prose")
    shown = "".join(slide.body for slide in slides)
    points = [
        f"- {point.rstrip('.')}."
        for point in re.findall(r"\*\*(.+?)\*\*", prose)
        if _IS_A_POINT.fullmatch(point) and MARKDOWN.renderInline(point) not in shown
    ]
    return [Slide(title, "point", MARKDOWN.render("\n".join(points)), [RESTATE])] if points else []


def _without_silent_tests(cells: Sequence[NotebookNode]) -> Iterator[NotebookNode]:
    """A cell that only prints True for the code above it, with no word said of it, is no slide."""
    for at, cell in enumerate(cells):
        if outline.is_prose(cell) or outline.is_prose(cells[at - 1]) or "agree(" not in cell.source:
            yield cell


def _belongs_on(slide: Slide, passage: Passage, is_adjacent: bool) -> bool:
    if passage.kind == "formula":
        return slide.kind == "formula" and (is_adjacent or slide.body.count('display="block"') < 2)
    return is_adjacent and passage.kind == "output" and slide.kind in ("code", "answer")


def _caption(paragraph: str, from_end: bool) -> str:
    """As many sentences as fit, from the end that is next to what they speak of. At least one."""
    sentences, dropped = _sentences(paragraph), []
    while len(sentences) > 1 and len(" ".join(sentences)) > LONGEST_CAPTION:
        dropped.append(sentences.pop(0 if from_end else -1))
    while from_end and dropped and _LOOKS_BACK.match(sentences[0]):
        sentences.insert(0, dropped.pop())
    return MARKDOWN.render(" ".join(sentences))


def _sentences(paragraph: str) -> list[str]:
    """A run of bold is never cut, since half of one would show its asterisks."""
    sentences: list[str] = []
    for piece in _BETWEEN_SENTENCES.split(paragraph):
        if sentences and sentences[-1].count("**") % 2:
            sentences[-1] += f" {piece}"
        else:
            sentences.append(piece)
    return sentences


def passages_of(cell: NotebookNode) -> Iterator[Passage]:
    return _prose_passages(cell) if outline.is_prose(cell) else _code_passages(cell)


def _prose_passages(cell: NotebookNode) -> Iterator[Passage]:
    lines = cell.source.splitlines()
    for token in MARKDOWN.parse(cell.source):
        if token.level == 0 and token.map:
            text = "\n".join(lines[token.map[0] : token.map[1]])
            kind = _KINDS.get(token.type, "exhibit")
            if kind == "prose":
                yield Passage("predict" if text == outline.prediction(cell) else kind, text)
            elif kind != "heading":
                yield Passage(kind, MARKDOWN.render(text))


def _code_passages(cell: NotebookNode) -> Iterator[Passage]:
    """The code that draws a picture or a table is not itself worth a slide."""
    if not any(outputs.is_picture(output) or outputs.is_table(output) for output in cell.outputs):
        yield from (Passage("code", share) for share in listings(cell.source))
    under_a_picture = STILL if outline.makes_a_widget(cell) else ""
    for output in cell.outputs:
        if outputs.is_picture(output):
            yield Passage("picture", outputs.as_html(output) + under_a_picture)
        else:
            yield Passage("output", outputs.as_html(output))
