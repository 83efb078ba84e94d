"""Runs JAX code at once, from inside a trace."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def at_trace_time() -> Iterator[None]:
    """On no mesh: the trace may be for chips that this machine lacks, or inside shard_map."""
    no_mesh = jax.sharding.AbstractMesh((), ())
    with jax.core.eval_context(), jax.set_mesh(None), jax.sharding.use_abstract_mesh(no_mesh):
        yield
