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
from ..names.fused import FAMILIES
from . import unet
from .paths import layer_path

Translation = Callable[[str], str]

PIECES = "qkvm"
"""The order of a fused layer's rows: query, key, value and, in Flux's single blocks, the MLP."""
_SWAPPED = "~"
_MODULES = {family.name: family.modules for family in FAMILIES}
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


def _table(family: str, blocks: str = "") -> dict[str, str]:
    """Take from `fused.py` the paths in a block of one list, or else those outside all blocks."""
    names = {}
    for old, new in _MODULES[family].items():
        if not new or old.split()[0].rpartition(".#.")[0] != blocks:
            continue
        *parts, path = (layer_path(name.rpartition(".#.")[2]).path for name in (*old.split(), new))
        if len(parts) == 1:
            names[parts[0]] = path + _SWAPPED * bool(re.fullmatch("norm.*_linear", parts[0]))
            continue
        owner = path.removesuffix("_qkv")
        names |= {part: f"{owner}_{piece}" for part, piece in zip(parts, PIECES, strict=False)}
        names[parts[0].replace("add_q_proj", "to_added_q") + "kv"] = f"{owner}_qkv"
    return names


def _with_flux_2(names: dict[str, str]) -> dict[str, str]:
    later = {"net_0_proj": "linear_in", "net_2": "linear_out", "time_text": "time_guidance"}
    return names | {old.replace(a, b): new for old, new in names.items() for a, b in later.items()}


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
_SINGLE = _table("Flux", "single_transformer_blocks") | {
    "qkv": "linear1_qkv",
    "attn_to_qkv_mlp_proj": "linear1",
    **dict.fromkeys(("attn_to_out", "proj"), "linear2"),
    "modulation_linear": "modulation_lin",
}
_REFINER = {
    **{f"attn_to_{piece}": f"self_attn_{piece}" for piece in "qkv"},
    "attn_to_out": "self_attn_proj",
    **dict.fromkeys(("ff_net_0_proj", "mlp_fc1"), "mlp_0"),
    **dict.fromkeys(("ff_net_2", "mlp_fc2"), "mlp_2"),
    "norm_out_linear": "adaLN_modulation_1",
}
_REFINERS = "txt_in_individual_token_refiner_blocks"
_flux = _renaming(
    {
        "transformer_blocks": ("double_blocks", _with_flux_2(_table("Flux", "transformer_blocks"))),
        "double_blocks": ("double_blocks", _DOUBLE),
        "single_transformer_blocks": ("single_blocks", _SINGLE),
        "single_blocks": ("single_blocks", _SINGLE),
        "context_embedder_token_refiner_refiner_blocks": (_REFINERS, _REFINER),
        _REFINERS: (_REFINERS, _REFINER),
    },
    {
        **_with_flux_2(_table("Flux")),
        **{
            f"{name}_linear": f"{name}_lin"
            for stream in ("double_stream_modulation_img", "double_stream_modulation_txt")
            for name in (stream, "single_stream_modulation")
        },
    },
)

_sd3 = _renaming(
    {"transformer_blocks": ("joint_blocks", _table("SD3", "transformer_blocks"))}, _table("SD3")
)

_LUMINA_LISTS = ("layers", "noise_refiner", "context_refiner")
_lumina = _renaming(
    {name: (name, _table("Z-Image", name)) for name in _LUMINA_LISTS}, _table("Z-Image")
)

_LTX = {f"attn{n}_norm_{piece}": f"attn{n}_{piece}_norm" for n in "12" for piece in "qk"}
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
