"""Gets a machine ready for the course. Nothing here needs JAX, or any library, to import."""
