"""Runs a learner's exercises, and finds which are left."""
