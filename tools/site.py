"""Build the course as a static site, from the stored outputs. Its pages need no network.

python -m tools.site DIR
"""

import html
import posixpath
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import nbformat
from latex2mathml.converter import convert
from markdown_it import MarkdownIt
from mdit_py_plugins.anchors import anchors_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from flashlib.cli.course import FOLDERS
from flashlib.cli.export import first_cell

ROOT = Path(__file__).parents[1]
STYLE = "flashlib-course.css"
PAGE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<link rel="stylesheet" href="{up}{style}">
<nav>
<a href="{up}index.html">flashlib</a> {lessons} <a href="{up}docs/teaching.html">Teaching</a>
</nav>
<main>
{body}
</main>
</html>
"""


def coloured(code: str, language: str, _attributes: str = "") -> str:
    return highlight(code, get_lexer_by_name(language or "text"), HtmlFormatter(nowrap=True))


def formula(tex: str, options: dict[str, Any]) -> str:
    """As MathML, which a browser draws with no script to fetch."""
    return convert(tex, display="block" if options["display_mode"] else "inline")


MARKDOWN = (
    MarkdownIt("commonmark", {"highlight": coloured})
    .enable("table")
    .use(dollarmath_plugin, renderer=formula, double_inline=True)
    .use(anchors_plugin, max_level=3)
)


def output_html(output: Any) -> str:
    data = output.get("data", {})
    if "image/png" in data:
        alt = html.escape(output.metadata["image/png"]["alt"])
        return f'<img alt="{alt}" src="data:image/png;base64,{data["image/png"].strip()}">'
    text = output.get("text") or data.get("text/plain", "")
    return data.get("text/html") or f"<pre>{html.escape(text)}</pre>"


def cell_html(cell: Any) -> str:
    if cell.cell_type == "markdown":
        return MARKDOWN.render(cell.source)
    if first_cell.TAG in cell.metadata.get("tags", []):
        return ""
    code = f"<pre><code>{coloured(cell.source, 'python')}</code></pre>"
    outputs = "\n".join(map(output_html, cell.outputs))
    # Folded, an output does not give away the answer to "Predict" before a class has guessed.
    return (
        f'{code}\n<details class="output" open><summary>Output</summary>{outputs}</details>'
        if outputs
        else code
    )


def page_name(source: str) -> str:
    return re.sub(r"\.(ipynb|md)$", ".html", source.replace("README.md", "index.md"))


def listing(folder: str) -> str:
    paths = sorted(ROOT.glob(f"{folder}/*.ipynb"))
    titles = [nbformat.read(path, 4).cells[0].source.splitlines()[0][2:] for path in paths]
    links = [f"- [{title}]({path.name})" for title, path in zip(titles, paths, strict=True)]
    return MARKDOWN.render("\n".join([f"# {folder.capitalize()}", *links]))


def bodies() -> dict[str, str]:
    """Each page's HTML, by the path of its source."""
    pages = {f"{folder}/README.md": listing(folder) for folder in FOLDERS}
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        pages[path.relative_to(ROOT).as_posix()] = MARKDOWN.render(path.read_text(encoding="utf-8"))
    for folder in FOLDERS:
        for path in sorted(ROOT.glob(f"{folder}/*.ipynb")):
            cells = nbformat.read(path, as_version=4).cells
            pages[f"{folder}/{path.name}"] = "\n".join(map(cell_html, cells))
    return pages


def relinked(body: str, source: str, site: Path) -> str:
    """Point links at the pages, and copy any other file that is linked to."""

    def target(link: re.Match[str]) -> str:
        name = posixpath.normpath(posixpath.join(posixpath.dirname(source), link[2]))
        if name in FOLDERS:
            return f'{link[1]}="{link[2]}/index.html'
        if page_name(name) == name:
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(ROOT / name, site / name)
        return f'{link[1]}="{page_name(link[2])}'

    return re.sub(r'\b(href|src)="([\w./-]+)(?=["#])', target, body)


def build(site: Path) -> None:
    if site.is_dir() and any(site.iterdir()) and not (site / STYLE).exists():
        raise SystemExit(f"{site} holds something else; name an empty folder, or an earlier site")
    site.mkdir(parents=True, exist_ok=True)
    look = Path(__file__).with_name("site.css").read_text(encoding="utf-8")
    (site / STYLE).write_text(look + HtmlFormatter().get_style_defs("pre code"), encoding="utf-8")
    lessons = sorted(ROOT.glob("notebooks/*.ipynb"))
    for source, body in bodies().items():
        up, heading = "../" * source.count("/"), re.findall(r"<h1[^>]*>(.*?)</h1>", body)[0]
        text = PAGE.format(
            title=re.sub(r"<[^>]+>", "", heading),
            up=up,
            style=STYLE,
            lessons=" ".join(
                f'<a href="{up}notebooks/{p.stem}.html">{p.name[:2]}</a>' for p in lessons
            ),
            body=relinked(body, source, site),
        )
        (site / source).parent.mkdir(exist_ok=True)
        (site / page_name(source)).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    build(Path(sys.argv[1]))
    print(f"Open {Path(sys.argv[1], 'index.html')} in a browser.")
