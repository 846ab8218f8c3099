"""SDMatte from ComfyUI's model folders, under its memory manager."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import comfy.model_management as memory
import folder_paths
import torch
from comfy.model_patcher import ModelPatcher

from ..core.errors import WeightsmithError
from ..core.text import quoted
from ..matting import options
from .feedback import node_progress
from .folders import find_weights, matting_roots

if TYPE_CHECKING:
    from ..matting.sdmatte.model import SDMatte


CLIP_VOCABULARY = Path(memory.__file__).with_name("sd1_tokenizer")


@dataclass(frozen=True)
class ManagedModel:
    """An SDMatte whose network ComfyUI moves on and off the GPU, for as long as this is held."""

    sdmatte: SDMatte
    patcher: ModelPatcher

    def load(self, size: int) -> SDMatte:
        # Plain torch layers cannot be loaded in part.
        needed = self.sdmatte.working_bytes(size)
        memory.load_models_gpu([self.patcher], memory_required=needed, force_full_load=True)
        return self.sdmatte


def load_model(file: str, precision: str, variant: str, device: str) -> ManagedModel:
    from ..matting.sdmatte.loading import load_sdmatte

    path = find_weights(matting_roots(), file)
    if path is None:
        raise WeightsmithError(not_found(file))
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


def not_found(file: object) -> str:
    wanted = str(file) if str(file) in options.RELEASED else "SDMatte.safetensors"
    return (
        f"{quoted(str(file))} is not among the matting models. Download {wanted} from "
        f"https://huggingface.co/{options.RELEASED[wanted]} into "
        f"{Path(folder_paths.models_dir, 'SDMatte')}."
    )
