"""Runs a kernel in Pallas's strict interpreter, which JAX supports on the CPU alone."""

import logging
from collections.abc import Callable
from typing import Any

import jax
from jax._src import dispatch
from jax.experimental.pallas import tpu as pltpu

from flashlib.host.devices import cpu_device


def strictly(fn: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """`fn(*args, **options, interpret=pltpu.InterpretParams())`, on the CPU whatever is attached.

    The results are NumPy arrays, so that they mix with arrays on any device. A fault that the
    interpreter finds is raised as a `jax.errors.JaxRuntimeError`.
    """
    if "interpret" in options:
        raise TypeError("strictly chooses the interpreter; leave out `interpret`")
    cpu = cpu_device()
    args, options = jax.tree.map(
        lambda x: jax.device_put(x, cpu) if isinstance(x, jax.Array) else x, (args, options)
    )
    # Under jit, an array that fn closes over cannot draw the work back to its own device.
    program = jax.jit(
        lambda: fn(*args, **options, interpret=pltpu.InterpretParams()),
        out_shardings=jax.sharding.make_single_device_sharding(cpu),
    )
    with jax.default_device(cpu):
        return _run(program)


def _run(program: Callable[[], Any]) -> Any:
    logger = logging.getLogger("jax._src.callback")
    was_disabled, logger.disabled = logger.disabled, True  # it would repeat the error's traceback
    try:
        return jax.device_get(program())
    except jax.errors.JaxRuntimeError:
        # Without these, the next strict run would fail too.
        pltpu.reset_tpu_interpret_mode_state()
        dispatch.runtime_tokens.clear()
        raise
    finally:
        logger.disabled = was_disabled
