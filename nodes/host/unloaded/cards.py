"""The card that a question is about: ComfyUI's own, at any size, or else a recent one."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import comfy.model_management as management
import torch

from ....analysis.workflow.stages import Machine
from ....kernels.devices import CPU

RECENT_CARD = "a recent NVIDIA card"
WHAT_IT_CAN_DO = (
    "should_use_fp16",
    "should_use_bf16",
    "supports_fp8_compute",
    "pytorch_attention_flash_attention",
)


@contextmanager
def machine_with(vram_bytes: int | None, ram_bytes: int | None) -> Iterator[Machine]:
    """Have ComfyUI choose dtypes and make estimates as on such a machine. None is this one's."""
    device = management.get_torch_device()
    has_card = _is_card(device)
    if vram_bytes is None:
        vram_bytes = int(management.get_total_memory(device)) if has_card else 0
    if ram_bytes is None:
        ram_bytes = int(management.get_total_memory(CPU))
    card = management.get_torch_device_name(device) if has_card else RECENT_CARD
    answers: dict[str, Any] = {"get_total_memory": vram_bytes} if vram_bytes else {}
    if vram_bytes and not has_card:
        answers |= dict.fromkeys(WHAT_IT_CAN_DO, True)
        answers |= dict.fromkeys(("text_encoder_device", "vae_device"), torch.device("cuda"))
    with ExitStack() as patches:
        for name, answer in answers.items():
            patches.enter_context(_answering(name, answer))
        reserve = int(management.extra_reserved_memory())
        yield Machine(
            card if vram_bytes else None,
            vram_bytes,
            ram_bytes,
            reserve,
            int(management.minimum_inference_memory()) - reserve,
            management.xformers_enabled() or management.pytorch_attention_flash_attention(),
        )


def uses_card(machine: Machine, device: torch.device) -> bool:
    """Tell whether work that ComfyUI sends to a device takes VRAM. Its flags may say otherwise."""
    return machine.card is not None and _is_card(device)


def _is_card(device: torch.device) -> bool:
    return device.type not in ("cpu", "mps")  # a Mac's GPU works in its RAM


def _answering(name: str, answer: object) -> Any:
    """Give one of ComfyUI's functions another answer, though not for the server's thread."""
    real, asker = getattr(management, name), threading.current_thread()

    def function(*values: Any, **options: Any) -> Any:
        return answer if threading.current_thread() is asker else real(*values, **options)

    return patch.object(management, name, function)
