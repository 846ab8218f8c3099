"""Which models a format's reader takes and under which names, and what transformers needs."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ...core.errors import SchemeError
from ...core.text import examples
from ...loaders.checkpoint import Checkpoint
from ..kinds import Kind, diffusion_prefix, kind_of
from ..names.diffusers import with_original_names
from ..names.fused import with_fused_names
from ..pipelines import model_of_pipeline
from . import comfy
from .formats import Comfy, Format
from .sensitive import TOWER

DIFFUSION_KINDS = (Kind.DIFFUSION_MODEL, Kind.ALL_IN_ONE)

# A head that is tied to the embedding has no tensor, but readers must leave it alone too.
TIED_HEADS = (
    "lm_head",
    "lm_head.decoder",
    "cls.predictions.decoder",
    "vocab_projector",
    "proj_out",
)
NUMBERED_EXPERT = re.compile(r"(.*\.experts)\.\d+\.")
_FROM_STACK_ON = re.compile(r"[^.]+\.\d+\..*")  # layers.0.mlp.up_proj


def what_its_reader_takes(checkpoint: Checkpoint, format: Format) -> Checkpoint:
    """Of a pipeline, ComfyUI's loaders take only the diffusion model."""
    model = checkpoint if format.method else model_of_pipeline(checkpoint)
    if len(model) == len(checkpoint):
        return model
    return model.noting("Took only the diffusion model from the pipeline.")


def as_its_reader_names_it(checkpoint: Checkpoint, format: Format) -> Checkpoint:
    """Give a plain diffusion model the names and the fused layers that ComfyUI keeps it in."""
    if format.method or kind_of(checkpoint.shapes) not in DIFFUSION_KINDS:
        return checkpoint
    return with_fused_names(with_original_names(checkpoint), diffusion_prefix(checkpoint.shapes))


def check_kind(checkpoint: Checkpoint, kind: Kind, format: Format) -> list[str]:
    """Refuse a kind of model that the format's reader would misload. Return any warnings."""
    is_for_transformers = "model_type" in checkpoint.config
    if kind is Kind.LORA:
        raise SchemeError(
            checkpoint.path,
            "this is a LoRA, and nothing that loads LoRAs applies scales.",
            "Merge it into its model, and quantize the result.",
        )
    if format.method and is_for_transformers:
        return []
    if kind in (Kind.VAE, Kind.CONTROLNET):
        problem = f"this is a {kind.value}, which ComfyUI cannot load quantized."
        raise SchemeError(checkpoint.path, problem, comfy.KEEP_IT_PLAIN)
    if format.method and kind in DIFFUSION_KINDS:
        return [
            "Warning: this format is for transformers. ComfyUI's own loaders drop its scales and "
            "give noise, so load it only with To Model. Or choose a comfy- or gguf- format."
        ]
    if format.method:
        return ["transformers needs the model's config.json, and ComfyUI misloads this format."]
    if isinstance(format, Comfy):
        comfy.require_scaling(checkpoint, kind)
        if not comfy.is_known_to_scale(checkpoint, kind):
            return [
                "This is no diffusion model or text encoder that is known to load quantized. "
                "ComfyUI ignores the scales of other models."
            ]
    return []


def ignore_patterns(kept: Collection[str], quantized: Collection[str]) -> list[str]:
    """List the plain modules for a config, each as a name or as `re:` and a pattern.

    transformers moves modules as it loads (`visual` becomes `model.visual`), and then goes by the
    new names. So a pattern for the end of each name is added, where it takes in nothing quantized.
    """
    quantized_ends = {_end_of(module) for module in quantized}
    quantized_towers = {tower[1] for module in quantized if (tower := TOWER.search(module))}
    patterns = [head for head in TIED_HEADS if head not in quantized]
    for module in kept:
        patterns.append(module)
        if (tower := TOWER.search(module)) and tower[1] not in quantized_towers:
            patterns.append(rf"re:(.*\.)?{tower[1]}\.")
        elif (end := _end_of(module)) not in quantized_ends:
            patterns.append(rf"re:(.*\.)?{re.escape(end)}$")
    return list(dict.fromkeys(patterns))


def loading_warnings(
    config: Mapping[str, Any], method: str, quantized: Collection[str], kept: Mapping[str, str]
) -> Iterator[str]:
    """Warn of sound results that transformers would load wrongly or not at all."""
    if "model_type" not in config:
        return
    if not method:
        yield "Only ComfyUI reads this format. transformers would silently ignore the scales."
        return
    plain_experts = {match[1] for name in kept if (match := NUMBERED_EXPERT.match(name))}
    if method == "fp8":
        plain_experts &= {match[1] for name in quantized if (match := NUMBERED_EXPERT.match(name))}
    if plain_experts:
        names = examples(sorted(plain_experts))
        yield f"transformers cannot load plain experts beside quantized layers: {names}."
    if method == "compressed-tensors" and str(config["model_type"]).startswith("llama4"):
        yield "transformers cannot load Llama 4's fused experts in this format."


def _end_of(module: str) -> str:
    inside = _FROM_STACK_ON.search(module)
    return inside[0] if inside else module.rpartition(".")[2]
