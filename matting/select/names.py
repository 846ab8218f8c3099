"""SAM 2.1's tensors under transformers' names, whether a file has those or Meta's own."""

from __future__ import annotations

import re
from dataclasses import replace

from ...core.text import counted
from ...loaders.checkpoint import Checkpoint
from ...loaders.tensors.views import join

# The released files also hold the parts that track an object through a video.
VIDEO_PARTS = {
    # in both
    "mask_downsample",
    "memory_attention",
    "memory_encoder",
    # transformers'
    "memory_temporal_positional_encoding",
    "no_memory_positional_encoding",
    "no_object_pointer",
    "object_pointer_proj",
    "occlusion_spatial_embedding_parameter",
    "temporal_positional_encoding_projection_layer",
    # Meta's
    "maskmem_tpos_enc",
    "no_mem_pos_enc",
    "no_obj_embed_spatial",
    "no_obj_ptr",
    "obj_ptr_proj",
    "obj_ptr_tpos_proj",
}
POSITIONS = "prompt_encoder.shared_embedding.positional_embedding"
# Patterns for Meta's names, applied in turn.
RENAMES = {
    r"^image_encoder\.trunk": "vision_encoder.backbone",
    r"^image_encoder(.*)\.conv\.": r"vision_encoder\1.",
    r"^sam_": "",
    r"^no_mem_embed$": "no_memory_embedding",
    r"^prompt_encoder\.pe_layer\..*": POSITIONS,
    r"patch_embed\.proj": "patch_embed.projection",
    r"\.norm": ".layer_norm",
    r"\.out_proj": ".o_proj",
    r"mask_downscaling\.0": "mask_embed.conv1",
    r"mask_downscaling\.1": "mask_embed.layer_norm1",
    r"mask_downscaling\.3": "mask_embed.conv2",
    r"mask_downscaling\.4": "mask_embed.layer_norm2",
    r"mask_downscaling\.6": "mask_embed.conv3",
    r"output_upscaling\.0": "upscale_conv1",
    r"output_upscaling\.1": "upscale_layer_norm",
    r"output_upscaling\.3": "upscale_conv2",
    # A perceptron's first and last layers have names of their own. An `mlp` has only those two.
    r"layers\.0(?=\.\w+$)": "proj_in",
    r"(?:(?<=\.mlp\.)layers\.1|layers\.2)(?=\.\w+$)": "proj_out",
    r"layers\.1(?=\.\w+$)": "layers.0",
}


def for_images(checkpoint: Checkpoint) -> Checkpoint:
    """Return the tensors that transformers' Sam2Model has, under its names."""
    if for_video := {name for name in checkpoint if name.partition(".")[0] in VIDEO_PARTS}:
        note = f"Left out {counted(len(for_video), 'tensor')} for tracking in video."
        checkpoint = checkpoint.without(for_video).noting(note)
    if "no_mem_embed" not in checkpoint:
        return checkpoint
    tensors = {_renamed(name): tensor for name, tensor in checkpoint.tensors.items()}
    kinds = sorted(name for name in tensors if ".point_embeddings." in name)  # a row for each
    if kinds:
        tensors["prompt_encoder.point_embed.weight"] = join(list(map(tensors.pop, kinds)), 0)
    if POSITIONS in tensors:
        tensors["shared_image_embedding.positional_embedding"] = tensors[POSITIONS]
    return replace(checkpoint, tensors=tensors).noting("Meta's names were translated.")


def _renamed(name: str) -> str:
    for pattern, replacement in RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return name
