"""The site's steps, each on a small example."""

import base64
import io
import re

import ipywidgets
import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from PIL import Image

from flashlib.classroom.figures import Picture
from flashlib.classroom.widgets import Explorer
from tests.cells import TAUGHT
from tools.site import (
    destination,
    frames,
    glossary,
    line_breaks,
    links,
    notebook_page,
    outline,
    staging,
    widgets,
)
from tools.site.__main__ import main
from tools.site.outputs import Outputs


def code(name, prints=True, **metadata):
    outputs = [new_output("stream", text=f"{name.upper()}-SAID")] if prints else []
    return new_code_cell(name.upper(), outputs=outputs, metadata=metadata)


def layout(*cells):
    """The words in capitals, with brackets for a fold."""
    text = notebook_page.page(new_notebook(cells=list(cells)), Outputs(None, frames.Frames()))
    signs = {"<details": "[", "</details": "]"}
    found = re.findall(r"<details|</details|[A-Z]{2,}(?:-SAID)?", text)
    return " ".join(signs.get(word, word) for word in found)


def test_a_fold_has_what_the_code_prints_and_the_next_paragraph():
    assert layout(
        new_markdown_cell("# TITLE\n\n**Predict:** ONE?"),
        code("aa"),
        new_markdown_cell("YES\n\nWHY\n\n**Predict:** TWO?"),
        code("bb", tags=["in-view"]),
        new_markdown_cell("NO\n\nSO"),
        code("cc"),
    ) == ("TITLE ONE AA [ AA-SAID YES ] WHY TWO BB [ NO ] BB-SAID SO CC CC-SAID")


@pytest.mark.parametrize("path", TAUGHT, ids=lambda path: path.stem)
def test_a_prediction_ends_its_cell_and_one_cell_of_code_follows(path):
    cells = nbformat.read(path, 4).cells
    for at, cell in enumerate(cells):
        if outline.is_prose(cell) and outline.PREDICT in cell.source:
            assert cell.source.count(outline.PREDICT) == 1, cell.source
            assert outline.prediction(cell.source.strip()), cell.source
            following = [other.cell_type for other in cells[at + 1 : at + 3]]
            assert following == ["code", "markdown"], cell.source


def test_a_claim_is_folded_with_the_answer_that_it_states():
    trial = new_code_cell('AA\nif BB:\n    claim(\n"CC", DD)\nEE')
    cells = new_markdown_cell("**Predict:** ONE?"), trial, new_markdown_cell("YES")
    assert layout(*cells) == "ONE AA EE [ YES BB CC DD ]"


def test_the_glossary_gives_each_thing_its_names_and_its_lessons():
    terms = {term["names"][0]: term for term in glossary.terms()}
    assert terms["float32"] == {"names": ["float32", "f32", "fp32"], "lessons": ["00", "09"]}
    assert terms["RoPE"]["lessons"] == ["extras"]
    assert terms["memory-bound"]["names"] == ["memory-bound"]


def test_a_formula_is_cut_only_outside_its_brackets():
    assert line_breaks.displayed(r"a = (b + c)^2 + d, \qquad e = -f").count("<math") == 5
    assert line_breaks.inline("a = b + c").count("<math") == 1


def test_links_in_code_are_left_alone():
    text = (
        "`f[0](README.md)` [a](../exercises) [b](../NOTICE) [c](../workshops/quiz.md) [d](../tests)"
    )
    relinked, files = links.relinked(text, "docs/a.md", with_solutions=False)
    assert relinked == "`f[0](README.md)` [a](../exercises/index.md) [b](../files/NOTICE.md) c d"
    assert files == {"NOTICE"}


def test_a_long_slider_is_capped_follows_its_menu_and_is_put_back(tmp_path):
    Image.new("RGB", (1, 1)).save(png := io.BytesIO(), "png")
    menu = ipywidgets.Dropdown(options=["long", "short"])
    slider = ipywidgets.IntSlider(value=100, max=999)
    menu.observe(lambda _: setattr(slider, "max", 999 if menu.value == "long" else 2), "value")
    explorer = Explorer(
        lambda kernel, step: Picture(png.getvalue(), f"{kernel} {step}"),
        {"kernel": menu, "step": slider},
    )
    widget = widgets.draw_frames(explorer, tmp_path)
    alts = [frame["alt"] for frame in widget["frames"]]
    assert alts[:32] == [f"long {step}" for step in range(32)]
    assert alts[48:] == ["long 999", "short 0", "short 1", "short 2"]
    assert "long 100" in alts
    assert "first 32 steps" in widget["note"]
    assert (menu.value, slider.value) == ("long", 100)


