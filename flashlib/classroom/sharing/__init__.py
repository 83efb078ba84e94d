"""Puts the notebooks in a learner's hands: `flashlib lab` and `flashlib export`."""
