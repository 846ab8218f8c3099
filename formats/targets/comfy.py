"""What ComfyUI needs of a quantized file.

It applies scales only in its own linear layers, and only in diffusion models, T5-XXL and language
models. Anywhere else it takes the codes for the weights, without a word. It also leaves scales
behind when it translates diffusers' names, and reads a network's sizes from the stored shapes.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping

from ...core.errors import SchemeError
from ...loaders.checkpoint import Checkpoint
from ..kinds import Kind, diffusion_prefix
from .formats import Comfy
from .sensitive import ELSEWHERE, OUTER, ROUTER

NO_SCALE = "ComfyUI applies no scale to it"
GIVES_SIZES = "ComfyUI reads the model's sizes from it"
KEEP_IT_PLAIN = "Use it as it is, or make it smaller by converting it to float16."

HostCheck = Callable[[Checkpoint, Comfy, Collection[str]], Mapping[str, str] | None]
"""Asks a running ComfyUI which of a diffusion model's weights it would misload in a format, and
why. The answer is None if it does not know the model."""

T5_XXL_WIDTH = 4096
_T5_LAST_NORM = "encoder.block.23.layer.1.layer_norm.weight"
_LANGUAGE_LAYER = re.compile(r"(model\.(language_model\.)?)?layers\.0\.")
_IMAGE_ENCODER = re.compile(r"(vision_model|visual)\.")
# Wan Animate's motion encoder has layer classes of its own.
_OWN_CLASSES = re.compile(r"(^|\.)motion_encoder\.")
_SIZING = re.compile(r"\.0\.(attn2\.to_k|self_attn\.to_qkv|channelwise\.0)\.weight$")
_TRANSLATED_ON_LOADING = re.compile(
    r"(single|joint)_transformer_blocks\.|down_blocks\.[0-9]+\.resnets\.|pos_embed\.proj\."
    r"|noise_refiner\.0\.attention\.to_k\."
)


def has_diffusers_names(checkpoint: Checkpoint) -> bool:
    """Tell a diffusion model that ComfyUI would have to translate as it loads."""
    prefix = diffusion_prefix(checkpoint.shapes)
    return any(_TRANSLATED_ON_LOADING.match(name.removeprefix(prefix)) for name in checkpoint)


def require_scaling(checkpoint: Checkpoint, kind: Kind) -> None:
    """Refuse a model in which ComfyUI would apply no scale at all."""
    shapes = checkpoint.shapes
    if kind in (Kind.DIFFUSION_MODEL, Kind.ALL_IN_ONE):
        if has_diffusers_names(checkpoint):
            raise SchemeError(
                checkpoint.path,
                "this model has diffusers' names, under which ComfyUI would drop its scales.",
                "Quantize the single file that was released for ComfyUI, or one that ComfyUI's "
                "ModelSave node has written.",
            )
    elif kind is Kind.TEXT_ENCODER and shapes.get(_T5_LAST_NORM) != (T5_XXL_WIDTH,):
        raise SchemeError(
            checkpoint.path,
            "ComfyUI would ignore the scales of this text encoder. It applies them only in "
            "T5-XXL, UMT5-XXL and language models.",
            KEEP_IT_PLAIN,
        )
    elif kind is Kind.UNKNOWN and any(map(_IMAGE_ENCODER.match, shapes)):
        problem = "this is an image encoder, whose scales ComfyUI would ignore."
        raise SchemeError(checkpoint.path, problem, KEEP_IT_PLAIN)


def is_known_to_scale(checkpoint: Checkpoint, kind: Kind) -> bool:
    if kind is Kind.LANGUAGE_MODEL:
        return any(map(_LANGUAGE_LAYER.match, checkpoint))
    return kind is not Kind.UNKNOWN


def misloaded(format: Comfy, names: Collection[str], roles: Mapping[str, str]) -> dict[str, str]:
    """Say which weights of a diffusion model must stay plain, as far as their names tell."""
    reasons = {}
    for name in names:
        if roles.get(name) in (ROUTER, ELSEWHERE) or _OWN_CLASSES.search(name):
            reasons[name] = NO_SCALE
        elif format.changes_shapes and (roles.get(name) == OUTER or _SIZING.search(name)):
            reasons[name] = GIVES_SIZES
    return reasons
