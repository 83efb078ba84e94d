"""JAX's splash kernel at its best for a mask, with gradients, by the trace."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.pallas.ops.tpu import splash_attention as splash
from jaxtyping import Array, UInt32

from benchmarks.variant_masks import HEADS, Case
from flashlib import measure
from flashlib.measure.comparison.versions import with_gradients

BLOCKS = (256, 512, 1024, 2048)
SIDE = BLOCKS[0]
VMEM_MIB = 120  # of 128
FORWARD = ["block_q", "block_kv", "block_kv_compute"]
FUSED = [*FORWARD, "block_q_dkv", "block_kv_dkv", "block_kv_dkv_compute"]
SIZES = {"fused": FUSED, "separate": [*FUSED, "block_q_dq", "block_kv_dq"]}  # by backward pass


class Best(NamedTuple):
    seconds: float
    setting: str


def survey(case: Case, head: int, length: int) -> UInt32[np.ndarray, "2 rows columns"]:
    """For each of the smallest blocks, how many scores are visible, and a checksum of which."""
    weights = np.random.default_rng(0).integers(2**32, size=(SIDE, 1, SIDE), dtype=np.uint32)

    def row(queries: Array) -> Array:
        # The recipes' operations all broadcast, so they need no vmap.
        seen = case.mask_mod(jnp.int32(0), jnp.int32(head), queries[:, None], jnp.arange(length))
        seen = seen.reshape(SIDE, -1, SIDE).astype(jnp.uint32)
        return jnp.stack([seen.sum(0).sum(1), (seen * weights).sum(0).sum(1)])

    return np.asarray(jax.lax.map(row, jnp.arange(length).reshape(-1, SIDE))).swapaxes(0, 1)


class Surveyed(splash.Mask):
    """Splash asks of each block only if it is empty, full or like another, so a few bits answer."""

    def __init__(self, surveyed: UInt32[np.ndarray, "2 rows columns"], formula: Any) -> None:
        self.counts, self.checksums = surveyed
        if formula:  # splash computes a mask in its kernel if it finds these two
            self.mask_function = formula
            self.q_sequence = np.arange(self.shape[0], dtype=np.int32)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(SIDE * n for n in self.counts.shape)

    def __getitem__(self, block: Any) -> np.ndarray:
        at = tuple(slice(side.start // SIDE, side.stop // SIDE) for side in block)
        counts = self.counts[at]
        if (seen := counts.sum()) in (0, counts.size * SIDE**2):
            return np.full((1, 1), seen > 0)
        return np.unpackbits(self.checksums[at].flatten().view(np.uint8)).astype(bool)[None]


def seconds(mask: splash.MultiHeadMask, ids: Any, chip: str, sizes: dict[str, Any]) -> float:
    if max(sizes.values()) > mask.shape[1] or any(
        size > sizes[name.removesuffix("_compute")] for name, size in sizes.items()
    ):
        return math.inf
    blocks = splash.BlockSizes(**sizes, use_fused_bwd_kernel="block_q_dq" not in sizes)
    kernel = splash.make_splash_mha_single_device(mask, block_sizes=blocks)
    shapes: dict[str, Any] = {
        "fwd_mask_info": (blocks.block_q, blocks.block_kv),
        "dq_mask_info": (blocks.block_q_dq, blocks.block_kv_dq),
        "dkv_mask_info": (blocks.block_kv_dkv, blocks.block_q_dkv),
    }
    for name, shape in shapes.items():  # the stored blocks get their true size, and no memory
        if (info := getattr(kernel, name)) and (stored := info.partial_mask_blocks) is not None:
            whole = measure.shaped(len(stored), *shape, dtype=bool)
            setattr(kernel, name, info._replace(partial_mask_blocks=whole))

    def both_passes(kernel: Any, *arrays: Array) -> Any:
        segments = None if ids is None else splash.SegmentIds(*[jnp.int32(ids)] * 2)
        return with_gradients(functools.partial(kernel, segment_ids=segments), *arrays)

    arrays = [measure.shaped(HEADS, mask.shape[1], 128)] * 4
    reading = measure.estimate(
        both_passes, kernel, *arrays, chip=chip, vmem_mib=VMEM_MIB, using="trace"
    )
    return reading.time.value if reading.time and not reading.failure else math.inf


def climb(price: Callable[[dict[str, int]], float], sizes: dict[str, int]) -> tuple[float, dict]:
    """Halve or double one size at a time, for as long as that helps."""
    least = price(sizes)
    for name in sizes:
        for factor in (0.5, 2):
            while (size := int(sizes[name] * factor)) in BLOCKS:
                if (time := price(sizes | {name: size})) >= least:
                    break
                least, sizes = time, sizes | {name: size}
    return least, sizes


def forms_of(case: Case, length: int) -> dict[str, tuple[splash.MultiHeadMask, Any]]:
    """Each way to give splash the mask, with any segment ids. All skip the same blocks."""
    surveys = [survey(case, h, length) for h in range(HEADS if case.differs_by_head else 1)]

    def mask(formula: Any) -> splash.MultiHeadMask:
        return splash.MultiHeadMask(
            [Surveyed(x, formula) for x in surveys] * (HEADS // len(surveys))
        )

    stored = {"stored": (mask(None), case.ids if case.are_ids_traced else None)}
    return stored | ({"computed": (mask(case.formula), case.ids)} if case.formula else {})


def best_splash(case: Case, length: int, chips: list[str]) -> dict[str, Best]:
    """For each backward pass, start from the best form and square blocks, and climb from there."""
    forms = forms_of(case, length)

    def best(chip: str, backward: str) -> Best:
        prices = {form: functools.partial(seconds, *forms[form], chip) for form in forms}
        squares = [
            {name: min(block, 512) if "compute" in name else block for name in SIZES[backward]}
            for block in BLOCKS
        ]
        form, start = min(itertools.product(forms, squares), key=lambda x: prices[x[0]](x[1]))
        time, sizes = climb(prices[form], start)
        return Best(time, f"{form}, {backward}, {' '.join(map(str, sizes.values()))}")

    return {chip: min(best(chip, backward) for backward in SIZES) for chip in chips}
