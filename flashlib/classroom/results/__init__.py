"""Lesson 08's results: sweeping for them, verifying their values, and saving them."""