def test_frames_are_drawn_again_only_when_code_up_to_the_last_widget_changes(tmp_path, monkeypatch):
    runs = []
    monkeypatch.setattr(frames, "_draw", lambda name, cells, folder: runs.append(len(cells)))
    still = new_output("display_data", {"image/png": ""})
    widget = new_code_cell("explore(draw)", outputs=[still])
    for cells in (
        [code("aa"), widget, code("bb")],
        [new_markdown_cell("new"), code("aa"), widget, code("changed")],
        [code("aa"), code("new"), widget],
    ):
        frames.frames_of("lesson", new_notebook(cells=cells), tmp_path)
    assert runs == [2, 3]


def test_frames_of_a_stand_in_for_the_model_are_not_shown(tmp_path):
    (tmp_path / "0-0.json").write_text('{"frames": [{"alt": "Gaussian heads"}]}')
    drawn = frames.Frames(tmp_path, lacks_model=True)
    assert drawn.widget(0, 0, "Gaussian heads")
    assert not drawn.widget(0, 0, "DistilGPT2's heads")
    assert "DistilGPT2" in drawn.why_a_still


@pytest.mark.parametrize("name", ["", "index.html"])
def test_a_folder_of_other_things_or_a_file_is_left_alone(tmp_path, name):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(SystemExit, match="holds something else"):
        main([str(tmp_path / name)])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_an_earlier_site_is_deleted_and_nothing_else(tmp_path):
    site, earlier, fresh = (tmp_path / name for name in ("site", "earlier", "fresh"))
    for path in (earlier / "solutions/01.html", earlier / "docs/ring.html", fresh / "index.html"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("text")
    destination.replace(site, earlier)
    (site / "docs/notes.txt").write_text("mine")
    with (site / destination.MANIFEST).open("a") as manifest:
        manifest.write("../fresh/index.html\n")
    destination.replace(site, fresh)
    left = {path.relative_to(site).as_posix() for path in site.rglob("*")}
    assert left == {"index.html", "docs", "docs/notes.txt", destination.MANIFEST}


@pytest.mark.parametrize("with_solutions", [True, False])
def test_the_solutions_leave_no_word_or_link_behind(tmp_path, with_solutions):
    staging.stage(tmp_path / "sources", tmp_path / "pages", {}, with_solutions)
    paths = [path for path in (tmp_path / "sources").rglob("*") if path.suffix in (".md", ".rst")]
    texts = "\n".join(path.read_text(encoding="utf-8") for path in paths)
    downloads = [base64.b64decode(data).decode() for data in re.findall('base64,([^"]*)', texts)]
    assert {"solutions/" in notebook for notebook in downloads} == {with_solutions}
    assert not [notebook for notebook in downloads if "# Exercises " not in notebook]
    spoilers = ["only the old total needs converting", "Solutions 03", "any finite shift gives"]
    spoilers += [r"\]\([./]*solutions/(\d|index)", r"\n/solutions/"]
    assert [s for s in spoilers if re.search(s, texts)] == (spoilers if with_solutions else [])
    assert any(tmp_path.rglob("solutions*")) == with_solutions


def test_the_options_reach_the_build_and_its_faults_fail_the_command(tmp_path, monkeypatch):
    monkeypatch.setattr("tools.site.__main__.build", lambda _, *args, **kw: [f"{args} {kw}"])
    with pytest.raises(SystemExit, match=r"faults:\n.*\['03', '05'\].*'with_solutions': False"):
        main([str(tmp_path), "--no-solutions", "--frames", "3,05"])


def test_an_unknown_lesson_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main([str(tmp_path), "--frames", "03,99"])
    assert "got '03,99'; pass all, none, extras, or lessons from 00" in capsys.readouterr().err
