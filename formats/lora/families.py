"""Which model some layers belong to, by their names and widths."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from ...core.tensor_info import Shape


class Family(NamedTuple):
    name: str
    sign: str
    """The start of a path that shows it, as an expression."""
    mark: str
    """The same, for a layer of the whole model that others with such blocks lack."""
    measured: str = ""
    """A layer whose number of inputs tells its members apart."""
    members: Mapping[int, str] = {}
    needs_width: bool = False
    """Whether other families have the same names."""


_QUERY = r"_(to_q|q|qkv|linear1)$"
_POOLED = r"vector_in_|time_text_embed_text_embedder"
_JOINT = r"transformer_blocks_\d+_(attn_|ff_context|norm1_context)"
# The first that fits counts.
FAMILIES = (
    Family(
        "Stable Diffusion",
        r"(input|output|down|up)_blocks_\d+_(\d|attentions|resnets)|mid(dle)?_block_",
        r".*_attn2_to_k",
        r"attn2_to_[kv]$",
        {768: "Stable Diffusion 1.x", 1024: "Stable Diffusion 2.x", 2048: "SDXL"},
    ),
    Family("HunyuanVideo", r".*token_refiner|double_blocks_\d+_img_(mlp_fc1|mod_linear)", _POOLED),
    Family(
        "Flux",
        r"(double|single)_blocks_\d|single_transformer_blocks_\d",
        rf"{_POOLED}|double_stream_modulation",
        _QUERY,
        {4096: "Flux.2 Klein 9B", 6144: "Flux.2"},
    ),
    Family("Qwen-Image", r"transformer_blocks_(\d+_(img|txt)_(mlp|mod)|59_attn_)", r".*_txt_mod_1"),
    Family("Stable Diffusion 3", r"joint_blocks_\d+_(x|context)_block", "y_embedder"),
    Family(
        "Stable Diffusion 3",
        _JOINT,
        _POOLED,
        _QUERY,
        {1536: "Stable Diffusion 3 or 3.5 Medium", 2432: "Stable Diffusion 3.5 Large"},
        needs_width=True,
    ),
    Family(
        "Wan",
        r"blocks_\d+_((self|cross)_attn_[qkvo]$|attn[12]_to_|ffn_(net_)?[02])",
        "patch_embedding",
        _QUERY,
        {1536: "Wan 1.3B", 3072: "Wan 5B", 5120: "Wan 14B"},
    ),
    Family(
        "Z-Image or Lumina",
        r"layers_\d+_attention_(qkv|out|to_[qkv])$",
        "cap_embedder",
        _QUERY,
        {3840: "Z-Image", 2304: "Lumina 2"},
    ),
    Family(
        "LTX-Video",
        r"transformer_blocks_\d+_attn[12]_to_",
        r"(patchify_proj|proj_in)$",
        r"\d_attn1_to_q$",
        {2048: "LTX-Video 2B", 4096: "LTX-Video 13B or LTX-2"},
        needs_width=True,
    ),
    Family(
        "a language model",
        r"layers_\d+_(self_attn_[qkvo]|mlp_(up|down|gate))_proj$",
        "embed_tokens",
    ),
)


# Whole models that pass for one of the families, and a layer that gives each away.
RELATIVES = {
    "Chroma": "distilled_guidance_layer",
    "Stable Video Diffusion": r".*_(time_stack|temporal_transformer_blocks)_",
}


def family_of(shapes: Mapping[str, Shape], is_whole: bool = False) -> tuple[str, str] | None:
    """Take the shapes of weights by path. Return the family, and the member if that shows.

    A LoRA has only some layers, and so passes for any model with such blocks. A whole one does not.
    """

    def has(start: str) -> bool:
        return any(map(re.compile(start).match, shapes))

    if is_whole and (name := next((name for name, mark in RELATIVES.items() if has(mark)), None)):
        return name, name
    for family in FAMILIES:
        if not has(family.sign) or (is_whole and not has(family.mark)):
            continue
        measured = filter(re.compile(family.measured).search, shapes)
        widths = (shapes[path][1] for path in measured if len(shapes[path]) > 1)
        member = family.members.get(next(widths, 0))
        if member or not family.needs_width:
            return family.name, member or family.name
    return None
