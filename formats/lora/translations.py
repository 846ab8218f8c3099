"""The other names that one layer has in diffusers, in trainers and in its authors' release.

A translation is applied to a LoRA's paths and to the base's alike, and gives both the original
name. So it works in either direction.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple

from ..names.diffusers import wan_name
from . import unet
from .paths import layer_path

Translation = Callable[[str], str]

PIECES = "qkvm"
"""The order of a fused layer's rows: query, key, value and, in Flux's single blocks, the MLP."""
_SWAPPED = "~"
_PIECE = re.compile(r"(.*?_)(?:to_|w)?(qkv|[qkv])(?:_proj)?|(.*_linear1_)m")


class Original(NamedTuple):
    path: str
    """Of the fused layer, for one of its pieces."""
    pieces: str
    """Letters of PIECES, or none for the whole layer."""
    is_swapped: bool
    """Whether, in a modulation of only a shift and a scale, the scale comes first."""


def original(path: str, translation: Translation) -> Original:
    translated = translation(path)
    path = translated.removesuffix(_SWAPPED)
    if not (found := _PIECE.fullmatch(path)):
        return Original(path, "", path != translated)
    owner, pieces = found[1] or found[3], found[2] or "m"
    if owner.endswith("_linear1_"):
        return Original(owner[:-1], pieces, False)
    return Original(f"{owner}qkv", "" if pieces == "qkv" else pieces, False)


def translations(base_paths: Collection[str]) -> list[Translation]:
    """List what to try, beginning with the paths as they are."""
    stable_diffusion = partial(unet.original_path, unet.blocks_per_level(base_paths))
    return [str, stable_diffusion, _flux, _wan, _sd3, _lumina, _ltx, _open_clip]


def _renaming(
    blocks: Mapping[str, tuple[str, Mapping[str, str]]], outside: Mapping[str, str]
) -> Translation:
    """`blocks` has, by a list's name, its original name and those of the layers in a block."""

    def translated(path: str) -> str:
        found = re.fullmatch(r"(\D+)(_\d+_)(.+)", path)
        if not found or found[1] not in blocks:
            return outside.get(path, path)
        name, inside = blocks[found[1]]
        return name + found[2] + inside.get(found[3], found[3])

    return translated


def _streams(image: str, text: str, layers: tuple[str, ...]) -> dict[str, str]:
    """Name the layers of diffusers' joint block, given the original's for one stream."""
    modulation, widen, narrow, query_norm, key_norm = layers
    names: dict[str, str] = {}
    for own, context, added in ((image, "", False), (text, "_context", True)):
        names |= {
            **{f"attn_add_{p}_proj" if added else f"attn_to_{p}": f"{own}_attn_{p}" for p in "qkv"},
            "attn_to_added_qkv" if added else "attn_to_qkv": f"{own}_attn_qkv",
            "attn_to_add_out" if added else "attn_to_out": f"{own}_attn_proj",
            f"attn_norm{'_added' * added}_q": f"{own}_attn_{query_norm}",
            f"attn_norm{'_added' * added}_k": f"{own}_attn_{key_norm}",
            f"norm1{context}_linear": f"{own}_{modulation}{_SWAPPED}",
            **dict.fromkeys(
                [f"ff{context}_net_0_proj", f"ff{context}_linear_in"], f"{own}_{widen}"
            ),
            **dict.fromkeys([f"ff{context}_net_2", f"ff{context}_linear_out"], f"{own}_{narrow}"),
        }
    return names


def _embedders(names: Mapping[str, str], first: str, second: str) -> dict[str, str]:
    return {
        f"{holder}_{name}_embedder_linear_{number}": f"{new}_{layer}"
        for holder in ("time_text_embed", "time_guidance_embed")
        for name, new in names.items()
        for number, layer in ((1, first), (2, second))
    }


