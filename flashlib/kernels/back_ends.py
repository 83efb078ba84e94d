"""What runs where, for each value of `implementation`."""

import functools
import logging
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp

from flashlib.kernels import cudnn
from flashlib.kernels.dtypes import wants_the_highest_precision
from flashlib.kernels.plan import Limits
from flashlib.kernels.scoring import Inputs, Scoring
from flashlib.kernels.sharding import is_for_tpus, may_be_partitioned


class BackEnd(NamedTuple):
    """It names every platform, since the one to compile for is not known until lowering."""

    on_a_tpu: Literal["kernels", "loops"]
    split_over_tpus: Literal["loops", "error"]  # by XLA, which cannot split a kernel
    elsewhere: Literal["loops", "interpreter"]
    # On an NVIDIA GPU, in place of `elsewhere`.
    cudnn: Literal["never", "without gradients", "always"]


# fmt: off
BACK_ENDS = {
    #                 on a TPU   split    elsewhere      cuDNN
    "pallas": BackEnd("kernels", "error", "interpreter", "never"),
    "xla":    BackEnd("loops",   "loops", "loops",       "never"),
    "cudnn":  BackEnd("kernels", "loops", "loops",       "always"),
    None:     BackEnd("kernels", "loops", "loops",       "without gradients"),
}
# fmt: on


class Settings(NamedTuple):
    """All that is settled about a call before it is traced."""

    scoring: Scoring
    back_end: BackEnd
    limits: Limits


def choose(implementation: Any, inputs: Inputs, scoring: Scoring, return_residual: bool) -> BackEnd:
    """The table's row for this call, less what cannot serve it."""
    if implementation not in (names := tuple(BACK_ENDS)):
        raise ValueError(f"implementation is {implementation!r}; pass one of {names}")
    back_end = BACK_ENDS[implementation]
    if inputs.q.dtype == jnp.float64:
        if implementation == "pallas":
            raise TypeError("query has dtype float64, which a TPU lacks; pass implementation='xla'")
        back_end = back_end._replace(on_a_tpu="loops")
    for name, formula in inputs.formulas.items():
        if formula.program.obstacle and back_end.on_a_tpu == "kernels":
            say_once(
                f"flashlib.attention takes its slower loops on a TPU, since {name} "
                f"{formula.program.obstacle}, which a kernel cannot do. Look things up by one "
                "index at a time, and combine single numbers by arithmetic and jnp.where. To keep "
                "the loops, pass implementation='xla'."
            )
            back_end = back_end._replace(on_a_tpu="loops")
    if back_end.cudnn == "never" or inputs.is_empty:
        return back_end._replace(cudnn="never")
    obstacle = cudnn.obstacle(inputs, scoring, return_residual)
    if back_end.cudnn == "without gradients":
        suits = not obstacle and _cudnn_suits(inputs, scoring)
        return back_end if suits else back_end._replace(cudnn="never")
    if not obstacle and (refusal := cudnn.refusal(inputs, scoring)):
        obstacle = f"this call on this machine ({refusal})"
    if obstacle:
        raise ValueError(
            f"implementation is 'cudnn', which cannot serve {obstacle}; pass 'xla' or None"
        )
    return back_end


@functools.cache
def say_once(message: str) -> None:
    logging.getLogger("flashlib").warning(message)


def _cudnn_suits(inputs: Inputs, scoring: Scoring) -> bool:
    """It rounds a traced scale into q, and refuses some of the shardings that XLA may choose."""
    is_too_coarse = inputs.factor is not None or wants_the_highest_precision()
    if is_too_coarse or may_be_partitioned() or is_for_tpus():
        return False
    if refusal := cudnn.refusal(inputs, scoring):
        say_once(
            f"flashlib.attention takes its slower loops, since cuDNN refuses the call ({refusal}). "
            "A newer cuDNN may take it. To keep the loops, pass implementation='xla'."
        )
    return not refusal
