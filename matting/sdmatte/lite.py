"""Recognise LiteSDMatte, and read its sizes from its tensors."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ...core.tensor_info import Shape
from .config import LEVELS, SDMatteConfig, TextConfig, TinyVAEConfig, UNetConfig

HEAD_WIDTH = 64  # no shape shows it, and it is the same all through Stable Diffusion 2
PUBLISHED = SDMatteConfig(TinyVAEConfig(), UNetConfig(layers_per_block=1))  # as the paper has it


def is_lite(shapes: Mapping[str, Shape]) -> bool:
    return any("vae.decoder.layers." in name for name in shapes)


def lite_config(shapes: Mapping[str, Shape]) -> SDMatteConfig:
    """Return the sizes that the tensors have.

    If they make no sense, return the published ones, so that loading can name what does not fit.
    """

    def rows(pattern: str) -> list[int]:
        return [shape[0] for name, shape in shapes.items() if re.search(f"{pattern}$", name)]

    try:
        tiny = tuple(rows(r"vae\.encoder\.layers\.0\.bias")) * LEVELS
        resnets = [rows(rf"down_blocks\.{n}\.resnets\.\d+\.conv1\.bias") for n in range(LEVELS)]
        widths = tuple(level[0] for level in resnets)
        (context,) = rows(r"aux_conv_in\.bias")
        text_layers = rows(r"mlp\.fc1\.bias")
        return SDMatteConfig(
            TinyVAEConfig(tiny, tiny),
            UNetConfig(
                widths,
                tuple(width // HEAD_WIDTH for width in widths),
                layers_per_block=len(resnets[0]),
                cross_attention_dim=context,
            ),
            TextConfig(context, text_layers[0], context // HEAD_WIDTH, len(text_layers)),
        )
    except (IndexError, ValueError, ZeroDivisionError):
        return PUBLISHED
