"""A layer's name without what each writer and each container puts around it."""

from __future__ import annotations

import re
from typing import NamedTuple

MODEL = ""
"""The part that is no text encoder."""

_ENCODER = re.compile(
    r"(?:lora_(?:prior_)?te(?P<kohya>\d?)_|te(?P<short>\d?)\.|text_encoder_?(?P<diffusers>\d?)\."
    r"|text_encoders\.(?:(?P<named>[^.]+)\.(?=transformer\.))?|conditioner\.embedders\.(?P<index>\d)\."
    r"|cond_stage_model\.(?:(?P<inner>[^.]+)\.(?=transformer\.text_model))?)"
)
_ORDER = {"clip_g": "2", "t5xxl": "3"}
_WRAPPERS = re.compile(
    r"(?:(?:lora_(?:prior_)?unet|lora_transformer|lycoris|base_model|diffusion_model|text_model"
    r"|language_model|transformer(?!_blocks)|model|module|unet|net|pipe|dit)[._]+)*"
)


class LayerPath(NamedTuple):
    part: str
    """MODEL, or a text encoder's place in the usual order, perhaps with its name: "2 clip_g"."""
    path: str
    """With underscores in place of dots, because kohya's names cannot be turned back."""


def layer_path(layer: str) -> LayerPath:
    """Take a LoRA's name for a layer, or a checkpoint's."""
    part = MODEL
    if encoder := _ENCODER.match(layer):
        name = encoder["named"] or encoder["inner"] or ""
        numbers = [encoder[writer] for writer in ("kohya", "short", "diffusers")]
        if encoder["index"]:
            numbers = [str(int(encoder["index"]) + 1)]
        part = f"{next(filter(None, numbers), _ORDER.get(name, '1'))} {name}".strip()
        layer = layer[encoder.end() :]
    flat = _WRAPPERS.sub("", layer, count=1).replace(".", "_").replace("_processor_", "_")
    return LayerPath(part, flat.removesuffix("_0") if flat.endswith("to_out_0") else flat)
