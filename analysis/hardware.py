"""The memory that a model is to fit into, and the accelerators that it can be trained on."""

from __future__ import annotations

import math
import os
import re
import subprocess
from dataclasses import dataclass, replace

from ..core.errors import WeightsmithError
from ..core.text import quoted

MAX_GPUS = 1 << 16
NVIDIA_QUERY = ("nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader,nounits")
NVIDIA_QUERY_SECONDS = 20
A100_MATMUL_SHARE = 0.869
UNNAMED = "accelerator"


@dataclass(frozen=True)
class Hardware:
    gpus: int
    vram_bytes: int
    """Of each GPU."""
    ram_bytes: int


def describe_hardware(vram: int | None, gpus: int | None, ram: int | None) -> Hardware:
    """Fill in what was not given. A VRAM given alone is that of one GPU; 0 is none."""
    if gpus is not None and not 0 <= gpus <= MAX_GPUS:
        raise WeightsmithError(f"There cannot be {gpus:,} GPUs. Give 0 to {MAX_GPUS:,}.")
    if min(vram or 0, ram or 0) < 0:
        raise WeightsmithError("A memory size is negative. Give bytes, or a size such as 24G.")
    if ram is None:
        import psutil

        ram = int(psutil.virtual_memory().available)
    if vram == 0 or gpus == 0:
        return Hardware(0, 0, ram)
    if vram is not None:
        return Hardware(gpus or 1, vram, ram)
    free = _free_on_each_gpu()
    if gpus and not free:
        raise WeightsmithError("This machine has no GPU to take the VRAM from. Give --vram too.")
    return Hardware(gpus or len(free), min(free, default=0), ram)


def _free_on_each_gpu() -> list[int]:
    """Ask NVIDIA's tool, which is quick. torch knows ROCm and CUDA_VISIBLE_DEVICES as well."""
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        try:
            answer = subprocess.run(
                NVIDIA_QUERY, capture_output=True, check=True, timeout=NVIDIA_QUERY_SECONDS
            )
            return [int(mebibytes) << 20 for mebibytes in answer.stdout.split()]
        except (OSError, ValueError, subprocess.SubprocessError):
            pass
    import torch

    return [torch.cuda.mem_get_info(index)[0] for index in range(torch.cuda.device_count())]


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
                    f"An accelerator's {key} cannot be {value:g}. Give a number above 0."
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
            f"{quoted(name or '')} is not a known accelerator. Name one of "
            f"{', '.join(ACCELERATORS)}, or give its figures in place of a name."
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
