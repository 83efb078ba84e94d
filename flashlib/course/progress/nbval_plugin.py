"""A pytest plug-in that follows nbval through the notebooks, and notes how each check went."""

import json
import re
import time
from collections.abc import Generator
from pathlib import Path
from queue import Empty
from typing import Any

import pytest

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_CHECK = re.compile(r"""^[^#\n]*check\(\s*["'](\w+)""", re.M)
_START_SECONDS = 120  # for importing JAX, which is no fault of the first cell's


class Tally:
    def __init__(self, log: Path) -> None:
        self.log = log
        self.by_notebook: dict[Path, dict[str, str]] = {}  # each exercise's outcome
        self.troubles: list[str] = []
        self.lost_kernels: dict[Path, str] = {}  # where each was lost

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return True if collection_path.suffix == ".py" else None  # a learner's own tests

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self.troubles.append(f"{report.nodeid} cannot be read as a notebook")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: Any) -> None:
        if item.cell_num == 0:
            kernel = item.parent.kernel
            _notice_death(kernel)
            call = f"watch_checks({str(self.log)!r})"
            code = f"from flashlib.course.progress.check_log import watch_checks; {call}"
            kernel.await_reply(kernel.execute_cell_input(code), timeout=_START_SECONDS)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, Any]:
        if call.when == "call" or (call.when == "setup" and call.excinfo):
            # Not from the report: after a timeout, nbval has later failures reported as expected.
            self.note_cell(item, _cause(call.excinfo.value) if call.excinfo else None)
        return (yield)

    def note_cell(self, item: Any, cause: str | None) -> None:
        outcomes = self.by_notebook.setdefault(item.path, {})
        written = _CHECK.findall(item.cell.source)
        place = f"{item.path.name}, code cell {item.cell_num + 1}"
        if lost_at := self.lost_kernels.get(item.path):
            for name in written:
                outcomes.setdefault(name, f"Not checked, since the kernel stopped at {lost_at}.")
            return
        if not (item.parent.kernel and item.parent.kernel.is_alive()):
            self.lost_kernels[item.path] = place
        logged = self.take_log()
        for name in written:
            if outcomes.get(name) != "passed":
                outcomes[name] = cause or "Its check did not run."
        for name, outcome in logged.items():
            outcomes[name] = outcome or cause or "Its check did not finish."
        is_explained = any(outcomes[name] != "passed" for name in [*written, *logged])
        if cause and not is_explained:
            self.troubles.append(f"{place}: {cause}")

    def take_log(self) -> dict[str, str | None]:
        lines = self.log.read_text(encoding="utf-8").split("\n")[:-1]
        self.log.write_text("")
        return dict(map(json.loads, lines))


def _notice_death(kernel: Any) -> None:
    """Left to itself, nbval would wait out the whole time limit for a dead kernel's reply."""
    await_reply = kernel.await_reply

    def await_while_alive(message_id: str, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while kernel.is_alive():
            try:
                return await_reply(message_id, timeout=1)
            except Empty:
                if time.monotonic() > deadline:
                    raise
        raise RuntimeError("The kernel died. Did it run out of memory?")

    kernel.await_reply = await_while_alive


def _cause(error: BaseException) -> str:
    message = str(error).strip().partition("\n")[0]
    if message.startswith("Timeout"):
        return f"{message.rstrip('.')}. Is there an endless loop?"
    traceback = _COLOUR.sub("", getattr(error, "inner_traceback", None) or "")
    errors = re.findall(r"^\w*(?:Error|Exception|CheckFailed)\b.*", traceback, re.M)
    return (errors or traceback.strip().splitlines() or [message])[-1]
