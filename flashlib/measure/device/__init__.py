"""Figures from a device that is here: an attached TPU or GPU, or the CPU's interpreter."""
