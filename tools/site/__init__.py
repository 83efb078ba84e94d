"""Builds the course as a web site that needs no network. docs/site.md says how."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
