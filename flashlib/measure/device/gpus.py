"""What a GPU can run, and what must be said of a time taken on one."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from flashlib.kernels.cudnn import AMPERE, capability
from flashlib.measure.jaxprs.equations import equations, pallas_calls

IN_FLOAT16 = "Its arrays were fp16, since this GPU has no bf16."
EMULATED = "This GPU has no bf16, and emulates it slowly or refuses it; pass float16."
BY_CUDNN = "Its attention is cuDNN's kernel."


def lacks_bfloat16(device: Any) -> bool:
    """As a T4 does."""
    return 0 < capability(device) < AMPERE


def can_run(device: Any, jaxpr: Any) -> bool:
    """Whether the branches that this GPU would take are free of TPU kernels and the interpreter."""
    return all(map(_is_for_a_gpu, pallas_calls(jaxpr, _platform(device))))


def notes(device: Any, jaxpr: Any, arrays: Sequence[Any]) -> list[str]:
    names = (e.primitive.name for e in equations(jaxpr, platform=_platform(device)))
    said = {
        BY_CUDNN: any(name.startswith("dot_product_attention_") for name in names),
        EMULATED: lacks_bfloat16(device) and any(x.dtype == jnp.bfloat16 for x in arrays),
    }
    return [sentence for sentence, holds in said.items() if holds]


def _platform(device: Any) -> str:
    """JAX calls every maker's device "gpu", but lowers for each by another name."""
    return "cuda" if capability(device) else device.platform


def _is_for_a_gpu(call: Any) -> bool:
    """A kernel that names no back end is taken for a TPU's, as all of the course's are."""
    homes = {
        type(x).__module__ for x in (call.params["compiler_params"], *call.params.get("meshes", ()))
    }
    is_named = any(name in home for home in homes for name in (".mosaic_gpu.", ".triton."))
    return is_named and not call.params["interpret"]
