"""Marks a class's notebooks, each in a process of its own."""
