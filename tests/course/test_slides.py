"""The slides and the printed sheets, in a browser with no network."""

import html
import re

import pytest
from flashlib.course.export.kit.listings import listings
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output
from playwright.sync_api import sync_playwright

from flashlib.cli.main import main
from flashlib.course import outline
from flashlib.course.export import notebooks
from flashlib.course.export.kit import deck, excerpts, markup, slides
from flashlib.course.plans import PLANS, Teach
from tests.browser import CHROMIUM

SMALLEST_TYPE = 18  # pixels of the slide's 720


def test_a_prediction_is_asked_on_one_slide_and_answered_on_the_next():
    printed = new_output("stream", name="stdout", text="42\n")
    cells = [
        new_markdown_cell("## A sum\n\nFirst words. The sum is\n\n$$a + b.$$\n\n**Predict:** why?"),
        new_code_cell('print(6 * 7)\nclaim("it is", True)', outputs=[printed]),
        new_markdown_cell("Because it is. " + "More words. " * 30),
        new_markdown_cell("A **term**. **A sum is the same in any order.**"),
    ]
    formula, question, answer, point = slides.slides_of(outline.Section(2, "A sum", cells))
    assert "The sum is" in formula.body and "<math" in formula.body
    assert "why?" in question.body and not re.search("42|Because", str(question))
    assert "42" in answer.body and "Because it is." in answer.body
    assert answer.body.count("More words") < answer.notes[0].count("More words") == 30
    assert "in any order" in point.body and "term" not in point.body


def test_long_code_loses_its_types_and_claims_and_is_shared_out_whole():
    steps = [f"    x = x + {n}" for n in range(40)]
    header = [
        "def f(",
        '    x: Float[Array, "q"],',
        "    *rest: Ref,",
        "    on: bool = True,",
        "):",
    ]
    shares = listings("\n".join([*header, *steps, 'claim("it is", True)']))
    lines = [html.unescape(re.sub("<.*?>", "", share)).splitlines() for share in shares]
    assert [len(share) for share in lines] == [21, 20]
    assert [*lines[0], *lines[1]] == ["def f(x, *rest, on=True):", *steps]


def test_a_formula_keeps_its_thousands_together_and_a_function_apart():
    shown = markup.MARKDOWN.render(r"$4{,}096 \ln x$")
    assert "<mtext>,</mtext>" in shown
    assert '<mo lspace="0.17em" rspace="0.17em">ln</mo>' in shown


@pytest.fixture(scope="module")
def course():
    return notebooks.read_course(with_solutions=True)


@pytest.mark.parametrize("name", PLANS)
def test_no_prediction_picture_or_paragraph_of_a_taught_section_is_lost(name, course):
    plan = PLANS[name]
    made = [shown for _, shown in deck.slots(plan, course, with_solutions=True)][1:]
    for (*_, slot), shown in zip(plan.entries(), made, strict=True):
        if isinstance(slot, Teach):
            cells = [cell for section in excerpts.taught(course, slot) for cell in section.cells]
            asked = sum(cell.source.count(outline.PREDICT) for cell in cells)
            kinds = [slide.kind for slide in shown]
            assert [kinds[n + 1] for n, k in enumerate(kinds) if k == "predict"] == [
                "answer"
            ] * asked
            outputs = [output for cell in cells for output in cell.get("outputs", [])]
            pictures = sum("image/png" in output.get("data", {}) for output in outputs)
            assert sum(slide.body.count("<img") for slide in shown) == pictures
            said = {note for slide in shown for note in slide.notes}
            passages = [passage for cell in cells for passage in slides.passages_of(cell)]
            assert {passage.text for passage in passages if passage.kind == "prose"} <= said


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("no Chromium")
    folder, troubles = tmp_path_factory.mktemp("kits"), []
    for name in PLANS:
        assert main(["export", str(folder), "--plan", name]) == 0
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        context = browser.new_context(offline=True, viewport={"width": 1024, "height": 768})
        context.on("requestfailed", lambda request: troubles.append(request.url))
        context.on("weberror", lambda error: troubles.append(error.error))

        def opened(file):
            page = context.new_page()
            page.goto((folder / file).as_uri())
            return page

        yield opened
    assert not troubles


@pytest.mark.slow
@pytest.mark.parametrize("name", PLANS)
def test_every_slide_fits_in_type_that_can_be_read(name, opened):
    shown = opened(f"{name}_slides.html").evaluate(
        """() => [...document.querySelectorAll("section")].map(() => {
            const slide = document.querySelector("section.shown");
            const body = slide.querySelector(".body").cloneNode(true);
            for (const code of body.querySelectorAll("pre, code")) code.remove();
            const size = parseFloat(slide.querySelector(".room").style.fontSize);
            dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight" }));
            dispatchEvent(new HashChangeEvent("hashchange"));  // now, and not in a later task
            return [Number(slide.id), size, body.textContent];
        })"""
    )
    assert [number for number, *_ in shown] == list(range(1, len(shown) + 1))
    assert not [(number, size) for number, size, _ in shown if size < SMALLEST_TYPE]
    assert not [(number, words) for number, _, words in shown if re.search(r"[$\\]|\*\*", words)]


@pytest.mark.slow
def test_the_notes_follow_the_slides_in_a_window_that_the_class_does_not_see(opened):
    page = opened("half-day_slides.html")
    with page.expect_popup() as popup:
        page.keyboard.press("n")
    popup.value.keyboard.press("ArrowRight")
    popup.value.get_by_text(deck.SET_UP_NOTES[0]).wait_for()
    assert page.locator("section:visible h1").inner_text() == "Set up"
    assert not page.get_by_text(deck.SET_UP_NOTES[0]).is_visible()


@pytest.mark.slow
@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_the_summary_prints_on_one_page(paper, opened):
    pdf = opened("half-day_summary.html").pdf(format=paper)
    assert len(re.findall(rb"/Type /Page\b", pdf)) == 1
