"""Checks what a lesson's text says of its results, without stopping a learner who edits a cell."""

import os
from collections.abc import Callable

VARIABLE = "FLASHLIB_CLAIMS"
STRICT = {VARIABLE: "strict"}  # the environment of whatever runs the lessons unedited


def claim(text: str, holds: bool | Callable[[], bool | None] | None) -> None:
    """Say so if `text`, which completes "The text says that", is no longer true.

    Pass a lambda where an edit could leave a number as None, as in `reading.time.value < 1e-3`.
    With FLASHLIB_CLAIMS=strict, raise AssertionError instead of printing.
    """
    verdict = _unless_missing(holds) if callable(holds) else holds
    if verdict:
        return
    outcome = (
        "that cannot be checked, since a number is missing"
        if verdict is None
        else "that no longer holds"
    )
    message = f"The text says that {text}. With this code on this machine, {outcome}."
    if os.environ.get(VARIABLE) == STRICT[VARIABLE]:
        raise AssertionError(message)
    print(message)


def _unless_missing(condition: Callable[[], bool | None]) -> bool | None:
    try:
        return condition()
    except (AttributeError, TypeError) as error:
        if "NoneType" in str(error):  # a TypeError names its operands only in its message
            return None
        raise
