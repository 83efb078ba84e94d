"""The built site: its files, and its pages in a browser that has no network."""

import importlib
import json
import re
import tomllib
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect, sync_playwright

from tests.browser import CHROMIUM
from tools.site import ROOT, contents
from tools.site.building import build

LESSON = "notebooks/03_online_softmax.html"
DESKTOP, PHONE = ({"width": width, "height": 800} for width in (1400, 360))
SEARCHES = tomllib.loads(Path(__file__).with_name("search_terms.toml").read_text(encoding="utf-8"))
READS_A_TABLE = re.compile(r"\b(the table|both tables|in every row|first row|column of)\b", re.I)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*MystReferenceResolver.app"),  # MyST's to mend
    pytest.mark.filterwarnings("ignore:The mapping interface for autodoc"),  # and Napoleon's
]


@pytest.fixture(scope="module")
def site_and_faults(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    return folder, build(folder, ["03"], cache=tmp_path_factory.mktemp("frames"))


@pytest.fixture
def site(site_and_faults):
    return site_and_faults[0]


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("there is no Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    """The test fails on a request for anything but a file, a missing file, or a script's error."""
    page, faults = browser.new_context(viewport=PHONE, offline=True).new_page(), []
    page.on("request", lambda asked: asked.url.startswith("file:") or faults.append(asked.url))
    page.on("requestfailed", lambda asked: "ABORTED" in asked.failure or faults.append(asked.url))
    page.on("pageerror", lambda error: faults.append(str(error)))
    expect.set_options(timeout=20_000)
    yield page
    page.context.close()
    assert not faults


def texts(site):
    return {path: path.read_text(encoding="utf-8") for path in site.rglob("*.html")}


def search_index(site):
    script = (site / "searchindex.js").read_text(encoding="utf-8")
    return json.loads(script.split("=", 1)[1][:-2])["sections"]


def test_the_build_finds_no_fault(site_and_faults):
    _, faults = site_and_faults
    assert not faults, "\n".join(faults)


def test_every_source_has_its_page_at_its_address(site):
    for source in [*ROOT.glob("docs/**/*.md"), *ROOT.glob("*/[0-9][0-9]_*.ipynb")]:
        name = source.relative_to(ROOT).with_suffix(".html")
        if name.parts[0] != "my-course":
            assert (site / name).is_file()
            assert f'href="{name.as_posix()}"' in (site / "index.html").read_text(encoding="utf-8")


def test_every_link_and_anchor_lives(site):
    pages = texts(site)
    for path, text in pages.items():
        for link in set(re.findall(r'<\w+ [^>]*?\b(?:href|src)="(?!https?:|data:)([^"]*)', text)):
            address = urlsplit(link)
            target = (path.parent / unquote(address.path)).resolve() if address.path else path
            assert target.is_file(), (path, link)
            assert not address.fragment or f'id="{address.fragment}"' in pages[target], (path, link)
        assert not re.search(r'<(script|link|img)[^>]*(src|href)="(https?:)?//', text), path
    for section in search_index(site):
        assert f'id="{section["anchor"]}"' in pages[site / section["page"]]


def test_no_tex_is_left_raw(site):
    for path, text in texts(site).items():
        article = text[text.index("<article") : text.index("</article>")]
        prose = re.sub(r"<(pre|code|script|dt)\b.*?</\1>|<[^>]*>", "", article, flags=re.S)
        assert not re.search(r"[$\\]", prose), path
    assert "<mfrac>" in (site / LESSON).read_text(encoding="utf-8")


def test_next_goes_through_the_exercises_and_past_the_solutions(site):
    def step(name, side):
        return re.search(rf'rel="{side}"[^>]*href="\.\./([^"]*)', (site / name).read_text("utf-8"))[
            1
        ]

    exercises, solutions = (LESSON.replace("notebooks", f) for f in ("exercises", "solutions"))
    after = "notebooks/04_tiled_forward.html"
    assert step(LESSON, "next") == step(after, "prev") == step(solutions, "prev") == exercises
    assert step(exercises, "next") == step(solutions, "next") == after


def test_solutions_are_titled_as_solutions(site):
    for path in site.glob("solutions/[0-9]*.html"):
        assert "<title>Solutions " in path.read_text(encoding="utf-8")
    mended = (site / "solutions/03_online_softmax.html").read_text(encoding="utf-8")
    assert mended.count("The code that you were given") == mended.count("The answer:") == 1
    titles = {s["title"] for s in search_index(site) if s["page"].startswith("solutions/")}
    assert {title.split()[0] for title in titles} == {"Solutions"}


def test_the_reference_has_every_public_name_with_its_shapes(site):
    described = {(s["title"], s["heading"]): s["text"] for s in search_index(site)}
    for name in ("flashlib", "flashlib.measure", "flashlib.classroom.figures", "flashlib.tiled"):
        assert {(name, n) for n in importlib.import_module(name).__all__} <= set(described)
    attention = described["flashlib", "attention"]
    assert "query: Float[ArrayLike, '*batch queries heads dim']," in attention
    assert "bias -- added to the scaled scores." in attention
    assert described["flashlib.api", "attention"] == "See flashlib.attention."
    assert "hbm_rate: float # bytes a second" in described["flashlib.measure", "Chip"]
    assert 'max: Float[Array, "q 1"]' in described["flashlib.online_softmax", "Running"]
    assert not [key for key, text in described.items() if str(ROOT) in text]


def test_no_page_tells_its_reader_to_press_shift_and_enter(site):
    keys = re.compile(r"shift\W{0,3}(enter|return)", re.I)
    assert keys.search((ROOT / contents.taught()[0]).read_text(encoding="utf-8"))
    assert not [path for path, text in texts(site).items() if keys.search(text)]


@pytest.mark.parametrize("source", contents.taught())
def test_a_prediction_folds_only_its_answer(site, source):
    html = (site / source).with_suffix(".html").read_text(encoding="utf-8")
    article = BeautifulSoup(html[html.index("<article") : html.index("</article>")], "html.parser")
    stored = (ROOT / source).read_text(encoding="utf-8")
    folds = article.select("details.answer")
    assert len(folds) == len(article.select(".predict")) == stored.count("**Predict:**")
    for fold in folds:
        assert len(fold.find_all("p", recursive=False)) == 1
        assert not fold.select("p > strong"), "a term or a rule in bold needs its own paragraph"
        assert not fold.select("img, section, .predict")
        assert not re.search(r"^(def|class) ", fold.get_text(), re.M)
        assert "claim(" not in fold.find_previous_sibling().get_text()
        if fold.select("table"):
            for later in fold.find_next_siblings():
                if later.select("table") or "predict" in later.get("class", []):
                    break
                is_reading = later.name == "p" and READS_A_TABLE.search(later.get_text())
                assert not is_reading, f"tag the cell `in-view`, for: {later.get_text()}"


def test_a_widget_without_frames_says_so(site):
    note = "built without its frames"
    assert note in (site / "notebooks/04_tiled_forward.html").read_text(encoding="utf-8")
    assert note not in (site / LESSON).read_text(encoding="utf-8")


def search(page, site, query):
    page.goto((site / "index.html").as_uri())
    if page.locator(".nav-overlay-icon").is_visible():
        page.click(".nav-overlay-icon")
    page.fill(".sidebar-search", query)
    page.press(".sidebar-search", "Enter")
    expect(page.locator("#search-count")).not_to_be_empty()
    return page.locator("#search-results li")


def test_the_section_that_teaches_a_term_is_among_its_first_three_results(page, site):
    results, missed = search(page, site, "attention"), {}
    for query, section in SEARCHES.items():
        page.fill("#search input", query)
        links = [results.nth(n).locator("a").get_attribute("href") for n in range(3)]
        if f"notebooks/{section}" not in [re.sub(r"\.html[^#]*", "", link) for link in links]:
            missed[query] = links
    assert len(SEARCHES) >= 30
    assert not missed


@pytest.mark.parametrize(
    ("query", "title", "marked", "window"),
    [
        ("LSE", "03. ", "logsumexp", PHONE),
        ("the (8, 128) rule", "05. ", "The (8, 128) rule", DESKTOP),
        ("rotar", "Extra: ", "Rotary", PHONE),
    ],
)
def test_a_result_leads_to_its_words_in_the_lesson(page, site, query, title, marked, window):
    page.set_viewport_size(window)
    search(page, site, query).first.locator("a").click()
    expect(page.locator("article mark", has_text=marked).first).to_be_in_viewport()
    expect(page.locator(".sidebar-tree .current-page > a")).to_contain_text(title)


def test_a_query_stays_text(page, site):
    query = "<img src=missing.png> (softmax* \\"
    results = search(page, site, query)
    expect(page.locator("#search input")).to_have_value(query)
    expect(results.first).to_be_visible()
    expect(page.locator("article img")).to_have_count(0)
    page.fill("#search input", "zzzz")
    expect(page.locator("#search-count")).to_contain_text("Nothing matches")


def test_a_hit_inside_a_fold_opens_that_fold(page, site):
    page.goto((site / LESSON).as_uri())
    hidden = page.locator("details.answer > p").first.text_content()
    query = re.search(r"[A-Za-z]+( [a-z]+){4}", hidden)[0]
    search(page, site, query).locator(f'a[href^="{LESSON}"]').first.click()
    expect(page.locator("details.answer[open] mark").first).to_be_visible()
    assert page.locator("details:not([open])").count()


def test_an_answer_is_folded_until_it_is_asked_for(page, site):
    page.goto((site / LESSON).as_uri())
    fold = page.locator("details.answer").first
    expect(page.locator(".predict").first).to_be_visible()
    expect(page.locator("pre", has_text="def two_totals")).to_be_visible()
    expect(page.locator("p", has_text="The cure is to shift")).to_be_visible()
    expect(page.locator(".chart img").last).to_be_visible()
    expect(fold.locator(".output")).to_be_hidden()
    expect(fold.locator("> p")).to_be_hidden()
    fold.locator("> summary").click()
    expect(fold.locator(".output")).to_be_visible()
    page.get_by_role("button", name="Open all folds").click()
    expect(page.locator("details:not([open])")).to_have_count(0)


def test_an_exercises_page_gives_its_notebook(page, site):
    for source in contents.notebooks("exercises"):
        html = (site / source).with_suffix(".html").read_text(encoding="utf-8")
        assert f'<a download="{Path(source).name}" href="data:' in html
    page.goto((site / LESSON.replace("notebooks", "exercises")).as_uri())
    with page.expect_download() as started:
        page.get_by_role("link", name="Download the notebook").click()
    assert started.value.suggested_filename == "03_online_softmax.ipynb"
    title, setup, *_ = nbformat.read(started.value.path(), 4).cells
    assert title.source.startswith("# Exercises 03")
    assert "unpacks the course's package" in setup.source


@pytest.mark.parametrize("window", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_a_widget_moves_in_the_page_and_when_enlarged(page, site, window):
    page.set_viewport_size(window)
    page.goto((site / LESSON).as_uri())
    page.get_by_role("button", name="Open all folds").click()
    widget = page.locator("figure.widget").first
    image = widget.locator("img")
    alt, look, width = image.get_attribute("alt"), image.screenshot(), image.bounding_box()["width"]
    widget.get_by_role("slider").press("ArrowRight")
    expect(image).not_to_have_attribute("alt", alt)
    image.evaluate("image => image.decode()")
    assert image.screenshot() != look
    image.click()
    enlarged = page.locator("dialog[open] img")
    assert enlarged.bounding_box()["width"] >= max(900, 1.3 * width)
    page.locator("dialog").get_by_role("slider").press("ArrowLeft")
    expect(enlarged).to_have_attribute("alt", alt)
    page.get_by_role("button", name="Close", exact=True).click()
    expect(page.locator("article figure.widget").first.locator("img")).to_have_attribute("alt", alt)


def test_a_chart_can_be_enlarged(page, site):
    page.goto((site / "index.html").as_uri())
    page.get_by_role("button", name="Enlarge").first.click()
    assert page.locator("dialog[open] img").bounding_box()["width"] >= 900
    page.keyboard.press("Escape")
    expect(page.locator("article img").first).to_be_visible()


@pytest.mark.parametrize("way", ["Back", "Close", "Escape", "reload"])
def test_a_chart_closes_in_place_and_then_back_leaves_the_page(page, site, way):
    home, lesson = (site / "index.html").as_uri(), (site / LESSON).as_uri()
    page.goto(home)
    page.goto(lesson)
    page.get_by_role("button", name="Enlarge").first.click()
    expect(page.locator("dialog[open] img")).to_be_visible()
    {
        "Back": page.go_back,
        "Close": page.get_by_role("button", name="Close", exact=True).click,
        "Escape": lambda: page.keyboard.press("Escape"),
        "reload": page.reload,
    }[way]()
    expect(page.locator("dialog[open]")).to_have_count(0)
    expect(page).to_have_url(lesson)
    expect(page.locator("article .chart").first).to_be_in_viewport()
    page.wait_for_function("!history.state")
    page.go_back()
    expect(page).to_have_url(home)


# Each formula and table must lie inside the page, or inside a box that shows that it scrolls.
CUT_OFF = """async () => {
  document.querySelectorAll("details").forEach((fold) => (fold.open = true));
  for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
  const page = document.querySelector("article").getBoundingClientRect();
  const isCutOff = (thing) => {
    const box = thing.closest(".more-right");
    const { left, right, width } = (box ?? thing).getBoundingClientRect();
    const hidesItsStart = box && thing.getBoundingClientRect().left < left - 1;
    const isStuck = box && getComputedStyle(box).overflowX !== "auto";
    return !width || left < page.left - 1 || right > page.right + 1 || hidesItsStart || isStuck;
  };
  const cut = [...document.querySelectorAll("article :is(math, table)")].filter(isCutOff);
  const wide = [...document.querySelectorAll("html, .content")].filter(
    (whole) => whole.scrollWidth > whole.clientWidth,
  );
  return [...wide.map(() => "the page"), ...cut.map((thing) => thing.textContent.slice(0, 60))];
}"""


def test_nothing_is_cut_off_unseen_on_any_page(page, site):
    faults, windows = {}, [PHONE, DESKTOP]
    for path in sorted(site.rglob("*.html")):
        page.goto(path.as_uri())
        faults[path, windows[0]["width"]] = page.evaluate(CUT_OFF)
        windows.reverse()  # the next page opens at the width at which this one ends
        page.set_viewport_size(windows[0])
        faults[path, windows[0]["width"]] = page.evaluate(CUT_OFF)
    assert not {where: found for where, found in faults.items() if found}
