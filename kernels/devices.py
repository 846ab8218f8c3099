"""Which device to work on, and running out of its memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ..core.errors import DeviceError

CPU = torch.device("cpu")
# Only CUDA's allocator has a class for running out. Its libraries, MPS and the CPU say so.
FULL_GPU_WORDS = ("out of memory", "_ALLOC_FAILED")
FULL_CPU_WORDS = ("allocate memory", "not enough memory", "bad_alloc", "bad allocation")


class FullGpuError(DeviceError, torch.cuda.OutOfMemoryError):
    """It is torch's error too, so that a host such as ComfyUI knows to unload its models."""


def resolve_device(device: torch.device | str) -> torch.device:
    """Return the named device if it works here. "auto" is a GPU if there is one."""
    if device == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda", torch.cuda.current_device())
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:  # each back end has its own
        if is_out_of_memory(error):  # it works, and what does not fit can go to the CPU
            return torch.device(device)
        raise DeviceError(
            f"The device '{device}' cannot be used here ({str(error).partition('. ')[0][:120]}).",
            "Choose auto, cpu, cuda:N or mps.",
        ) from error
    return torch.device(device)


def free_gpu_bytes(device: torch.device) -> int:
    """Count what a CUDA card has free, and what torch holds there unused. Others give 0."""
    if device.type != "cuda":
        return 0
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(torch.cuda.mem_get_info(device)[0] + unused)


def is_out_of_memory(error: BaseException) -> bool:
    return _is_full_gpu(error) or isinstance(error, MemoryError) or _says(error, FULL_CPU_WORDS)


@contextmanager
def enough_memory(advice: str) -> Iterator[None]:
    """Report running out of memory as an expected failure. The innermost advice is kept."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, DeviceError) or not is_out_of_memory(error):
            raise
        if _is_full_gpu(error):
            raise FullGpuError("The GPU has too little memory for this.", advice) from error
        raise DeviceError("There is not enough memory for this.", advice) from error


def _is_full_gpu(error: BaseException) -> bool:
    return isinstance(error, torch.cuda.OutOfMemoryError) or _says(error, FULL_GPU_WORDS)


def _says(error: BaseException, phrases: tuple[str, ...]) -> bool:
    return isinstance(error, RuntimeError) and any(words in str(error) for words in phrases)
