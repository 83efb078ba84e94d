"""The process that runs one notebook's code and checks the answers that it leaves defined.

Before each step it notes the step's name in a log. If the step never ends, the supervisor stops
this process and starts another, which skips that step.
"""

import ast
import dataclasses
import json
import linecache
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from IPython.core.inputtransformer2 import TransformerManager

import flashlib
from flashlib.checks.catalogue import exercises, lessons
from flashlib.checks.checking import examine
from flashlib.checks.verdict import CheckFailed

# What the exercises' first cells import, so that a deleted or moved one costs nothing.
LIBRARIES = """
import functools, math, statistics
import flashlib, jax, jax.numpy as jnp, numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
"""
_CODE_BENEATH = re.compile(r"\s*%%(time|timeit|capture|prun)\b.*")


@dataclasses.dataclass(frozen=True)
class Statement:
    place: str
    filename: str
    node: ast.stmt

    @property
    def binds(self) -> set[str]:
        if isinstance(self.node, ast.FunctionDef | ast.ClassDef):
            return {self.node.name}
        inside = list(ast.walk(self.node))
        names = {n.id for n in inside if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        return names | {n.name for n in inside if isinstance(n, ast.FunctionDef)}

    @property
    def is_stub(self) -> bool:
        body = self.node.body[:2] if isinstance(self.node, ast.FunctionDef) else []
        return any(ast.unparse(line) == "raise NotImplementedError" for line in body)


class Runner:
    def __init__(self, skipped: dict[str, str], note: Callable[..., None]) -> None:
        self.skipped, self.note = skipped, note
        self.namespace: dict[str, Any] = {"__name__": "__main__", "get_ipython": mock.Mock()}
        self.cells_run = 0
        self.answers: dict[str, Any] = {}
        self.troubles: dict[str, str] = {}  # by name, why its definition did not run

    def statements(self, cells: list[str]) -> Iterator[Statement]:
        for number, cell in enumerate(cells, start=self.cells_run + 1):
            filename = f"<code cell {number}>"
            try:
                source = TransformerManager().transform_cell(_CODE_BENEATH.sub("", cell, count=1))
                nodes = ast.parse(source, filename).body
            except (SyntaxError, ValueError) as error:
                for name in re.findall(r"^\s*def (\w+)", cell, re.M):
                    self.troubles[name] = f"code cell {number} has a syntax error: {error}"
                continue
            linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
            for node in nodes:
                yield Statement(f"code cell {number}, line {node.lineno}", filename, node)

    def run(self, cells: list[str]) -> None:
        self.namespace = dict(self.namespace)  # so that a later part rebinds no name of this one's
        taught = [line for lesson in lessons() for line in lesson.imports]
        exec("\n".join([LIBRARIES, *taught]), self.namespace)
        statements = [s for s in self.statements(cells) if not s.is_stub]
        self.cells_run += len(cells)
        early = [n for n, s in enumerate(statements) if isinstance(self.execute(s), NameError)]
        for n in early:  # its cell may have been moved above one that it needs
            if not any(statements[n].binds & later.binds for later in statements[n + 1 :]):
                self.execute(statements[n])

    def execute(self, statement: Statement) -> BaseException | None:
        if reason := self.skipped.get(statement.place):
            self.troubles |= dict.fromkeys(statement.binds, f"{statement.place} {reason}")
            return None
        self.note(step=statement.place)
        try:
            exec(
                compile(ast.Module([statement.node], []), statement.filename, "exec"),
                self.namespace,
            )
        except BaseException as error:  # even sys.exit() costs only its own line
            self.troubles |= dict.fromkeys(statement.binds, f"{statement.place} raises {error!r}")
            return error
        # A name that is only imported is the lesson's function, and no answer.
        for name in statement.binds & exercises().keys() & self.namespace.keys():
            self.answers[name] = self.namespace[name]
        return None

    def verdict(self, name: str) -> str:
        if reason := self.skipped.get(name):
            return f"failed: it {reason}"
        if name not in self.answers:
            return f"failed: {self.troubles[name]}" if name in self.troubles else "not attempted"
        self.note(step=name)
        try:
            examine(name, self.answers[name])
        except CheckFailed as failure:
            if failure.mistakes == ("not_attempted",):
                return "not attempted"
            return f"failed: {self.explain(str(failure).removeprefix(f'{name}: '))}"
        except BaseException as error:
            return f"failed: it raises {error!r}"
        return "passed"

    def explain(self, message: str) -> str:
        missing = re.search(r"name '(\w+)' is not defined", message)
        cause = self.troubles.get(missing[1]) if missing else None
        return f"{message}\nThat is because {cause}" if cause else message


def run_job(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text(encoding="utf-8"))
    with (folder / "log.jsonl").open("w", encoding="utf-8") as log:

        def note(**entry: str) -> None:
            print(json.dumps(entry), file=log, flush=True)

        # The notebook's own checks would only repeat ours, and its set-up might install things.
        vars(flashlib).update(dict.fromkeys(("check", "hint", "start"), lambda *_, **__: None))
        runner = Runner(job["skipped"], note)
        for cells in job["parts"]:
            runner.run(cells)
        for name in job["exercises"]:
            note(exercise=name, verdict=runner.verdict(name))


if __name__ == "__main__":
    run_job(Path(sys.argv[1]))
