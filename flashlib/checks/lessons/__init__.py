"""A file for each lesson's exercises, named after its notebook. `catalogue` finds them all."""
