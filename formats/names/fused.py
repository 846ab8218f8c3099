"""Models under diffusers' names, turned into the names that ComfyUI reads.

diffusers keeps apart the query, key and value that these models have as one matrix. ComfyUI joins
them as it loads, but leaves any scales behind, so they must be joined before they are quantized.

In each table, the modules that are joined stand in one key, in order. `#` is a block's number.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from ...core.errors import WeightsMismatchError
from ...core.text import examples
from ...loaders.checkpoint import Checkpoint
from ...loaders.tensors.lazy import LazyTensor
from ...loaders.tensors.views import chunk, join

QKV = "attn.to_q attn.to_k attn.to_v"
TEXT_QKV = "attn.add_q_proj attn.add_k_proj attn.add_v_proj"
_NUMBER = re.compile(r"(?<=\.)[0-9]+(?=\.)")


class Family(NamedTuple):
    name: str
    signs: tuple[str, ...]
    """Tensors that only this family has together."""
    modules: Mapping[str, str]
    norm_parameter: str = "weight"
    parameters: Mapping[str, str] = {}
    """Tensors that belong to no layer."""


def _within(old_parent: str, new_parent: str, modules: Mapping[str, str]) -> dict[str, str]:
    return {
        " ".join(f"{old_parent}.{part}" for part in old.split()): f"{new_parent}.{new}"
        for old, new in modules.items()
    }


def _two_layers(old: str, first: str, second: str) -> dict[str, str]:
    return {f"{old}.linear_1": first, f"{old}.linear_2": second}


def _embedder(old: str, first: str, second: str, parent: str = "time_text_embed") -> dict[str, str]:
    return _two_layers(f"{parent}.{old}_embedder", first, second)


_FINAL = {"proj_out": "final_layer.linear", "norm_out.linear": "final_layer.adaLN_modulation.1"}
_FLUX_DOUBLE = {
    QKV: "img_attn.qkv",
    TEXT_QKV: "txt_attn.qkv",
    "attn.to_out.0": "img_attn.proj",
    "attn.to_add_out": "txt_attn.proj",
    "attn.norm_q": "img_attn.norm.query_norm",
    "attn.norm_k": "img_attn.norm.key_norm",
    "attn.norm_added_q": "txt_attn.norm.query_norm",
    "attn.norm_added_k": "txt_attn.norm.key_norm",
    **_within("ff.net", "img_mlp", {"0.proj": "0", "2": "2"}),
    **_within("ff_context.net", "txt_mlp", {"0.proj": "0", "2": "2"}),
    "norm1.linear": "img_mod.lin",
    "norm1_context.linear": "txt_mod.lin",
}
_FLUX_SINGLE = {
    f"{QKV} proj_mlp": "linear1",
    "proj_out": "linear2",
    "attn.norm_q": "norm.query_norm",
    "attn.norm_k": "norm.key_norm",
    "norm.linear": "modulation.lin",
}
_FLUX = {
    "x_embedder": "img_in",
    "context_embedder": "txt_in",
    **_embedder("timestep", "time_in.in_layer", "time_in.out_layer"),
    **_embedder("text", "vector_in.in_layer", "vector_in.out_layer"),
    **_embedder("guidance", "guidance_in.in_layer", "guidance_in.out_layer"),
    **_within("transformer_blocks.#", "double_blocks.#", _FLUX_DOUBLE),
    **_within("single_transformer_blocks.#", "single_blocks.#", _FLUX_SINGLE),
    **_FINAL,
}
_SD3_ATTENTION = {"to_q to_k to_v": "qkv", "to_out.0": "proj", "norm_q": "ln_q", "norm_k": "ln_k"}
_SD3_BLOCK = {
    **_within("attn", "x_block.attn", _SD3_ATTENTION),
    **_within("attn2", "x_block.attn2", _SD3_ATTENTION),
    TEXT_QKV: "context_block.attn.qkv",
    "attn.to_add_out": "context_block.attn.proj",
    "attn.norm_added_q": "context_block.attn.ln_q",
    "attn.norm_added_k": "context_block.attn.ln_k",
    **_within("ff.net", "x_block.mlp", {"0.proj": "fc1", "2": "fc2"}),
    **_within("ff_context.net", "context_block.mlp", {"0.proj": "fc1", "2": "fc2"}),
    "norm1.linear": "x_block.adaLN_modulation.1",
    "norm1_context.linear": "context_block.adaLN_modulation.1",
}
_SD3 = {
    "pos_embed.proj": "x_embedder.proj",
    "pos_embed": "",  # its one tensor has the same name
    **_embedder("timestep", "t_embedder.mlp.0", "t_embedder.mlp.2"),
    **_embedder("text", "y_embedder.mlp.0", "y_embedder.mlp.2"),
    **_within("transformer_blocks.#", "joint_blocks.#", _SD3_BLOCK),
    **_FINAL,
}
_Z_ATTENTION = {"to_q to_k to_v": "qkv", "to_out.0": "out", "norm_q": "q_norm", "norm_k": "k_norm"}
_Z_IMAGE = {
    "all_x_embedder.2-1": "x_embedder",
    "all_final_layer.2-1.linear": "final_layer.linear",
    "all_final_layer.2-1.adaLN_modulation.1": "final_layer.adaLN_modulation.1",
    **_within("layers.#.attention", "layers.#.attention", _Z_ATTENTION),
    **_within("noise_refiner.#.attention", "noise_refiner.#.attention", _Z_ATTENTION),
    **_within("context_refiner.#.attention", "context_refiner.#.attention", _Z_ATTENTION),
}
_AURA_MLP = {"linear_1": "c_fc1", "linear_2": "c_fc2", "out_projection": "c_proj"}
_AURA_DOUBLE = {
    **{f"attn.to_{part}": f"attn.w2{part}" for part in "qkv"},
    **{f"attn.add_{part}_proj": f"attn.w1{part}" for part in "qkv"},
    "attn.to_out.0": "attn.w2o",
    "attn.to_add_out": "attn.w1o",
    **_within("ff", "mlpX", _AURA_MLP),
    **_within("ff_context", "mlpC", _AURA_MLP),
    "norm1.linear": "modX.1",
    "norm1_context.linear": "modC.1",
}
_AURA_SINGLE = {
    **{f"attn.to_{part}": f"attn.w1{part}" for part in "qkv"},
    "attn.to_out.0": "attn.w1o",
    **_within("ff", "mlp", _AURA_MLP),
    "norm1.linear": "modCX.1",
}
_AURA = {
    "pos_embed.proj": "init_x_linear",
    "context_embedder": "cond_seq_linear",
    **_two_layers("time_step_proj", "t_embedder.mlp.0", "t_embedder.mlp.2"),
    **_within("joint_transformer_blocks.#", "double_layers.#", _AURA_DOUBLE),
    **_within("single_transformer_blocks.#", "single_layers.#", _AURA_SINGLE),
    "norm_out.linear": "modF.1",
    "proj_out": "final_linear",
}
_PIXART_CROSS = {"to_q": "q_linear", "to_k to_v": "kv_linear", "to_out.0": "proj"}
_PIXART_BLOCK = {
    **_within("attn1", "attn", {"to_q to_k to_v": "qkv", "to_out.0": "proj"}),
    **_within("attn2", "cross_attn", _PIXART_CROSS),
    **_within("ff.net", "mlp", {"0.proj": "fc1", "2": "fc2"}),
}
_PIXART = {
    "pos_embed.proj": "x_embedder.proj",
    **_two_layers("caption_projection", "y_embedder.y_proj.fc1", "y_embedder.y_proj.fc2"),
    **_embedder("timestep", "t_embedder.mlp.0", "t_embedder.mlp.2", "adaln_single.emb"),
    **_embedder("resolution", "csize_embedder.mlp.0", "csize_embedder.mlp.2", "adaln_single.emb"),
    **_embedder("aspect_ratio", "ar_embedder.mlp.0", "ar_embedder.mlp.2", "adaln_single.emb"),
    "adaln_single.linear": "t_block.1",
    **_within("transformer_blocks.#", "blocks.#", _PIXART_BLOCK),
    "proj_out": "final_layer.linear",
}
_PIXART_PARAMETERS = {
    "caption_projection.y_embedding": "y_embedder.y_embedding",
    "transformer_blocks.#.scale_shift_table": "blocks.#.scale_shift_table",
    "scale_shift_table": "final_layer.scale_shift_table",
}
_POOLED = "time_text_embed.text_embedder.linear_1.weight"
FAMILIES = (
    Family("Flux", ("x_embedder.weight", _POOLED), _FLUX, "scale"),
    Family("SD3", ("pos_embed.proj.weight", "context_embedder.weight", _POOLED), _SD3),
    Family("Z-Image", ("all_x_embedder.2-1.weight",), _Z_IMAGE),
    Family(
        "AuraFlow",
        ("register_tokens", "time_step_proj.linear_1.weight"),
        _AURA,
        parameters={"pos_embed.pos_embed": "positional_encoding"},
    ),
    Family(
        "PixArt",
        ("pos_embed.proj.weight", "adaln_single.linear.weight"),
        _PIXART,
        parameters=_PIXART_PARAMETERS,
    ),
)


def with_fused_names(checkpoint: Checkpoint, prefix: str = "") -> Checkpoint:
    """Return a lazy view of a plain model under its original names. Any other is as it was."""
    if (family := _family_of(checkpoint, prefix)) is None:
        return checkpoint
    tensors: dict[str, LazyTensor] = {}
    for name, parts in parts_to_fuse(checkpoint, prefix).items():
        tensor = _joined(checkpoint, parts)
        if _is_scale_then_shift(checkpoint, parts[0].rpartition(".")[0]):
            tensor = join([chunk(tensor, 0, 1, 2), chunk(tensor, 0, 0, 2)], 0)
        tensors[name] = tensor
    note = f"Translated diffusers' names for {family.name}."
    return replace(checkpoint, tensors=tensors).noting(note)


def parts_to_fuse(names: Collection[str], prefix: str = "") -> dict[str, list[str]]:
    """Return each name that `with_fused_names` gives, with the tensors that it is made of."""
    if (family := _family_of(names, prefix)) is None:
        return {}
    rules = {
        part: (old.split(), new) for old, new in family.modules.items() for part in old.split()
    }
    fused = {}
    for name in names:
        module, _, parameter = (own := name.removeprefix(prefix)).rpartition(".")
        number = match[0] if (match := _NUMBER.search(own)) else ""
        bare = family.parameters.get(_NUMBER.sub("#", own, count=1))
        if bare and name.startswith(prefix):
            fused[prefix + bare.replace("#", number)] = [name]
            continue
        rule = rules.get(module) or rules.get(_NUMBER.sub("#", module, count=1))
        if rule is None or not name.startswith(prefix):
            fused[name] = [name]
            continue
        parts = [f"{prefix}{part.replace('#', number)}.{parameter}" for part in rule[0]]
        new = rule[1].replace("#", number)
        if new.endswith("_norm"):
            parameter = family.norm_parameter
        fused[prefix + f"{new}.{parameter}".lstrip(".")] = parts
    return fused


def _family_of(names: Collection[str], prefix: str) -> Family | None:
    return next((f for f in FAMILIES if all(prefix + sign in names for sign in f.signs)), None)


def _is_scale_then_shift(checkpoint: Checkpoint, module: str) -> bool:
    """Tell a modulation without gates, whose two halves diffusers has the other way round."""
    if not module.endswith(("norm_out.linear", "norm1_context.linear")):
        return False
    name = f"{module}.weight"
    shape = checkpoint.info(name).shape if name in checkpoint else ()
    return len(shape) == 2 and shape[0] == 2 * shape[1]


def _joined(checkpoint: Checkpoint, parts: list[str]) -> LazyTensor:
    infos = [checkpoint.info(part) for part in parts if part in checkpoint]
    kinds = {(info.dtype, len(info.shape), info.shape[1:]) for info in infos}
    if len(infos) < len(parts) or len(kinds) > 1:
        raise WeightsMismatchError(
            f"{examples(parts, 4)} are one tensor in ComfyUI, but some are missing here, "
            "or they differ in dtype or width.",
            "Check that the checkpoint is whole.",
            path=checkpoint.path,
        )
    return join([checkpoint.tensors[part] for part in parts], 0)
