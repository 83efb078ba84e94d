"""Marks an answer to an exercise, and names its mistake. docs/exercises.md says how."""

from flashlib.checks.checking import check, hint, keep_going
from flashlib.checks.verdict import CheckFailed

__all__ = ["CheckFailed", "check", "hint", "keep_going"]
