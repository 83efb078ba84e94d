"""These names were released here as well as in `flashlib`, so programs may still use this path."""

from flashlib.checks import CheckFailed, check, hint

__all__ = ["CheckFailed", "check", "hint"]
