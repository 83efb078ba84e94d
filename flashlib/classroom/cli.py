"""The `flashlib` script of an editable install of the first release still imports this."""

from flashlib.cli.main import main

__all__ = ["main"]
