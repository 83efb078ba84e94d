import re

import pytest

from tools import site


def test_the_site_has_every_page_with_live_links_and_needs_no_network(tmp_path):
    site.build(tmp_path)
    pages = {path: path.read_text(encoding="utf-8") for path in tmp_path.rglob("*.html")}
    for notebook in site.ROOT.glob("*/[0-9]*.ipynb"):
        assert tmp_path / notebook.relative_to(site.ROOT).with_suffix(".html") in pages
    for path, text in pages.items():
        for link, anchor in re.findall(r'(?:href|src)="(?!https?:|data:)([^"#]*)#?([^"]*)', text):
            target = (path.parent / link).resolve() if link else path
            assert target.is_file(), (path, link)
            assert not anchor or f'id="{anchor}"' in pages[target], (path, anchor)
        assert not re.search(r'<script|src="http', text)
        prose = re.sub(r"<(pre|code)>.*?</\1>", "", text, flags=re.S)
        assert not re.findall(r".{20}[$\\].{20}", prose), "a formula was left as TeX"
    lesson = pages[tmp_path / "notebooks" / "03_online_softmax.html"]
    assert "<mfrac>" in lesson
    assert 'src="data:image/png' in lesson


def test_a_folder_of_other_things_is_left_alone(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(SystemExit, match="holds something else"):
        site.build(tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"
