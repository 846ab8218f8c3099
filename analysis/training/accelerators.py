"""The accelerators that a model can be trained on, as their data sheets describe them."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace

from ...core.errors import WeightsmithError
from ...core.text import quoted

A100_MATMUL_SHARE = 0.869
UNNAMED = "accelerator"


@dataclass(frozen=True)
class Accelerator:
    """A data sheet's figures. Links are for one device and one direction."""

    name: str
    memory_gib: float
    tflops: float
    """Dense, in 16 bits with 32-bit sums."""
    memory_gb_per_s: float
    intra_node_gb_per_s: float
    inter_node_gb_per_s: float
    matmul_share: float = A100_MATMUL_SHARE
    """The part of `tflops` that the fastest matmul was measured to reach, or else an A100's."""

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if key != "name" and not 1e-3 <= value <= 1e9:
                raise WeightsmithError(
                    f"An accelerator's {key} cannot be {value:g}.", "Give a number above 0."
                )


# Between nodes: one adapter per device in the makers' own servers, or else 25 Gb/s.
# The matmul shares are from github.com/stas00/ml-engineering, compute/accelerator.
ACCELERATORS = {
    accelerator.name: accelerator
    for accelerator in (
        Accelerator("a100-80gb", 80, 312, 2039, 300, 25),
        Accelerator("a100-40gb", 40, 312, 1555, 300, 25),
        Accelerator("h100", 79.6, 989, 3350, 450, 50, 0.803),
        Accelerator("h200", 140.4, 989, 4800, 450, 50, 0.803),
        Accelerator("b200", 179, 2250, 8000, 900, 50, 0.776),
        Accelerator("mi300x", 192, 1307, 5300, 448, 50, 0.514),
        Accelerator("l40s", 45, 362, 864, 32, 3.125),
        Accelerator("rtx-3090", 24, 71, 936, 32, 3.125),
        Accelerator("rtx-4090", 24, 165, 1008, 32, 3.125),
        Accelerator("rtx-5090", 32, 209, 1792, 64, 3.125),
    )
}
DEFAULT_ACCELERATOR = "a100-80gb"


def describe_accelerator(name: str | None = None, **figures: float | None) -> Accelerator:
    """Look up a name such as "A100", or nvidia-smi's, and replace the figures that are given."""
    wanted = _bare(name or DEFAULT_ACCELERATOR)
    matches = (known for known in ACCELERATORS.values() if wanted in _spellings(known))
    if (named := next(matches, None)) is None:
        raise WeightsmithError(
            f"{quoted(name or '')} is not a known accelerator.",
            f"Name one of {', '.join(ACCELERATORS)}, or give its figures in place of a name.",
        )
    given = {key: value for key, value in figures.items() if value is not None}
    if not given:
        return named
    return replace(named, name=f"modified {named.name}" if name else UNNAMED, **given)


def _spellings(accelerator: Accelerator) -> tuple[str, str]:
    chip = _bare(accelerator.name.removesuffix(f"-{accelerator.memory_gib}gb"))
    return chip, f"{chip}{math.ceil(accelerator.memory_gib)}g"


def _bare(name: str) -> str:
    filler = r"nvidia|geforce|rtx|amd|instinct|sxm[2-6]?|hbm\de?|(?<=\dg)b|[\W_]"
    return re.sub(filler, "", name.lower())