_LAST_LAYER = {
    "proj_out": "final_layer_linear",
    "norm_out_linear": f"final_layer_adaLN_modulation_1{_SWAPPED}",
}
# HunyuanVideo has Flux's blocks. Its own release and XLabs' scripts name them a little differently.
_DOUBLE = {
    f"{stream}_{old}": f"{stream}_{new}"
    for stream in ("img", "txt")
    for old, new in (("mod_linear", "mod_lin"), ("mlp_fc1", "mlp_0"), ("mlp_fc2", "mlp_2"))
} | {
    f"{layer}{number}": f"{stream}_attn_{layer}"
    for number, stream in ((1, "img"), (2, "txt"))
    for layer in ("qkv", "proj")
}
_SINGLE = {
    **{f"attn_to_{piece}": f"linear1_{piece}" for piece in ("q", "k", "v", "qkv")},
    "qkv": "linear1_qkv",
    "proj_mlp": "linear1_m",
    "attn_to_qkv_mlp_proj": "linear1",
    **dict.fromkeys(("proj_out", "attn_to_out", "proj"), "linear2"),
    **dict.fromkeys(("norm_linear", "modulation_linear"), "modulation_lin"),
    "attn_norm_q": "norm_query_norm",
    "attn_norm_k": "norm_key_norm",
}
_REFINER = {
    **{f"attn_to_{piece}": f"self_attn_{piece}" for piece in "qkv"},
    "attn_to_out": "self_attn_proj",
    **dict.fromkeys(("ff_net_0_proj", "mlp_fc1"), "mlp_0"),
    **dict.fromkeys(("ff_net_2", "mlp_fc2"), "mlp_2"),
    "norm_out_linear": "adaLN_modulation_1",
}
_REFINERS = "txt_in_individual_token_refiner_blocks"
_FLUX_STREAM = ("mod_lin", "mlp_0", "mlp_2", "norm_query_norm", "norm_key_norm")
_FLUX_EMBEDDERS = {"timestep": "time_in", "text": "vector_in", "guidance": "guidance_in"}
_flux = _renaming(
    {
        "transformer_blocks": ("double_blocks", _streams("img", "txt", _FLUX_STREAM)),
        "double_blocks": ("double_blocks", _DOUBLE),
        "single_transformer_blocks": ("single_blocks", _SINGLE),
        "single_blocks": ("single_blocks", _SINGLE),
        "context_embedder_token_refiner_refiner_blocks": (_REFINERS, _REFINER),
        _REFINERS: (_REFINERS, _REFINER),
    },
    {
        "x_embedder": "img_in",
        "context_embedder": "txt_in",
        **_embedders(_FLUX_EMBEDDERS, "in_layer", "out_layer"),
        **_LAST_LAYER,
        **{
            f"{name}_linear": f"{name}_lin"
            for stream in ("double_stream_modulation_img", "double_stream_modulation_txt")
            for name in (stream, "single_stream_modulation")
        },
    },
)

_SD3_STREAM = ("adaLN_modulation_1", "mlp_fc1", "mlp_fc2", "ln_q", "ln_k")
_JOINT = _streams("x_block", "context_block", _SD3_STREAM)
_JOINT |= {  # 3.5 Medium's second attention
    old.replace("attn", "attn2"): new.replace("attn", "attn2")
    for old, new in _JOINT.items()
    if new.startswith("x_block_attn")
}
_sd3 = _renaming(
    {"transformer_blocks": ("joint_blocks", _JOINT)},
    {
        "pos_embed_proj": "x_embedder_proj",
        **_embedders({"timestep": "t_embedder", "text": "y_embedder"}, "mlp_0", "mlp_2"),
        **_LAST_LAYER,
    },
)

_QK_NORMS = {f"norm_{piece}": f"{piece}_norm" for piece in "qk"}
_LUMINA = {f"attention_{old}": f"attention_{new}" for old, new in _QK_NORMS.items()}
_LUMINA["attention_to_out"] = "attention_out"
_lumina = _renaming(
    {name: (name, _LUMINA) for name in ("layers", "noise_refiner", "context_refiner")},
    {
        f"all_{module}_2-1{layer}": module + layer
        for module, layer in (
            ("x_embedder", ""),
            ("final_layer", "_linear"),
            ("final_layer", "_adaLN_modulation_1"),
        )
    },
)

_LTX = {f"attn{n}_{old}": f"attn{n}_{new}" for n in "12" for old, new in _QK_NORMS.items()}
_ltx = _renaming(
    {"transformer_blocks": ("transformer_blocks", _LTX)},
    {
        "proj_in": "patchify_proj",
        **{
            f"time_embed_{layer}": f"adaln_single_{layer}"
            for layer in ("linear", *(f"emb_timestep_embedder_linear_{n}" for n in "12"))
        },
    },
)

_CLIP_LAYER = {
    "attn_in_proj": "self_attn_qkv",
    "attn_out_proj": "self_attn_out_proj",
    "self_attn_to_out": "self_attn_out_proj",
    "mlp_c_fc": "mlp_fc1",
    "mlp_c_proj": "mlp_fc2",
    **{f"ln_{number}": f"layer_norm{number}" for number in "12"},
}
_open_clip = _renaming(
    dict.fromkeys(("resblocks", "encoder_layers"), ("encoder_layers", _CLIP_LAYER)),
    {
        "token_embedding": "embeddings_token_embedding",
        "positional_embedding": "embeddings_position_embedding",
        "ln_final": "final_layer_norm",
    },
)

# Where the dots stood in diffusers' names for Wan.
_WAN_DOTS = re.compile(
    r"(?<!linear)_(?=\d)|(?<=\d)_|_(?=net_)|(?<=_embedder)_|_(?=scale_shift_table)"
)


def _wan(path: str) -> str:
    return layer_path(wan_name(_WAN_DOTS.sub(".", path).replace("to_out", "to_out.0"))).path
