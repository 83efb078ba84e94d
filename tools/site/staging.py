"""Writes every page as MyST, in the folder that Sphinx reads."""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

import nbformat

from flashlib.course.contents import EXTRAS, FOLDERS, PAGES
from flashlib.course.export.notebooks import export
from tools.site import ROOT, contents, downloads, links, notebook_page, reference
from tools.site.frames import Frames
from tools.site.myst import fenced, joined, toctree
from tools.site.outputs import PICTURES, Outputs

LISTS = {"notebooks": "All lessons", "exercises": "All exercises", "solutions": "All solutions"}
LANGUAGES = {".py": "python", ".toml": "toml", ".yml": "yaml", ".json": "json"}


def stage(folder: Path, site: Path, drawn: Mapping[str, Frames], with_solutions: bool) -> None:
    """The outputs' pictures need nothing of Sphinx, and go straight into `site`."""

    def kept(sources: list[str]) -> list[str]:
        return [source for source in sources if with_solutions or not contents.is_spoiler(source)]

    (site / PICTURES).mkdir(parents=True)
    folders, manual = kept(list(FOLDERS)), kept(contents.manual())
    texts = reference.pages() | {f"{name}/index.md": _listing(name) for name in folders}
    for source in [contents.HOME, *PAGES, *manual]:
        texts[source] = (ROOT / source).read_text(encoding="utf-8")
    for source in [source for name in [*folders, EXTRAS] for source in contents.notebooks(name)]:
        address = "../" * source.count("/") + PICTURES
        outputs = Outputs(site / PICTURES, drawn.get(source, Frames()), address)
        texts[source] = notebook_page.page(nbformat.read(ROOT / source, 4), outputs)
    exported = export(repository=None, with_solutions=with_solutions, lessons=None)
    for source in contents.notebooks("exercises"):  # an exported copy carries the package
        texts[source] = downloads.offered(texts[source], source, exported[source])
    for lesson in contents.notebooks("notebooks"):
        below = map(contents.staged, kept(contents.companions(lesson)))
        texts[lesson] = joined([texts[lesson], toctree(below)])
    texts[contents.HOME] = joined([texts[contents.HOME], *_contents(folders, manual)])
    for source, text in texts.items():
        text, files = links.relinked(text, source, with_solutions)
        _write(folder / contents.staged(source), text)
        for name in files:
            _show(name, folder)


def _contents(folders: list[str], manual: list[str]) -> Iterator[str]:
    to_look_up = [*PAGES, *(f"{name}/index.md" for name in folders), contents.API]
    groups = contents.parts() | {"Reference": to_look_up, "Manual": manual}
    for caption, sources in groups.items():
        yield toctree(map(contents.staged, sources), caption)


def _listing(folder: str) -> str:
    """MyST gives a link that has no text its page's title."""
    items = [f"- []({Path(source).name})" for source in contents.notebooks(folder)]
    return "\n".join([f"# {LISTS[folder]}", "", *items])


def _show(name: str, folder: Path) -> None:
    """A browser would download a source file, so each gets a page."""
    path = ROOT / name
    if name.endswith(links.PICTURES):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / name)
        return
    text = fenced(path.read_text(encoding="utf-8"), LANGUAGES.get(path.suffix, "text"))
    _write(folder / links.shown_at(name), joined(["---\norphan: true\n---", f"# `{name}`", text]))


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n", encoding="utf-8")
