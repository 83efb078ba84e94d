"""Runs a notebook's statements in order, and checks each answer where the learner would have."""

import ast
import collections
import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import jax
from IPython.core.interactiveshell import ExecutionInfo, InteractiveShell

from flashlib.checks.catalogue import exercises
from flashlib.checks.checking import examine
from flashlib.checks.verdict import CheckFailed
from flashlib.course.grade.attempts import NOT_ATTEMPTED, PASSED, Attempts, Mark
from flashlib.course.grade.statements import CodeCell, Statement, reachable

# Each check has a time limit of its own, so an endless loop of them would never be stopped.
MOST_CHECKS_IN_A_STATEMENT = 5


@dataclasses.dataclass
class EarlierRuns:
    """By step, what the processes before this one found."""

    stopped: Mapping[str, str]  # why it was stopped
    marks: Mapping[str, Mark]


class NotebookRun:
    def __init__(
        self,
        shell: InteractiveShell,
        assigned: Sequence[str],
        earlier: EarlierRuns,
        note: Callable[..., None],
    ) -> None:
        self.shell, self.earlier, self.note = shell, earlier, note
        self.attempts = {name: Attempts() for name in assigned}
        self.answers: dict[str, Any] = {}  # the learner's latest version of each
        self.tried: dict[str, Any] = {}  # the latest version that has been checked
        self.changed: dict[str, set[str]] = {}  # by exercise, names set since then, in this cell
        self.reads: dict[str, set[str]] = {}  # by name, what its definition uses
        self.troubles: dict[str, str] = {}  # by name, why its definition did not run
        self.too_early: list[tuple[Statement, str]] = []  # with the name that each lacked
        self.place = ""
        self.checks_here: collections.Counter[str] = collections.Counter()

    def run(self, cells: Sequence[CodeCell]) -> None:
        last_checks = {n: cell.number for cell in cells for s in cell.statements for n in s.checks}
        for cell in cells:
            self.troubles |= cell.lost
            self.changed = {name: set() for name in self.attempts}
            answers_before = dict(self.answers)
            self.run_cell(cell)
            written = {n for n, fn in self.answers.items() if fn is not answers_before.get(n)}
            for name in self.attempts:
                if cell.is_lesson and name in written:
                    # Its check may be far below, past lessons that reuse its helpers' names.
                    if self.answers[name] is not self.tried.get(name):
                        self.check(name, self.answers[name])
                elif name in self.answers and cell.number >= last_checks.get(name, 0):
                    is_for_others = cell.is_lesson or bool(written and name not in written)
                    self.look_again(name, cell, is_for_others)

    def run_cell(self, cell: CodeCell) -> None:
        # `%autoreload` acts on these events.
        self.shell.events.trigger("pre_run_cell", ExecutionInfo("", False, True, True, None))
        for statement in cell.statements:
            self.execute(statement)
            while ready := [pair for pair in self.too_early if pair[1] in self.shell.user_ns]:
                self.too_early.remove(ready[0])
                self.execute(ready[0][0])
        self.shell.events.trigger("post_execute")

    def execute(self, statement: Statement) -> None:
        namespace = self.shell.user_ns
        if statement.is_stub and (answered := statement.binds & self.answers.keys()):
            namespace |= {name: self.answers[name] for name in answered}
            return
        if reason := self.earlier.stopped.get(statement.place):
            self.troubles |= dict.fromkeys(statement.binds, f"{statement.place} {reason}")
            return
        self.place = statement.place
        self.note(step=self.place)
        before = dict(namespace)
        try:
            module = ast.Module([statement.node], [])
            exec(self.shell.compile(module, statement.filename, "exec"), namespace)
        except BaseException as error:  # even sys.exit() costs only its own line
            self.troubles |= dict.fromkeys(statement.binds, f"{statement.place} raises {error!r}")
            lacking = error.name if isinstance(error, NameError) else None
            if lacking and lacking not in namespace and statement.binds:
                self.too_early.append((statement, lacking))  # its cell may have been moved up
        self.record(statement, {n for n, x in namespace.items() if x is not before.get(n)})

    def record(self, statement: Statement, rebound: set[str]) -> None:
        namespace = self.shell.user_ns
        self.reads |= dict.fromkeys(rebound, statement.reads)
        altered = {n for n in statement.alters if not isinstance(namespace.get(n), ModuleType)}
        for names in self.changed.values():
            names |= rebound | altered
        if statement.is_stub:
            return
        self.too_early = [pair for pair in self.too_early if not pair[0].binds & rebound]
        for name in rebound & exercises().keys():
            fn = namespace[name]
            is_only_imported = _is_the_courses(fn) and not isinstance(statement.node, ast.Assign)
            if not is_only_imported and (callable(fn) or name not in self.answers):
                self.answers[name] = fn

    def check(self, name: str, fn: Any) -> None:
        """Stands in for `flashlib.check`."""
        if name not in self.attempts or (_is_the_courses(fn) and fn is not self.answers.get(name)):
            return
        self.checks_here[here := f"{name} at {self.place}"] += 1
        if self.checks_here[here] > MOST_CHECKS_IN_A_STATEMENT:
            return
        mark = self.examine(name, fn, step=f"check {self.checks_here[here]} of {here}")
        is_named = fn is self.shell.user_ns.get(name) or getattr(fn, "__name__", "") == name
        self.attempts[name].add_check(fn, mark, is_named)
        if is_named:
            self.tried[name], self.changed[name] = self.shell.user_ns.get(name), set()
        self.report(name)
        self.note(step=self.place)

    def look_again(self, name: str, cell: CodeCell, is_for_others: bool) -> None:
        """After a cell with no check below it, if it changed the answer or mended a helper."""
        attempts, fn = self.attempts[name], self.answers[name]
        step = f"{name} after code cell {cell.number}"
        if fn is not self.tried.get(name):
            self.tried[name] = fn
            if not attempts.at_the_check.is_pass:
                attempts.add_unchecked_version(self.examine(name, fn, step))
                self.report(name)
            return
        may_be_mended = attempts.mark.is_premature or not (attempts.mark.is_pass or is_for_others)
        if may_be_mended and self.changed[name] & reachable([name], self.reads):
            jax.clear_caches()  # a jitted answer would remember the old helper
            attempts.add_retry(self.examine(name, fn, step))
            self.report(name)

    def examine(self, name: str, fn: Any, step: str) -> Mark:
        if reason := self.earlier.stopped.get(step):
            return Mark(f"failed: it {reason}")
        if step in self.earlier.marks:
            return self.earlier.marks[step]
        self.note(step=step)
        mark = _mark_of(name, fn)
        self.note(finished=step, mark=mark)
        return mark

    def report(self, name: str) -> None:
        mark = self.attempts[name].mark
        if not mark.is_attempt and name in self.troubles and name not in self.answers:
            mark = Mark(f"failed: {self.troubles[name]}")
        elif cause := self.troubles.get(mark.undefined):
            mark = mark._replace(verdict=f"{mark.verdict}\nThat is because {cause}")
        self.note(exercise=name, mark=mark)


def _is_the_courses(fn: Any) -> bool:
    return str(getattr(fn, "__module__", "")).startswith("flashlib.")


def _mark_of(name: str, fn: Any) -> Mark:
    try:
        examine(name, fn)
    except CheckFailed as failure:
        if failure.mistakes == ("not_attempted",):
            return NOT_ATTEMPTED
        message, mistakes = str(failure).removeprefix(f"{name}: "), failure.mistakes
    except BaseException as error:
        message, mistakes = f"it raises {error!r}", ()
    else:
        return PASSED
    undefined = re.search(r"name '(\w+)' is not defined", message)
    return Mark(f"failed: {message}", mistakes, undefined[1] if undefined else "")
