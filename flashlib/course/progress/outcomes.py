"""Runs the learner's exercises under nbval, and finds what is left."""

import contextlib
import io
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

# Without nbval, pytest would run nothing, and every exercise would seem to be left.
import nbval  # type: ignore[import-untyped]  # noqa: F401
import pytest

from flashlib.checks.catalogue import exercises
from flashlib.course.progress.nbval_plugin import Tally


def what_is_left(folder: Path, cell_seconds: float) -> tuple[dict[str, str], list[str]]:
    """Why each exercise that is left has not passed; and any troubles in other cells."""
    tally = _run_notebooks(folder, cell_seconds)
    outcomes = {name: _best(name, tally.by_notebook.values()) for name in exercises()}
    left = {name: outcome for name, outcome in outcomes.items() if outcome != "passed"}
    return left, tally.troubles


def _run_notebooks(folder: Path, cell_seconds: float) -> Tally:
    options = [
        "--nbval-lax",
        "--nbval-current-env",
        f"--nbval-cell-timeout={cell_seconds:g}",
        "--continue-on-collection-errors",
        # A copy may lie inside some other project, whose settings are not meant for it.
        f"--config-file={os.devnull}",
        "--rootdir=.",
        "--confcutdir=.",
        "--noconftest",
        *("-p", "no:cacheprovider"),
    ]
    with (
        tempfile.TemporaryDirectory(prefix="flashlib-progress-") as temporary,
        contextlib.chdir(folder),  # in an argument, pytest takes [ and :: for a choice of tests
        contextlib.redirect_stdout(io.StringIO()),
    ):
        (log := Path(temporary, "checks.jsonl")).touch()
        tally = Tally(log)
        if pytest.main([*options, "."], plugins=[tally]) == pytest.ExitCode.INTERRUPTED:
            raise KeyboardInterrupt
    return tally


def _best(name: str, notebooks: Iterable[Mapping[str, str]]) -> str:
    """A side copy or a spare of a notebook takes nothing away from the one that was worked in."""
    outcomes = [notebook[name] for notebook in notebooks if name in notebook]
    if "passed" in outcomes:
        return "passed"
    attempts = [outcome for outcome in outcomes if not outcome.startswith("Not attempted")]
    if attempts:
        return attempts[-1]
    return "not attempted" if outcomes else "No cell checks it."
