"""Notebooks for the tests of `grade` and `progress`, and the marks that they get."""

import csv
import json

from flashlib.cli.main import main
from tools import answers

ROOT = answers.SOLUTIONS.parent
SOURCE = {name: source for name, (_, source) in answers.cells("answer").items()}


def notebook(*sources):
    return json.dumps(
        {"cells": [{"cell_type": "code", "source": source} for source in sources]}, indent=1
    )


def right(name, called):
    """The solution, under another name."""
    return SOURCE[name].replace(f"def {name}(", f"def {called}(")


def wrong(name):
    return f"def {name}(*args):\n    return 7"


def calling(name, helper):
    return f"def {name}(*args):\n    return {helper}(*args)"


def check(name):
    return f'flashlib.check("{name}", {name})'


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def read_table(table):
    with table.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def grade(tmp_path, *arguments):
    """By file, the verdict on each exercise."""
    (table := tmp_path / "marks.csv").unlink(missing_ok=True)
    assert main(["grade", *map(str, arguments), "--csv", str(table)]) == 0
    (_, *names, _), *rows = read_table(table)
    assert all(passed == str(verdicts.count("passed")) for _, *verdicts, passed in rows)
    return {file: dict(zip(names, verdicts, strict=True)) for file, *verdicts, _ in rows}


def attempted(row):
    return {name: verdict for name, verdict in row.items() if verdict != "not attempted"}


def grade_cells(tmp_path, *sources, options=()):
    (tmp_path / "a.ipynb").write_text(notebook(*sources), encoding="utf-8")
    return attempted(grade(tmp_path, tmp_path / "a.ipynb", *options)["a.ipynb"])
