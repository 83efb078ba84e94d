"""Prices a program from its jaxpr alone, with no compiler. docs/estimates.md gives the method."""
