"""Keeps a notebook's JAX on the CPU, and each statement's work within its own time."""

import contextlib
from collections.abc import Callable

import jax
import jax.numpy as jnp

from flashlib.host.starting import SIMULATED_CHIPS


def start_jax() -> Callable[[], None]:
    """Once JAX has started, `jax_platforms` does nothing. Call the result after each statement."""
    jax.config.update("jax_num_cpu_devices", SIMULATED_CHIPS)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    # Work on several devices still goes on in the background, and this queues behind it.
    everywhere = jax.NamedSharding(jax.make_mesh([SIMULATED_CHIPS], ["chips"]), jax.P())
    marker = jax.jit(lambda: jnp.zeros(()), out_shardings=everywhere).lower().compile()

    def settle() -> None:
        with contextlib.suppress(Exception):  # the notebook's work may have failed meanwhile
            marker().block_until_ready()
            jax.config.update("jax_platform_name", "cpu")

    return settle
