"""Gets a program's jaxpr as a TPU would have it, and reads it: for the meter and the checker."""
