"""Where work runs and in what precision, as ComfyUI's flags and its memory manager allow."""

from __future__ import annotations

from collections.abc import Callable

import comfy.model_management as memory
import torch
from comfy.model_patcher import ModelPatcher

from ...core.sizes import MIB
from ...kernels.devices import CPU, resolve_device
from ...kernels.workspace import cpu_took_over

EVERYTHING = 1e30  # more bytes than any device has
MIN_PIECE_BYTES = 32 * MIB  # with less, a GPU is not worth the copies

Notes = tuple[str, ...]


def working_device(choice: str = "auto") -> torch.device:
    """Return what a node's `device` input means. auto and gpu are ComfyUI's own device."""
    return memory.get_torch_device() if choice in ("auto", "gpu") else resolve_device(choice)


def resting_device(working: torch.device) -> torch.device:
    """Return where a model's weights wait between runs."""
    return CPU if working == CPU else memory.unet_offload_device()


def auto_precision(device: torch.device) -> str:
    return "float16" if memory.should_use_fp16(device) else "float32"


def spare_bytes(device: torch.device) -> int:
    """Return what is free on a device, less what --reserve-vram keeps for other programs."""
    return max(0, int(memory.get_free_memory(device) - memory.extra_reserved_memory()))


def with_room(device: torch.device, needed_bytes: int, job: str) -> tuple[torch.device, Notes]:
    """Have ComfyUI unload models until a job fits. If it cannot fit, return the CPU and say so."""
    if device == CPU:
        return CPU, ()
    memory.free_memory(needed_bytes + memory.extra_reserved_memory(), device)
    if spare_bytes(device) < needed_bytes:
        return CPU, (cpu_took_over(device, job),)
    return device, ()


def for_pieces(choice: str, most_bytes: int, job: str) -> tuple[torch.device, int, Notes]:
    """Return a device, and how much of it to use, for work in pieces. No model is unloaded."""
    if (device := working_device(choice)) == CPU:
        return CPU, most_bytes, ()
    if (spare := spare_bytes(device)) < min(most_bytes, MIN_PIECE_BYTES):
        return CPU, most_bytes, (cpu_took_over(device, job),)
    return device, min(most_bytes, spare), ()


def unload(device: torch.device, which: Callable[[ModelPatcher], bool] = lambda _: True) -> None:
    """Have ComfyUI take models off a device, by default all of them."""
    others = [each for each in memory.current_loaded_models if not which(each.model)]
    memory.free_memory(EVERYTHING, device, keep_loaded=others)
