"""Tell what a checkpoint is from its header, without ComfyUI."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from ...core.errors import WeightsmithError
from ...core.text import printable
from ...formats.dialects.settings import SECTION
from ...formats.kinds import Kind, Shapes, diffusion_prefix, kind_of
from ...formats.lora.description import describe
from ...formats.lora.families import family_of
from ...formats.lora.reading import read_lora
from ...formats.names.diffusers import wan_prefix
from ...loaders.checkpoint import Checkpoint
from ..model.inventory import Entry
from .identity import Identity

MAX_METADATA = 200  # kohya's trainer writes about 100 entries

_TO_MODEL, _TO_CLIP = "Open Checkpoint and To Model", "Open Checkpoint and To Clip"
# The folder, ComfyUI's loader, and the nodes for a file which that loader cannot read.
PLACES = {
    Kind.DIFFUSION_MODEL: ("diffusion_models", "Load Diffusion Model", _TO_MODEL),
    Kind.ALL_IN_ONE: ("checkpoints", "Load Checkpoint", _TO_MODEL),
    Kind.TEXT_ENCODER: ("text_encoders", "Load CLIP", _TO_CLIP),
    Kind.LANGUAGE_MODEL: ("text_encoders", "Load CLIP", _TO_CLIP),
    Kind.VAE: ("vae", "Load VAE", None),
    Kind.CONTROLNET: ("controlnet", "Load ControlNet Model", None),
    Kind.LORA: ("loras", "Load LoRA", None),
}
# ComfyUI takes these ControlNets, of Qwen-Image, Z-Image and Wan, only as patches to a model.
_MODEL_PATCH = re.compile(
    r"controlnet_blocks\.0\.y_rms|control_all_x_embedder|controlnet_patch_emb"
)
_FOREIGN_PART = (".absmax", ".SCB", ".qweight", ".weight_packed")


def identify(
    checkpoint: Checkpoint, entries: Sequence[Entry], architecture: str | None, has_kv_cache: bool
) -> tuple[Identity, list[str]]:
    """Also return notes. Of a LoRA's tensors the alphas are read, and of any other kind none."""
    shapes = {entry.name: entry.shape or entry.info.shape for entry in entries}
    kind = kind_of(shapes)
    if has_kv_cache and kind is not Kind.LORA:  # its config outranks its names
        kind = Kind.LANGUAGE_MODEL
    shown = islice(checkpoint.metadata.items(), MAX_METADATA)
    identity = Identity(
        kind.value,
        *_family(kind, shapes, architecture or checkpoint.metadata.get("modelspec.architecture")),
        *_place(kind, checkpoint, shapes),
        metadata=tuple((printable(key), printable(value)) for key, value in shown),
        metadata_count=len(checkpoint.metadata),
    )
    return _as_lora(identity, checkpoint) if kind is Kind.LORA else (identity, [])


def _place(kind: Kind, checkpoint: Checkpoint, shapes: Shapes) -> tuple[str | None, str | None]:
    """Return the folder and the loader."""
    if kind is Kind.CONTROLNET and any(map(_MODEL_PATCH.match, shapes)):
        return "model_patches", "Load Model Patch"
    folder, loader, ours = PLACES.get(kind, (None, None, None))
    needs_ours = (
        checkpoint.format == "gguf"
        or checkpoint.path not in checkpoint.files  # a folder
        or "shard" in checkpoint.format
        or SECTION in checkpoint.config
        or wan_prefix(shapes) is not None  # under diffusers' names
        or any(name.endswith(_FOREIGN_PART) for name in shapes)
    )
    return folder, ours if ours and needs_ours else loader


def _family(kind: Kind, shapes: Shapes, stated: str | None) -> tuple[str | None, str | None]:
    if kind in (Kind.DIFFUSION_MODEL, Kind.ALL_IN_ONE):
        prefix = diffusion_prefix(shapes)
        layers = {
            name.removeprefix(prefix).removesuffix(".weight").replace(".", "_"): shape
            for name, shape in shapes.items()
            if name.startswith(prefix) and name.endswith(".weight")
        }
        if family := family_of(layers, is_whole=True):
            return family[1], "its layers"
    return (printable(stated), "its header or config") if stated else (None, None)


def _as_lora(identity: Identity, checkpoint: Checkpoint) -> tuple[Identity, list[str]]:
    try:
        adapter = read_lora(checkpoint)
        lora = describe(adapter)
    except WeightsmithError as error:
        return identity, [f"This LoRA cannot be used: {error.explanation()}"]
    identity = replace(identity, lora=lora, family=None, family_source=None)
    if lora.looks_made_for:
        identity = replace(identity, family=lora.likely_base, family_source="its layers")
    if adapter.config.get("task_type"):  # PEFT's, for one of transformers' models
        identity = replace(identity, loader="Merge LoRA")
    return identity, list(lora.notes)
