"""Mosaic's open passes, as a process of its own, since they need the jaxlib of `.venv-mosaic`.

Each line of input is a chip and a kernel, in JSON. Each line of output is a refusal, or null.
"""

import json
import sys

from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _jax_mlir_ext
from jaxlib.mlir.passmanager import PassManager
from jaxlib.mosaic.python import tpu

GENERATIONS = {"v5e": 5, "v6e": 6}
MXU_SIZES = {"v5e": 128, "v6e": 256}
SCRATCH_SUBLANES = 72  # room for the changes of layout that go through memory


def pipeline(chip: str) -> str:
    generation, mxu = f"hardware-generation={GENERATIONS[chip]}", MXU_SIZES[chip]
    sizes = f"mxu-contracting-size={mxu} mxu-noncontracting-size={mxu}"
    scratch = f"max-sublanes-in-scratch={SCRATCH_SUBLANES}"
    return f"""builtin.module(
        mosaic-serde{{serialize=false}},
        func.func(
            tpu-infer-memref-layout{{{generation}}}, canonicalize, cse,
            tpu-canonicalize-mosaic{{{generation}}}, canonicalize, cse,
            tpu-infer-vector-layout{{{generation}}},
            tpu-relayout-insertion{{{generation}}},
            tpu-apply-vector-layout{{{generation} {sizes} {scratch}}}))"""


def refusal(chip: str, kernel: str) -> str | None:
    dialects = ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(dialects)
    with ir.Context() as context:
        context.append_dialect_registry(dialects)
        context.load_all_available_dialects()
        tpu.register_dialect(context)
        context.allow_unregistered_dialects = True  # a kernel's operations are stored under aliases
        try:
            PassManager.parse(pipeline(chip)).run(ir.Module.parse(kernel).operation)
        except ir.MLIRError as error:
            return str(error)
    return None


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(refusal(*json.loads(line))), flush=True)
