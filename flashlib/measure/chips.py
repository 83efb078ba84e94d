"""The chips that can be compiled for, and their roofline."""

import dataclasses

KiB, MiB, GiB = 2**10, 2**20, 2**30


@dataclasses.dataclass(frozen=True)
class Chip:
    """One TPU chip. docs/estimates.md says where the figures come from."""

    name: str
    device_kind: str  # as JAX reports it
    hertz: float
    peak_flops: float  # bf16, a second
    hbm_bytes: int
    hbm_rate: float  # bytes a second
    vmem_bytes: int
    kernel_vmem_bytes: int  # what one kernel may use unless it asks for more

    @property
    def ridge(self) -> float:
        """The FLOPs per byte at which arithmetic and traffic take equally long."""
        return self.peak_flops / self.hbm_rate

    def floor(self, flops: float, traffic: float) -> float:
        """The roofline: no program does this arithmetic and moves these bytes in fewer seconds."""
        return max(flops / self.peak_flops, traffic / self.hbm_rate)


CHIPS = {
    "v5e": Chip("v5e", "TPU v5 lite", 1.5e9, 197e12, 16 * GiB, 820e9, 128 * MiB, 16 * MiB),
    "v6e": Chip("v6e", "TPU v6 lite", 1.75e9, 920e12, 32 * GiB, 1640e9, 128 * MiB, 32 * MiB),
}


def find_chip(name: str) -> Chip:
    if name not in CHIPS:
        raise ValueError(
            f"chip={name!r} is not one that we can estimate; pass {' or '.join(CHIPS)}"
        )
    return CHIPS[name]


def chip_of(device: str) -> Chip | None:
    """The chip that a reading's `device` names, by our name for it or by either of JAX's."""
    known = (c for c in CHIPS.values() if device in (c.name, c.device_kind, f"TPU {c.name}"))
    return next(known, None)
