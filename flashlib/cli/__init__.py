"""The `flashlib` command: a file or a folder for each of its commands.

Each has `add_arguments` and `run`. It imports its libraries only inside `run`, so that `doctor`
works with none installed, and `grade` can choose JAX's platform before JAX reads it.
"""
