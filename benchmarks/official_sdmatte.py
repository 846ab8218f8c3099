"""SDMatte's official code as a peer, with its CUDA calls pointed at the CPU."""

from __future__ import annotations

import importlib
import sys
from dataclasses import asdict
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from weightsmith.matting.sdmatte.config import LEVELS, SDMatteConfig, TinyVAEConfig
from weightsmith.matting.sdmatte.prompts import Prompt
from weightsmith.matting.sdmatte.text import tokenize

PROMPT_NAMES = {
    "box": ("bbox_mask", "bbox_coords"),
    "mask": ("mask", "mask_coords"),
    "points": ("point_mask", "point_coords"),
}


def import_model(clone: Path, config: SDMatteConfig) -> Any:
    """Return the official class, made to take its sizes from `config` and not from the hub."""
    sys.path.insert(0, str(clone))
    for module in ("utils.logger", "utils.evaluate"):  # for training; they need detectron2
        sys.modules[module] = ModuleType(module)
    is_lite = isinstance(config.vae, TinyVAEConfig)
    name = "LiteSDMatte" if is_lite else "SDMatte"
    code: Any = importlib.import_module(f"modeling.{name}.meta_arch")

    def init_submodule(self: Any, *_: object) -> None:
        self.text_encoder = code.CLIPTextModel(code.CLIPTextConfig(**asdict(config.text)))
        if is_lite:
            self.vae = code.AutoencoderTiny(**asdict(config.vae))
        else:
            self.vae = code.AutoencoderKL(
                **asdict(config.vae),
                down_block_types=["DownEncoderBlock2D"] * LEVELS,
                up_block_types=["UpDecoderBlock2D"] * LEVELS,
            )
        self.unet = code.CustomUNet(
            **asdict(config.unet), use_linear_projection=True, bbox_time_embed_dim=320
        )
        self.tokenizer = EmptyCaption()

    return type(name, (getattr(code, name),), {"init_submodule": init_submodule})


def construct(model_class: Any, kind: str) -> Any:
    """Build the model as the official config does, for one kind of prompt."""
    return model_class(
        None,
        aux_input=PROMPT_NAMES[kind][0],
        use_aux_input=True,
        use_encoder_hidden_states_list=[False, True, False],
    ).eval()


def predict(model: Any, kind: str, image: Tensor, prompt: Prompt) -> Tensor:
    image_name, coordinates_name = PROMPT_NAMES[kind]
    data = {
        "image": (image.permute(2, 0, 1)[None] * 2 - 1).contiguous(),
        image_name: prompt.image[None, None] * 2 - 1,
        coordinates_name: prompt.coordinates[None],
        "is_trans": torch.tensor([0]),
    }
    new_tensor = torch.tensor
    with (
        patch.object(Tensor, "cuda", lambda tensor: tensor),
        patch.object(torch, "tensor", lambda values, **_: new_tensor(values)),
    ):
        alpha: Tensor = model(data)[0, 0]
    return alpha


class EmptyCaption:
    """Stands in for the tokenizer, whose files the empty caption does not need."""

    model_max_length = 77

    def __call__(self, *_: object, **__: object) -> SimpleNamespace:
        ids = torch.as_tensor([tokenize("", None)])
        return SimpleNamespace(input_ids=SimpleNamespace(to=lambda device: ids))
