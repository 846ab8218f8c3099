"""SAM 2.1's four sizes, and transformers' model for each."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import nn

from ...core.errors import MattingError

STAGES = 4  # each has half the resolution of the one before, and twice the width and heads


@dataclass(frozen=True)
class Size:
    """The image encoder. All else is alike in every size."""

    name: str
    width: int
    heads: int
    blocks: tuple[int, ...]
    global_blocks: tuple[int, ...]
    windows: tuple[int, ...] = (8, 4, 14, 7)
    position_side: int = 7


SIZES = (
    Size("tiny", 96, 1, (1, 2, 7, 2), (5, 7, 9)),
    Size("small", 96, 1, (1, 2, 11, 2), (7, 10, 13)),
    Size("base-plus", 112, 2, (2, 3, 16, 3), (12, 16, 20), position_side=14),
    Size("large", 144, 2, (2, 6, 36, 4), (23, 33, 43), windows=(8, 4, 16, 8)),
)


def empty_sam(size: Size) -> nn.Module:
    """Build the installed transformers' Sam2Model on the meta device."""
    import transformers

    if not hasattr(transformers, "Sam2Model"):
        raise MattingError(
            f"The segmenter needs transformers 4.56 or later, not {transformers.__version__}.",
            "Update it with `pip install -U transformers`.",
        )
    widths = [size.width << stage for stage in range(STAGES)]
    backbone = transformers.Sam2HieraDetConfig(
        hidden_size=size.width,
        embed_dim_per_stage=widths,
        num_attention_heads_per_stage=[size.heads << stage for stage in range(STAGES)],
        blocks_per_stage=list(size.blocks),
        global_attention_blocks=list(size.global_blocks),
        window_size_per_stage=list(size.windows),
        window_positional_embedding_background_size=[size.position_side] * 2,
    )
    vision = transformers.Sam2VisionConfig(
        backbone_config=backbone, backbone_channel_list=widths[::-1]
    )
    with torch.device("meta"):
        sam: nn.Module = transformers.Sam2Model(transformers.Sam2Config(vision_config=vision))
    return sam.float().eval().requires_grad_(False)
