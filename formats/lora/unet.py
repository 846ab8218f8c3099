"""The paths of Stable Diffusion's UNet in diffusers, turned into the original ones."""

from __future__ import annotations

import re
from collections.abc import Collection

_RESNET = {
    "norm1": "in_layers_0",
    "conv1": "in_layers_2",
    "time_emb_proj": "emb_layers_1",
    "norm2": "out_layers_0",
    "conv2": "out_layers_3",
    "conv_shortcut": "skip_connection",
}
_AROUND_THE_UNET = {
    "conv_in": "input_blocks_0_0",
    "conv_norm_out": "out_0",
    "conv_out": "out_2",
    "time_embedding_linear_1": "time_embed_0",
    "time_embedding_linear_2": "time_embed_2",
    "add_embedding_linear_1": "label_emb_0_0",
    "add_embedding_linear_2": "label_emb_0_2",
}
_IN_THE_UNET = re.compile(
    r"(?:(down|up)_blocks_(\d{1,3})|mid_block)_(resnets|attentions|\w+samplers)_(\d{1,3})_(.+)"
)


def original_path(per_level: int, path: str) -> str:
    """The original numbers the blocks of a side in one run, and a resampler is one of them."""
    if not (found := _IN_THE_UNET.fullmatch(path)):
        # An upsampler's place in its block depends on whether an attention is before it.
        path = re.sub(r"^(output_blocks_\d+)_[12]_conv$", r"\1_upsampler", path)
        return _AROUND_THE_UNET.get(path, path)
    side, level, group, index, rest = found.groups()
    is_resnet = group == "resnets"
    rest = _RESNET.get(rest, rest) if is_resnet else rest
    if side is None:
        return f"middle_block_{2 * int(index) if is_resnet else 1}_{rest}"
    first = int(level) * per_level
    if group == "downsamplers":
        return f"input_blocks_{first + per_level}_0_op"
    if group == "upsamplers":
        return f"output_blocks_{first + per_level - 1}_upsampler"
    name, number = ("input", first + 1) if side == "down" else ("output", first)
    return f"{name}_blocks_{number + int(index)}_{0 if is_resnet else 1}_{rest}"


def blocks_per_level(paths: Collection[str]) -> int:
    """Count a level's blocks with its resampler, from a model under either kind of names."""
    for count in (2, 3, 4):
        if f"input_blocks_{count}_0_op" in paths:
            return count
    return sum(f"up_blocks_0_resnets_{index}_conv1" in paths for index in range(4)) or 3
