"""Wan under diffusers' names, turned into the names of its authors' release, which ComfyUI reads.

Only modules are renamed, so a quantized layer's parts and a LoRA's factors follow their layer.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import replace

from ...core.errors import WeightsMismatchError
from ...loaders.checkpoint import Checkpoint
from ..dialects import comfy

WAN_SIGN = "condition_embedder.time_proj."
WAN_ANIMATE_SIGN = "motion_encoder."

_EMBEDDERS = {
    "time_embedder.linear_1": "time_embedding.0",
    "time_embedder.linear_2": "time_embedding.2",
    "time_proj": "time_projection.1",
    "text_embedder.linear_1": "text_embedding.0",
    "text_embedder.linear_2": "text_embedding.2",
    "image_embedder.norm1": "img_emb.proj.0",
    "image_embedder.ff.net.0.proj": "img_emb.proj.1",
    "image_embedder.ff.net.2": "img_emb.proj.3",
    "image_embedder.norm2": "img_emb.proj.4",
    "image_embedder.pos_embed": "img_emb.emb_pos",
}
_OUTSIDE_BLOCKS = {
    **{f"condition_embedder.{old}": new for old, new in _EMBEDDERS.items()},
    "proj_out": "head.head",
    "scale_shift_table": "head.modulation",
}
_ATTENTION = {
    **{f"to_{part}": part for part in "qkv"},
    **{f"add_{part}_proj": f"{part}_img" for part in "kv"},
    **{f"norm_{part}": f"norm_{part}" for part in "qk"},
    "to_out.0": "o",
    "norm_added_k": "norm_k_img",
}
_IN_A_BLOCK = {
    **{f"attn1.{old}": f"self_attn.{new}" for old, new in _ATTENTION.items()},
    **{f"attn2.{old}": f"cross_attn.{new}" for old, new in _ATTENTION.items()},
    "ffn.net.0.proj": "ffn.0",
    "ffn.net.2": "ffn.2",
    "norm2": "norm3",
    "scale_shift_table": "modulation",
    "proj_in": "before_proj",  # these two are VACE's
    "proj_out": "after_proj",
}
_BLOCK = re.compile(r"(?:vace_)?blocks\.[0-9]+\.")


def wan_name(name: str) -> str:
    """Translate diffusers' name for a module of Wan, or for anything in one. It has no prefix."""
    block = match[0] if (match := _BLOCK.match(name)) else ""
    rest = name.removeprefix(block)
    for old, new in (_IN_A_BLOCK if block else _OUTSIDE_BLOCKS).items():
        if f"{rest}.".startswith(f"{old}."):
            return block + new + rest.removeprefix(old)
    return name


def wan_prefix(names: Iterable[str]) -> str | None:
    """Return what stands before Wan's names, if these are diffusers' names for it."""
    return next((name.partition(WAN_SIGN)[0] for name in names if WAN_SIGN in name), None)


def with_original_names(checkpoint: Checkpoint) -> Checkpoint:
    """Return a Wan from diffusers under its original names, and any other checkpoint as it is.

    The result is lazy, and quantized layers stay quantized.
    """
    prefix = wan_prefix(checkpoint)
    if prefix is None:
        return checkpoint
    if checkpoint.under(prefix + WAN_ANIMATE_SIGN):
        raise WeightsMismatchError(
            "this is Wan Animate under diffusers' names, which are not translated.",
            "Use the original release or ComfyUI's.",
            path=checkpoint.path,
        )

    def translated(name: str) -> str:
        return prefix + wan_name(name.removeprefix(prefix)) if name.startswith(prefix) else name

    metadata = dict(checkpoint.metadata)
    if layers := comfy.header_layers(checkpoint):  # the header may leave the prefix out
        layers = {translated(comfy.module_named(checkpoint, n) or n): v for n, v in layers.items()}
        metadata[comfy.METADATA_KEY] = json.dumps({"format_version": "1.0", "layers": layers})
    renamed = checkpoint.renamed({name: translated(name) for name in checkpoint})
    return replace(renamed, metadata=metadata).noting("Translated diffusers' names for Wan.")
