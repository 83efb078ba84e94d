"""The slides and the printed sheets, as text and in a browser with no network."""

import functools
import re

import nbformat
import pytest
from playwright.sync_api import sync_playwright

from flashlib.cli.main import main
from flashlib.course import contents
from flashlib.course.export.kit import deck, markup
from flashlib.course.plans import PLANS
from tests.browser import CHROMIUM
from tests.cells import LESSONS

MOST_SLIDES = {"90-minute": 25, "half-day": 50, "two-day": 110}
TITLE = """</title><script>throw 1</script> {{ 7 * 7 }} $x$ **R&D** "l'été" <b>"""
every_plan = pytest.mark.parametrize("name", PLANS)


@functools.cache
def slides(name, with_solutions=True):
    return list(deck.slides(PLANS[name], with_solutions))


def code_on(slide):
    return "".join(re.findall(r"```python\n(.*?)```", slide.body, re.S)).splitlines()


@every_plan
def test_a_deck_is_short_a_third_pictures_and_has_an_agenda_the_chip_and_a_summary(name):
    shown = slides(name)
    count = len(shown) + 1  # the title
    assert count <= MOST_SLIDES[name]
    assert sum("<img" in slide.body for slide in shown) >= count / 3
    agendas = "".join(slide.body for slide in shown if 'class="agenda"' in slide.body)
    assert agendas.count("<time>") == len(PLANS[name].slots)
    assert any("HBM joins VMEM by a narrow link" in slide.body for slide in shown)
    assert shown[-1].title.startswith("You wrote FlashAttention")
    assert sum(bool(slide.when) for slide in shown) == len(PLANS[name].slots)


@every_plan
def test_a_slide_has_a_title_of_its_own_one_exhibit_and_notes_that_answer_their_question(name):
    titles = [slide.title for slide in slides(name) if "we go on" not in slide.title]
    assert len({*titles}) == len(titles)
    for slide in slides(name):
        assert len(slide.title.split()) >= 4 and slide.notes.strip(), slide.title
        kinds = ("<img", "```python", "\n| :-: |", "\n| --- |")
        exhibits = sum(map(slide.body.count, kinds)) + ("$$" in slide.body)
        assert exhibits <= 1 and len(code_on(slide)) <= 12, slide.title
        is_teaching = exhibits and not slide.title.startswith("Your turn")
        assert bool(re.search(r"^Ask: .*\n\nAnswer: ", slide.notes, re.M | re.S)) >= is_teaching


def test_every_file_of_slides_is_shown():
    files = {path.stem for path in LESSONS.parent.glob("workshops/slides/*")}
    assert files == {part for plan in PLANS.values() for part in plan.parts}


@pytest.mark.parametrize("name", ["90-minute", "half-day"])
def test_an_answer_on_the_wall_is_the_notebooks_and_goes_with_the_solutions(name):
    cells = nbformat.v4.reads(contents.text_of(f"workshops/{name}.ipynb")).cells
    solved = "".join(cell.source for cell in cells if "answer" in cell.metadata.get("tags", []))
    spoilers = [slide for slide in slides(name) if slide not in slides(name, with_solutions=False)]
    assert spoilers == [slide for slide in slides(name) if "new_m" in "".join(code_on(slide))] != []
    assert not [line for slide in spoilers for line in code_on(slide) if line.strip() not in solved]


def test_a_formula_keeps_its_thousands_together_and_a_function_apart():
    shown = markup.MARKDOWN.render(r"$4{,}096 \ln x$")
    assert "<mtext>,</mtext>" in shown
    assert '<mo lspace="0.17em" rspace="0.17em">ln</mo>' in shown


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("no Chromium")
    folder, troubles = tmp_path_factory.mktemp("kits") / "l'été #1", []
    for name in PLANS:
        title = ["--title", TITLE] if name == "90-minute" else []
        assert main(["export", str(folder), "--plan", name, *title]) == 0
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        context = browser.new_context(offline=True, viewport={"width": 1280, "height": 720})
        context.on("requestfailed", lambda request: troubles.append(request.url))
        context.on("weberror", lambda error: troubles.append(error.error))

        def opened(file):
            page = context.new_page()
            page.goto((folder / file).as_uri())
            return page

        yield opened
    assert not troubles


def pages_in(pdf):
    return len(re.findall(rb"/Type /Page\b", pdf))


@pytest.mark.slow
@every_plan
def test_every_slide_fits_with_its_picture_large_and_no_markup_showing(name, opened):
    page = opened(f"{name}_slides.html")
    page.wait_for_function("Reveal.isReady()")
    faults = page.evaluate(
        r"""() => Reveal.getSlides().slice(1).flatMap((slide, n) => {
            Reveal.slide(n + 1);
            const body = slide.querySelector(".body"), room = body.getBoundingClientRect();
            const spills = [...body.children].some(part => {
                const box = part.getBoundingClientRect();
                const isWide = part.scrollWidth > room.width + 1;
                return isWide || box.top < room.top - 1 || box.bottom > room.bottom + 1;
            });
            const image = slide.querySelector("img");
            const isSmall = image && image.height / image.naturalHeight * image.naturalWidth < 1000;
            const words = slide.cloneNode(true);
            for (const code of words.querySelectorAll("code")) code.remove();
            const isRaw = /[$\\`]|\*\*|None(?! of)/.test(words.textContent);
            return spills || isSmall || isRaw ? [[n + 2, spills, isSmall, isRaw]] : [];
        })"""
    )
    assert page.evaluate("Reveal.getIndices().h") == len(slides(name))
    assert faults == []


@pytest.mark.slow
def test_the_speakers_view_follows_the_slides_and_the_class_does_not_see_it(opened):
    page, note = opened("half-day_slides.html"), "Pair anyone whose set-up fails"
    page.wait_for_function("Reveal.isReady()")
    with page.expect_popup() as popup:
        page.keyboard.press("s")
    popup.value.get_by_text("Leave this up as people arrive").wait_for()
    page.keyboard.press("ArrowRight")
    popup.value.get_by_text(note).wait_for()
    coming = popup.value.frame_locator("#upcoming-slide iframe")
    coming.locator("section.present").get_by_text("Today you write code").wait_for()
    assert page.locator("section.present h2").inner_text() == "Start your notebook now"
    assert not page.get_by_text(note).is_visible()


@pytest.mark.slow
def test_the_timetables_link_prints_each_slide_and_then_its_notes(opened):
    page, count = opened("90-minute_timetable.html"), len(slides("90-minute")) + 1
    page.get_by_text("print-pdf").click()
    page.wait_for_function(f"document.querySelectorAll('.speaker-notes-pdf').length == {count}")
    assert pages_in(page.pdf(prefer_css_page_size=True)) == 2 * count


@pytest.mark.slow
@pytest.mark.parametrize("file", ["slides", "quiz", "quiz_key", "summary", "timetable"])
def test_a_teachers_title_stays_text(file, opened):
    page = opened(f"90-minute_{file}.html")
    assert page.title().startswith(TITLE)
    assert page.get_by_text(TITLE).first.is_visible()


@pytest.mark.slow
@every_plan
@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_the_summary_prints_on_one_page_and_the_quiz_on_one_sheet(name, paper, opened):
    assert pages_in(opened(f"{name}_summary.html").pdf(format=paper)) == 1
    assert pages_in(opened(f"{name}_quiz.html").pdf(format=paper)) <= 2
