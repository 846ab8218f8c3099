"""Flux, SD3 and Z-Image under diffusers' names, turned into the names that ComfyUI reads.

diffusers keeps apart the query, key and value that these models have as one matrix. ComfyUI joins
them as it loads, but leaves any scales behind, so they must be joined before they are quantized.

In each table, the modules that are joined stand in one key, in order. `#` is a block's number.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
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


def _within(old_parent: str, new_parent: str, modules: Mapping[str, str]) -> dict[str, str]:
    return {
        " ".join(f"{old_parent}.{part}" for part in old.split()): f"{new_parent}.{new}"
        for old, new in modules.items()
    }


def _embedder(old: str, first: str, second: str) -> dict[str, str]:
    parent = f"time_text_embed.{old}_embedder"
    return {f"{parent}.linear_1": first, f"{parent}.linear_2": second}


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
_POOLED = "time_text_embed.text_embedder.linear_1.weight"
FAMILIES = (
    Family("Flux", ("x_embedder.weight", _POOLED), _FLUX, "scale"),
    Family("SD3", ("pos_embed.proj.weight", "context_embedder.weight", _POOLED), _SD3),
    Family("Z-Image", ("all_x_embedder.2-1.weight",), _Z_IMAGE),
)


def with_fused_names(checkpoint: Checkpoint, prefix: str = "") -> Checkpoint:
    """Return a lazy view of a plain model under its original names. Any other is as it was."""
    family = next((f for f in FAMILIES if all(prefix + s in checkpoint for s in f.signs)), None)
    if family is None:
        return checkpoint
    rules = {
        part: (old.split(), new) for old, new in family.modules.items() for part in old.split()
    }
    tensors: dict[str, LazyTensor] = {}
    for name, tensor in checkpoint.tensors.items():
        module, _, parameter = name.removeprefix(prefix).rpartition(".")
        number = match[0] if (match := _NUMBER.search(module)) else ""
        rule = rules.get(module) or rules.get(_NUMBER.sub("#", module, count=1))
        if rule is None or not name.startswith(prefix):
            tensors[name] = tensor
            continue
        parts = [f"{prefix}{part.replace('#', number)}.{parameter}" for part in rule[0]]
        new = rule[1].replace("#", number)
        if new.endswith("_norm"):
            parameter = family.norm_parameter
        tensor = _joined(checkpoint, parts)
        if _is_scale_then_shift(checkpoint, prefix, module):
            tensor = join([chunk(tensor, 0, 1, 2), chunk(tensor, 0, 0, 2)], 0)
        tensors[prefix + f"{new}.{parameter}".lstrip(".")] = tensor
    note = f"Translated diffusers' names for {family.name}."
    return replace(checkpoint, tensors=tensors).noting(note)


def _is_scale_then_shift(checkpoint: Checkpoint, prefix: str, module: str) -> bool:
    """Tell a modulation without gates, whose two halves diffusers has the other way round."""
    if not module.endswith(("norm_out.linear", "norm1_context.linear")):
        return False
    name = f"{prefix}{module}.weight"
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
