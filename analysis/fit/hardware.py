"""The memory that a model is to fit into."""

from __future__ import annotations

import os
import subprocess
from dataclasses import dataclass

from ...core.errors import Option, WeightsmithError
from ...core.text import shown

MAX_GPUS = 1 << 16
NVIDIA_QUERY = ("nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader,nounits")
NVIDIA_QUERY_SECONDS = 20


@dataclass(frozen=True)
class Hardware:
    gpus: int
    vram_bytes: int
    """Of each GPU."""
    ram_bytes: int


def describe_hardware(vram: int | None, gpus: int | None, ram: int | None) -> Hardware:
    """Fill in what was not given. A VRAM given alone is that of one GPU; 0 is none."""
    if gpus is not None and not 0 <= gpus <= MAX_GPUS:
        raise WeightsmithError(f"There cannot be {shown(gpus)} GPUs.", f"Give 0 to {MAX_GPUS:,}.")
    if min(vram or 0, ram or 0) < 0:
        raise WeightsmithError("A memory size is negative.", "Give bytes, or a size such as 24G.")
    if ram is None:
        import psutil

        ram = int(psutil.virtual_memory().available)
    if vram == 0 or gpus == 0:
        return Hardware(0, 0, ram)
    if vram is not None:
        return Hardware(gpus or 1, vram, ram)
    free = _free_on_each_gpu()
    if gpus and not free:
        raise WeightsmithError(
            "This machine has no GPU to take the VRAM from.", option=Option("vram", "Give {} too.")
        )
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
