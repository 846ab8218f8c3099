"""SDMatte from ComfyUI's model folders, under its memory manager."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import comfy.model_management as memory
import torch
from comfy.model_patcher import ModelPatcher

from .feedback import node_progress

if TYPE_CHECKING:
    from ...matting.sdmatte.model import SDMatte


CLIP_VOCABULARY = Path(memory.__file__).with_name("sd1_tokenizer")


@dataclass(frozen=True)
class ManagedModel:
    """An SDMatte whose network ComfyUI moves on and off the GPU, for as long as this is held."""

    sdmatte: SDMatte
    patcher: ModelPatcher


def load_model(path: Path, precision: str, variant: str, device: str) -> ManagedModel:
    from ...matting.sdmatte.loading import load_sdmatte

    resting, working = memory.unet_offload_device(), memory.get_torch_device()
    if device == "cpu":
        resting = working = torch.device("cpu")
    model = load_sdmatte(
        path,
        variant=variant,
        tokenizer=CLIP_VOCABULARY,
        device=resting,
        runs_on=working,
        dtype=precision,
        progress=node_progress(),
    )
    return ManagedModel(model, ModelPatcher(model.network, working, resting))
