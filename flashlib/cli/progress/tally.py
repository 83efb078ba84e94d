"""Runs the learner's exercises under nbval, and says what is left."""

import contextlib
import io
import re
from pathlib import Path
from typing import Any

# Without nbval, pytest would run nothing, and every exercise would seem to be left.
import nbval  # type: ignore[import-untyped]  # noqa: F401
import pytest

from flashlib.checks.catalogue import exercises

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Tally:
    """A pytest plug-in that notes how each cell with a check in it went."""

    def __init__(self) -> None:
        self.outcomes: dict[str, str] = {}
        self.troubles: list[str] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Any:
        report = yield
        if call.when == "call":
            names = re.findall(r"""^[^#\n]*check\(\s*["'](\w+)""", item.cell.source, re.M)
            cause = _cause(report.longreprtext) if report.failed else None
            for name in names:
                self.outcomes[name] = cause.removeprefix(f"{name}: ") if cause else "passed"
            if cause and not names:
                self.troubles.append(f"{item.path.name}, code cell {item.cell_num + 1}: {cause}")
        return report

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self.troubles.append(f"{report.nodeid} cannot be read as a notebook")


def _cause(text: str) -> str:
    text = _COLOUR.sub("", text)
    found = re.findall(r"^CheckFailed: (.*)", text, re.M) or re.findall(
        r"^\w*(?:Error|Exception)\b.*", text, re.M
    )
    return found[-1] if found else text.strip().splitlines()[-1]


def progress(folder: Path) -> int:
    print(f"Running the notebooks in {folder}; this may take a few minutes.", flush=True)
    tally = Tally()
    options = [
        "--nbval-lax",
        "--nbval-cell-timeout=300",
        "--continue-on-collection-errors",
        "-p",
        "no:cacheprovider",
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        pytest.main([*options, str(folder)], plugins=[tally])
    left = {name: tally.outcomes.get(name, "No cell checks it.") for name in exercises()}
    left = {name: outcome for name, outcome in left.items() if outcome != "passed"}
    for name, outcome in left.items():
        words = "not attempted" if outcome.startswith("Not attempted") else outcome
        print(f"{exercises()[name].lesson} {name}: {words}")
    print(
        *tally.troubles,
        f"{len(exercises()) - len(left)} passed, {len(left)} left",
        sep="\n",
    )
    return int(bool(left))
