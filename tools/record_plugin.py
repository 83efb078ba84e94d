"""A pytest plugin: after each notebook that nbval runs, one more test of what it priced.

nbval does not compare the outputs that depend on the compiler, so it would not see a figure go.
"""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from flashlib.measure.compiler import recorded
from tools import record, recorder

IS_FIRST = pytest.StashKey[bool]()


class KeepsItsFigures(pytest.Item):
    def runtest(self) -> None:
        notebook: Any = self.parent
        entries = recorder.stop_in(notebook.kernel.kc)
        if faults := record.faults(record.name_of(self.path), entries):
            pytest.fail("\n".join(faults), pytrace=False)

    def reportinfo(self) -> tuple[Path, None, str]:
        return self.path, None, f"{record.name_of(self.path)} {self.name}"


def pytest_addoption(parser: pytest.Parser) -> None:
    about = "lower each program that a notebook finds through the index, and compare the two rows"
    parser.addoption("--verify-index", action="store_true", help=about)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, Any]:
    report = yield
    if isinstance(collector, pytest.File) and collector.path.suffix == ".ipynb" and report.passed:
        report.result[0].stash[IS_FIRST] = True
        report.result.append(KeepsItsFigures.from_parent(collector, name="keeps its figures"))
    return report


@pytest.hookimpl(trylast=True)
def pytest_runtest_setup(item: Any) -> None:
    if IS_FIRST in item.stash:
        # The comparison's part has a test of its own.
        trusting = ["comparison"] if item.config.option.verify_index else recorded.index()
        recorder.start_in(item.parent.kernel.kc, trusting)
