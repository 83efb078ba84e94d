"""Runs in a learner's kernel, and writes down each check as it starts and as it ends.

A cell that raises nothing is no evidence of a pass: it may have been skipped, or have caught the
failure, or never have reached its check.
"""

import json
from pathlib import Path
from typing import Any

import flashlib.checks


def watch_checks(log: str) -> None:
    check = flashlib.checks.check
    passed: dict[str, Any] = {}

    def write(name: str, outcome: str | None) -> None:
        with Path(log).open("a", encoding="utf-8") as file:
            print(json.dumps([str(name), outcome]), file=file)

    def logged_check(name: str, fn: Any) -> None:
        is_new_version = getattr(fn, "__name__", "") == name and fn is not passed.get(name)
        if name in passed and not is_new_version:  # as in `grade`, this takes back no pass
            return check(name, fn)
        passed.pop(name, None)
        write(name, None)
        try:
            check(name, fn)
        except flashlib.checks.CheckFailed as failure:
            write(name, str(failure).removeprefix(f"{name}: ").partition("\n")[0])
            raise
        passed[name] = fn
        write(name, "passed")

    for module in (flashlib, flashlib.checks):
        vars(module)["check"] = logged_check
