"""Figures from the TPU compiler: live, in a process of its own, or else from its record."""
