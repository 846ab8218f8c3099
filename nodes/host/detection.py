"""ComfyUI's detection and networks on the meta device, where tensors have shapes and no values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import comfy.model_detection
import comfy.ops
import comfy.sd
import torch
from torch import Tensor

from ...core.tensor_info import Shape
from ...loaders.checkpoint import Checkpoint

META = torch.device("meta")

State = dict[str, Tensor]


def meta_state(shapes: Mapping[str, Shape]) -> State:
    return {name: torch.empty(shape, device=META) for name, shape in shapes.items()}


def network_prefix(checkpoint: Checkpoint) -> str:
    """Return what a diffusion model's names start with. ComfyUI guesses one even if none does."""
    prefix: str = comfy.model_detection.unet_prefix_from_state_dict(checkpoint.tensors)
    return prefix if checkpoint.under(prefix) else ""


def detect_config(state: State, metadata: Mapping[str, str]) -> tuple[Any, State]:
    """Return ComfyUI's config of a diffusion model or None, and the state under its names."""
    detect = comfy.model_detection.model_config_from_unet
    config = detect(state, "", metadata=dict(metadata))
    if config is None and (converted := comfy.model_detection.convert_diffusers_mmdit(state, "")):
        return detect(converted, ""), converted
    return config, state


def empty_model(config: Any, dtype: torch.dtype, cast_to: torch.dtype | None = None) -> Any:
    """Build a config's BaseModel, whose weights are of `dtype` and are used in `cast_to`."""
    config.set_inference_dtype(dtype, cast_to)
    config.custom_operations = comfy.ops.disable_weight_init
    return config.get_model({}, device=META)


def empty_vae(state: State, metadata: Mapping[str, str]) -> comfy.sd.VAE | None:
    """Build the VAE that ComfyUI takes some tensors for, if it takes them for one."""
    with META:
        vae = comfy.sd.VAE(state, torch.device("cpu"), dtype=torch.float32, metadata=dict(metadata))
    return None if vae.first_stage_model is None else vae
