"""A pytest plugin: after each lesson that nbval runs, make the edits that it asks of a learner.

As a learner's do, they run in the kernel that has just run the whole lesson, so select the
notebook and not an edit alone. Those for notebooks/NAME.ipynb are in tests/edits/NAME.toml:

    [[edit]]
    name = "smaller blocks"         # the test's name; all else is optional
    rerun_from = "def kernel("      # text of one code cell; by default, the first that is changed
    rerun_to = "scoreboard("        # likewise, and it is run too; by default, the last cell
    then = "assert reading.time"    # code to run afterwards
    shows = ["no longer holds"]     # in what was printed or shown as text, `then` included
    never_shows = ["unavailable"]

    [[edit.change]]                 # any number of these, after the keys above
    old = "block = 512"             # must occur once in all the code cells
    new = "block = 128"

With no change and no `rerun_from`, only `then` is run. Edits accumulate, in order, and cells are
found by their text as edited. Any error fails the test. Claims print and do not raise, and what
is priced is not held to the record. The compiler is off, as on most learners' machines.
"""

import re
import tomllib
from collections.abc import Generator
from pathlib import Path
from typing import Any, NoReturn

import pytest

KEYS = {"name", "change", "rerun_from", "rerun_to", "then", "shows", "never_shows"}
AS_A_LEARNER = "import os; os.environ['FLASHLIB_COMPILER'] = 'off'"
LESSONS = ("notebooks/*.ipynb", "notebooks/extras/*.ipynb", "workshops/*.ipynb")
COLOURS = re.compile(r"\x1b\[[0-9;]*m")


class SurvivesAnEdit(pytest.Item):
    def __init__(self, *, edit: dict[str, Any], cells: list[str], **options: Any) -> None:
        super().__init__(**options)
        self.edit, self.cells = edit, cells  # a lesson's edits share its cells
        self.add_marker("slow")

    def runtest(self) -> None:
        _refuse_misspellings(self.edit)
        sources = [*apply(self.edit, self.cells), self.edit.get("then", "")]
        self._run(AS_A_LEARNER)
        shown = "\n".join(self._run(source) for source in sources)
        faults = [f"does not show {x!r}" for x in self.edit.get("shows", []) if x not in shown]
        faults += [f"shows {x!r}" for x in self.edit.get("never_shows", []) if x in shown]
        if faults:
            _fail(f"The edited lesson {', and '.join(faults)}. Its output:\n{shown}")

    def _run(self, source: str) -> str:
        notebook: Any = self.parent
        messages: list[dict[str, Any]] = []
        notebook.kernel.kc.execute_interactive(
            source,
            allow_stdin=False,
            stop_on_error=False,
            timeout=self.config.option.nbval_cell_timeout,
            output_hook=messages.append,
        )
        for error in (m["content"] for m in messages if m["msg_type"] == "error"):
            traceback = COLOURS.sub("", "\n".join(error["traceback"]))
            _fail(f"After the edit, this cell failed:\n{source}\n\n{traceback}")
        return COLOURS.sub("", "".join(_text(message["content"]) for message in messages))

    def reportinfo(self) -> tuple[Path, None, str]:
        return self.path, None, f"{self.path.name} {self.name}"


def apply(edit: dict[str, Any], cells: list[str]) -> list[str]:
    """Change `cells`, and return those to run again."""
    changed = []
    for change in edit.get("change", []):
        at = _cell_with(change["old"], cells)
        if (count := cells[at].count(change["old"])) > 1:
            _fail(f"{change['old']!r} occurs {count} times in its cell; quote more of it")
        cells[at] = cells[at].replace(change["old"], change["new"])
        changed.append(at)
    if not changed and "rerun_from" not in edit:
        if "rerun_to" in edit or "then" not in edit:
            _fail("With no change and no rerun_from, an edit needs `then`, and no rerun_to")
        return []
    first = _cell_with(edit["rerun_from"], cells) if "rerun_from" in edit else min(changed)
    last = _cell_with(edit["rerun_to"], cells) if "rerun_to" in edit else len(cells) - 1
    if last < first:
        _fail(f"rerun_to is code cell {last}, which is before the first to run, {first}")
    return cells[first : last + 1]


def _cell_with(text: str, cells: list[str]) -> int:
    found = [at for at, cell in enumerate(cells) if text in cell]
    if len(found) != 1:
        _fail(f"{text!r} is in {len(found)} code cells, and must be in exactly one")
    return found[0]


def _refuse_misspellings(edit: dict[str, Any]) -> None:
    """Each of these would otherwise leave a check undone, and the test passing."""
    if unknown := edit.keys() - KEYS:
        _fail(f"An edit has no {min(unknown)!r}; its keys are {', '.join(sorted(KEYS))}")
    if any(change.keys() != {"old", "new"} for change in edit.get("change", [])):
        _fail("A change has only `old` and `new`; put the edit's other keys above its changes")
    for key in ("shows", "never_shows"):
        if isinstance(edit.get(key), str):
            _fail(f"{key} is a string; pass a list of them")


def _text(content: dict[str, Any]) -> str:
    data = content.get("data", {})
    shown = [f"{data[kind]}\n" for kind in ("text/plain", "text/markdown") if kind in data]
    return "".join([content.get("text", ""), *shown])


def _fail(message: str) -> NoReturn:
    pytest.fail(message, pytrace=False)


def edits_file(lesson: Path) -> Path:
    top = next(folder for folder in lesson.parents if folder.name in ("notebooks", "workshops"))
    return top.parent / "tests/edits" / f"{lesson.stem}.toml"


def _tests(lesson: Any) -> list[SurvivesAnEdit]:
    cells = [cell.source for cell in lesson.nb.cells if cell.cell_type == "code"]
    return [
        SurvivesAnEdit.from_parent(lesson, name=f"edit: {edit['name']}", edit=edit, cells=cells)
        for edit in tomllib.loads(edits_file(lesson.path).read_text(encoding="utf-8"))["edit"]
    ]


# The first wrapper finishes last, so the edits follow every test of the unedited lesson.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, Any]:
    report = yield
    is_lesson = isinstance(collector, pytest.File) and any(map(collector.path.match, LESSONS))
    if is_lesson and report.passed and (file := edits_file(collector.path)).exists():
        try:
            report.result += _tests(collector)
        except (tomllib.TOMLDecodeError, KeyError) as error:
            report.outcome = "failed"
            report.longrepr = f"{file} must be [[edit]] tables, each with a name: {error}"
    return report
