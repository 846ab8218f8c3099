"""Have ComfyUI build a MODEL or a CLIP from checkpoints."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import comfy.model_detection
import comfy.sd
import comfy.utils
import folder_paths
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from ...core.errors import SchemeError, WeightsMismatchError
from ...core.progress import Progress, no_progress, nth_of
from ...core.sizes import DEFAULT_MEMORY_BYTES
from ...core.text import counted, examples
from ...formats.dialects.comfy import marked_layers, without_smoothing
from ...formats.dialects.detection import detect
from ...formats.names.diffusers import with_original_names
from ...loaders.checkpoint import Checkpoint
from . import devices
from .load_check import USE_DEQUANTIZE, BuildReport, LoadCheck
from .shapes import with_network_shapes

NATIVE_DIALECTS = {"comfy", "plain fp8"}


def loadable(checkpoint: Checkpoint) -> Checkpoint:
    """Leave ComfyUI's own quantized formats to ComfyUI, and dequantize any other."""
    from ...convert.dequantize import dequantize

    found = detect(without_smoothing(checkpoint))
    if not found.dialects <= NATIVE_DIALECTS:
        device, most_bytes, _ = devices.for_pieces("auto", DEFAULT_MEMORY_BYTES, "dequantize")
        return dequantize(checkpoint, device=device, max_memory=most_bytes)[0].noting(*found.notes)
    known = getattr(getattr(comfy, "quant_ops", None), "QUANT_ALGOS", ())
    used = {str(layer.get("format")) for layer in marked_layers(checkpoint).values()}
    if unknown := sorted(used.difference(known)):
        raise SchemeError(
            checkpoint.path, f"this ComfyUI cannot load {examples(unknown)}.", USE_DEQUANTIZE
        )
    return checkpoint


def build_model(
    checkpoint: Checkpoint,
    options: Mapping[str, Any],
    progress: Progress = no_progress,
    **loader_options: bool,
) -> tuple[ModelPatcher, BuildReport]:
    """Build the diffusion model in a loadable checkpoint. `options` are ComfyUI's model options."""
    weights = with_network_shapes(with_original_names(_diffusion_model_in(checkpoint)))
    state, metadata = _read(weights, progress), dict(weights.metadata)
    with LoadCheck(str(checkpoint.path)).watching() as check:
        state, metadata = comfy.utils.convert_old_quants(state, metadata=metadata)
        model = comfy.sd.load_diffusion_model_state_dict(
            state, model_options=dict(options), metadata=metadata, **loader_options
        )
    if model is None:
        raise WeightsMismatchError(
            f"ComfyUI knows no diffusion model with these {counted(len(weights), 'tensor')} "
            f"({examples(weights)}).",
            "Check that this is not a text encoder, VAE or LoRA, or update ComfyUI.",
            path=checkpoint.path,
        )
    check.verify_fused(weights)
    check.note_unused(state)  # ComfyUI takes out the tensors that it has a name for
    check.verify_scales(weights)
    check.report.notes += weights.notes
    check.report.skipped_count = len(checkpoint) - len(weights)
    model.cached_patcher_init = (_rebuild_model, (checkpoint, options))
    return model, check.report


def build_clip(
    checkpoints: Sequence[Checkpoint],
    clip_type: comfy.sd.CLIPType,
    progress: Progress = no_progress,
    **loader_options: bool,
) -> tuple[comfy.sd.CLIP, BuildReport]:
    """Build a CLIP from loadable checkpoints, one for each of its text encoders."""
    states = [
        _read(checkpoint, nth_of(progress, index, len(checkpoints)))
        for index, checkpoint in enumerate(checkpoints)
    ]
    with LoadCheck(", ".join(str(each.path) for each in checkpoints)).watching() as check:
        states = [
            comfy.utils.convert_old_quants(state, metadata=dict(checkpoint.metadata))[0]
            for state, checkpoint in zip(states, checkpoints, strict=True)
        ]
        embeddings = folder_paths.get_folder_paths("embeddings")
        clip = comfy.sd.load_text_encoder_state_dicts(
            states, embeddings, clip_type, model_options={}, **loader_options
        )
    check.verify_encoders(clip.cond_stage_model)
    check.verify_scales([name for checkpoint in checkpoints for name in checkpoint])
    check.report.notes += [note for each in checkpoints for note in each.notes]
    clip.patcher.cached_patcher_init = (_rebuild_clip, (checkpoints, clip_type))
    return clip, check.report


def _rebuild_model(
    checkpoint: Checkpoint, options: Mapping[str, Any], **loader_options: bool
) -> ModelPatcher:
    return build_model(checkpoint, options, no_progress, **loader_options)[0]


def _rebuild_clip(
    checkpoints: Sequence[Checkpoint], clip_type: comfy.sd.CLIPType, **loader_options: bool
) -> ModelPatcher:
    return build_clip(checkpoints, clip_type, no_progress, **loader_options)[0].patcher


def _diffusion_model_in(checkpoint: Checkpoint) -> Checkpoint:
    """Leave out the VAE and the text encoders of a pipeline or an all-in-one checkpoint."""
    if checkpoint.format == "diffusers pipeline":
        return checkpoint.under("unet.") or checkpoint.under("transformer.") or checkpoint
    prefix = comfy.model_detection.unet_prefix_from_state_dict(checkpoint.tensors)
    inside = {name: name for name in checkpoint if name.startswith(prefix)}
    return checkpoint.renamed(inside) or checkpoint


def _read(checkpoint: Checkpoint, progress: Progress) -> dict[str, Tensor]:
    state, done_bytes, total_bytes = {}, 0, max(checkpoint.nbytes, 1)
    for name in checkpoint:
        state[name] = checkpoint[name]
        done_bytes += checkpoint.info(name).nbytes
        progress(done_bytes / total_bytes)
    return state
