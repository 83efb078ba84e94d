"""A pytest plugin: after each notebook that nbval runs, one more test of what it priced.

nbval does not compare the outputs that depend on the compiler, so it would not see a figure go.
On the reference stack each program is lowered, and so this verifies the index as well.
It also makes a false claim fail its cell.
"""

import os
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from flashlib.classroom import claims
from flashlib.measure.compiler import recorded
from tools import record

_logs = tempfile.TemporaryDirectory(prefix="flashlib-logs-")


class KeepsItsFigures(pytest.Item):
    def runtest(self) -> None:
        if faults := record.faults(record.name_of(self.path), record.read_log(_log(self.path))):
            pytest.fail("\n".join(faults), pytrace=False)

    def reportinfo(self) -> tuple[Path, None, str]:
        return self.path, None, f"{record.name_of(self.path)} {self.name}"


def _log(notebook: Path) -> Path:
    return Path(_logs.name) / record.name_of(notebook).replace("/", "-")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, Any]:
    report = yield
    if isinstance(collector, pytest.File) and collector.path.suffix == ".ipynb" and report.passed:
        report.result.append(KeepsItsFigures.from_parent(collector, name="keeps its figures"))
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """A notebook's kernel starts with its first cell, and inherits this."""
    if item.path.suffix == ".ipynb":
        os.environ[recorded.LOG_VARIABLE] = str(_log(item.path))
        os.environ.update(claims.STRICT)
    else:
        os.environ.pop(recorded.LOG_VARIABLE, None)
        os.environ.pop(claims.VARIABLE, None)
