"""Prices a program from its jaxpr alone, with no compiler. docs/measuring.md gives the method."""
