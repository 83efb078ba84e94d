"""Notebooks for Colab and Kaggle that need nothing but themselves, and workshops."""
