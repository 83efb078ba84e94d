"""Runs a notebook from top to bottom, past errors, and records what each check says."""

import ast
import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from IPython.core.interactiveshell import ExecutionInfo, InteractiveShell

from flashlib.checks import CheckFailed
from flashlib.checks.checking import examine
from flashlib.course.grade.lesson_code import CodeCell, body_of
from flashlib.course.grade.marks import NOT_ATTEMPTED, PASSED, Mark
from flashlib.course.grade.statements import Statement, needed_by

# Each check has a time limit of its own, so an endless loop of them would never be stopped.
MOST_CHECKS_IN_A_STATEMENT = 5


class NotebookRun:
    def __init__(
        self,
        shell: InteractiveShell,
        assigned: Sequence[str],
        stopped: Mapping[str, str],  # by step, why an earlier process was stopped there
        note: Callable[[str, object], None],
        settle: Callable[[], None],
    ) -> None:
        self.shell, self.stopped, self.note, self.settle = shell, stopped, note, settle
        self.marks = dict.fromkeys(assigned, NOT_ATTEMPTED)
        self.examined: dict[str, Any] = {}  # of each answer, the last version that we tried
        self.checked: set[str] = set()  # the answers that the notebook itself has checked
        self.examinations: collections.Counter[str] = collections.Counter()
        self.place, self.is_cell_explained = "", False

    def run(self, cells: Sequence[CodeCell]) -> None:
        everything = [statement for cell in cells for statement in cell.statements]
        needs = {name: needed_by([name], everything) for name in self.marks}
        last_checks = {
            name: n for n, c in enumerate(cells) for s in c.statements for name in s.checks
        }
        for n, cell in enumerate(cells):
            self.is_cell_explained = False
            # `%autoreload` acts on these events.
            self.shell.events.trigger("pre_run_cell", ExecutionInfo("", False, True, True, None))
            for statement in cell.statements:
                self.execute(statement)
            self.shell.events.trigger("post_execute")
            bound = {name for statement in cell.statements for name in statement.binds}
            is_for_others = cell.is_lesson or not bound.isdisjoint(self.marks)
            for name, mark in self.marks.items():
                # An answer in a lesson cannot wait, since later lessons reuse its helpers' names.
                if cell.is_lesson or n >= last_checks.get(name, 0):
                    may_mend = not is_for_others or "is not defined" in mark.verdict
                    self.look_again(name, is_helper_changed=may_mend and bool(bound & needs[name]))

    def execute(self, statement: Statement) -> None:
        namespace, node = self.shell.user_ns, statement.node
        is_stub = body_of(node).startswith("raise NotImplementedError")
        if is_stub and any(_is_learners(namespace.get(name)) for name in statement.binds):
            return  # it was left beside its answer
        self.place = f"{statement.cell}, line {node.lineno}"
        if trouble := self.stopped.get(self.place):
            self.note("remark", f"{self.place} was skipped, since it {trouble}")
        else:
            self.note("step", self.place)
            try:
                module = ast.Module([node], [])
                exec(self.shell.compile(module, f"<{statement.cell}>", "exec"), namespace)
            except BaseException as error:  # even sys.exit() costs only its own line
                trouble = f"raises {error!r}"
                if not self.is_cell_explained:
                    self.note("error", f"{statement.cell} {trouble}")
                self.is_cell_explained = True
            self.settle()
        for name in statement.binds & self.marks.keys():
            if trouble and not self.marks[name].is_attempt:
                self.record(name, Mark(f"failed: {statement.cell} {trouble}"))

    def check(self, name: str, fn: Any) -> None:
        """Stands in for `flashlib.check`. Only the check of a new version takes back a pass."""
        if name not in self.marks or _is_the_courses(fn):
            return
        is_named = fn is self.shell.user_ns.get(name) or getattr(fn, "__name__", "") == name
        is_new_version = is_named and fn is not self.examined.get(name)
        if is_new_version or not self.marks[name].is_pass:
            self.record(name, self.examine(name, fn))
        if is_named:
            self.examined[name] = fn
        if self.marks[name].is_attempt:
            self.checked.add(name)
        self.is_cell_explained |= not self.marks[name].is_pass

    def look_again(self, name: str, is_helper_changed: bool) -> None:
        """A learner runs cells in any order, so what stands below a check may mend its failure."""
        fn, before = self.shell.user_ns.get(name), self.marks[name]
        if not _is_learners(fn) or (before.is_pass and name in self.checked):
            return
        if fn is not self.examined.get(name):
            self.examined[name], mark = fn, self.examine(name, fn)
            if mark.is_pass or name not in self.checked:
                self.record(name, mark)
        elif is_helper_changed and not before.is_pass:
            jax.clear_caches()  # a jitted answer would remember the old helper
            if (mark := self.examine(name, fn)).is_pass or "is not defined" in before.verdict:
                self.record(name, mark)

    def examine(self, name: str, fn: Any) -> Mark:
        self.examinations[here := f"{name} at {self.place}"] += 1
        if self.examinations[here] > MOST_CHECKS_IN_A_STATEMENT:
            return self.marks[name]
        if reason := self.stopped.get(step := f"check {self.examinations[here]} of {here}"):
            return Mark(f"failed: it {reason}")
        self.note("step", step)
        mark = _mark_of(name, fn)
        self.note("step", self.place)
        return mark

    def record(self, name: str, mark: Mark) -> None:
        if mark.is_attempt:
            self.marks[name] = mark
            self.note("mark", [name, *mark])


def _is_the_courses(fn: Any) -> bool:
    return str(getattr(fn, "__module__", "")).startswith("flashlib.")


def _is_learners(fn: Any) -> bool:
    return callable(fn) and not _is_the_courses(fn)


def _mark_of(name: str, fn: Any) -> Mark:
    try:
        examine(name, fn)
    except CheckFailed as failure:
        if failure.mistakes == ("not_attempted",):
            return NOT_ATTEMPTED
        return Mark(f"failed: {str(failure).removeprefix(f'{name}: ')}", failure.mistakes)
    except BaseException as error:
        return Mark(f"failed: it raises {error!r}")
    return PASSED
