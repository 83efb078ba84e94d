"""Spoil each solution in every small mechanical way, and see that its check notices.

    python -m benchmarks.mutate [EXERCISE...]

A mutant that passes must be listed in equivalent_mutants.toml, with the reason why it is right.
"""

import ast
import collections
import copy
import signal
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flashlib.checks import catalogue
from flashlib.checks.checking import examine
from flashlib.checks.verdict import CheckFailed
from tools import answers

EQUIVALENT = Path(__file__).with_name("equivalent_mutants.toml")
PATIENCE_SECONDS = 60
OPERATORS: dict[type, type] = {
    **{ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult},
    **{ast.FloorDiv: ast.Mult, ast.Mod: ast.FloorDiv, ast.Pow: ast.Mult, ast.BitAnd: ast.BitOr},
    **{ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.GtE: ast.Gt, ast.Eq: ast.NotEq, ast.USub: ast.UAdd},
}


def changes(node: ast.AST) -> Iterator[tuple[str, Any]]:
    """Each field of this node that can be spoilt, with its new value. An axis is a constant."""
    if isinstance(node, ast.BinOp | ast.AugAssign | ast.UnaryOp) and type(node.op) in OPERATORS:
        yield "op", OPERATORS[type(node.op)]()
    elif isinstance(node, ast.Compare) and type(node.ops[0]) in OPERATORS:
        yield "ops", [OPERATORS[type(node.ops[0])](), *node.ops[1:]]
    elif isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        is_flag = isinstance(node.value, bool)
        yield "value", not node.value if is_flag else 0 if node.value == 1 else node.value + 1
    elif isinstance(node, ast.FunctionDef | ast.For | ast.While):
        for n, line in enumerate(node.body):
            if not (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)):
                yield "body", [*node.body[:n], ast.Pass(), *node.body[n + 1 :]]


def mutants(source: str) -> Iterator[tuple[str, str]]:
    """The line that changed, as it is now, and the whole mutant."""
    tree = ast.parse(source)
    before = ast.unparse(tree).splitlines()
    for index, node in enumerate(ast.walk(tree)):
        for field, value in changes(node):
            mutant = copy.deepcopy(tree)
            setattr(list(ast.walk(mutant))[index], field, value)
            after = ast.unparse(mutant).splitlines()
            old, new = next((a, b) for a, b in zip(before, [*after, ""], strict=False) if a != b)
            yield f"without {old.strip()}" if field == "body" else new.strip(), "\n".join(after)


def passes(name: str, source: str) -> bool:
    signal.alarm(PATIENCE_SECONDS)  # an endless loop raises TimeoutError inside the answer
    try:
        examine(name, answers.define(name, source))
    except CheckFailed:
        return False
    finally:
        signal.alarm(0)
    return True


def time_out(*_: object) -> None:
    raise TimeoutError


def main() -> int:
    signal.signal(signal.SIGALRM, time_out)
    equivalent = tomllib.loads(EQUIVALENT.read_text(encoding="utf-8"))
    counts: collections.Counter[str] = collections.Counter()
    for name in sys.argv[1:] or catalogue.exercises():
        for line, source in mutants(answers.cells("answer")[name][1]):
            is_listed = any(text in line for text in equivalent.get(name, {}))
            outcome = (
                "caught" if not passes(name, source) else "equivalent" if is_listed else "MISSED"
            )
            counts[outcome] += 1
            if outcome != "caught":
                print(f"{outcome}: {name}: {line}", flush=True)
    print(
        f"{counts.total()} mutants:", ", ".join(f"{n} {outcome}" for outcome, n in counts.items())
    )
    return int("MISSED" in counts)


if __name__ == "__main__":
    raise SystemExit(main())
