"""Have ComfyUI build a MODEL or a CLIP from checkpoints."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import comfy.model_detection
import comfy.model_management
import comfy.sd
import comfy.utils
import folder_paths
import torch
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from ...convert.packed import Packable, packable
from ...core.errors import WeightsMismatchError
from ...core.progress import Progress, no_progress, nth_of
from ...core.sizes import DEFAULT_MEMORY_BYTES
from ...core.text import counted, examples
from ...formats.dialects.comfy import marked_layers, without_smoothing
from ...formats.dialects.detection import detect
from ...formats.names.diffusers import with_original_names
from ...formats.pipelines import model_of_pipeline
from ...loaders.checkpoint import Checkpoint
from . import devices
from .load_check import BuildReport, LoadCheck
from .packed.fusing import fused, has_names_to_fuse
from .packed.layers import band_values, packed_layers
from .packed.loading import keeping_packed
from .packed.patcher import PackedPatcher
from .packed.tensor import PackedTensor
from .shapes import with_network_shapes

NATIVE_DIALECTS = {"comfy", "plain fp8"}


def loadable(checkpoint: Checkpoint) -> Checkpoint:
    """Leave to ComfyUI the quantized formats that it loads. Any other is to be read packed."""
    found = detect(without_smoothing(checkpoint))
    known = getattr(getattr(comfy, "quant_ops", None), "QUANT_ALGOS", ())
    formats = {str(layer.get("format")) for layer in marked_layers(checkpoint).values()}
    if found.dialects <= NATIVE_DIALECTS and formats.issubset(known):
        return checkpoint
    device, most_bytes, _ = devices.for_pieces("auto", DEFAULT_MEMORY_BYTES, "dequantize")
    return packable(checkpoint, device=device, max_memory=most_bytes).noting(*found.notes)


def build_model(
    checkpoint: Checkpoint,
    options: Mapping[str, Any],
    progress: Progress = no_progress,
    disable_dynamic: bool = False,
) -> tuple[ModelPatcher, BuildReport]:
    """Build the diffusion model in a checkpoint. `options` are ComfyUI's model options."""
    weights, skipped_count = _loadable_model(checkpoint)
    state, metadata = _read(weights, devices.working_device(), progress), dict(weights.metadata)
    is_packed = _has_packed(state)
    with LoadCheck(str(checkpoint.path)).watching() as check, _layers_for(is_packed):
        state, metadata = comfy.utils.convert_old_quants(state, metadata=metadata)
        if is_packed and has_names_to_fuse(state, metadata):
            check.verify_fused(weights)
            state, left_over = fused(state)
            check.note_unused(left_over)
        model = comfy.sd.load_diffusion_model_state_dict(
            state, dict(options), metadata, disable_dynamic=disable_dynamic or is_packed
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
    check.report.skipped_count = skipped_count
    _finish(model, check.report, is_packed)
    model.cached_patcher_init = (_rebuild_model, (checkpoint, options))
    return model, check.report


def build_clip(
    checkpoints: Sequence[Checkpoint],
    clip_type: comfy.sd.CLIPType,
    progress: Progress = no_progress,
    disable_dynamic: bool = False,
) -> tuple[comfy.sd.CLIP, BuildReport]:
    """Build a CLIP from loadable checkpoints, one for each of its text encoders."""
    device = comfy.model_management.text_encoder_device()
    states = [
        _read(checkpoint, device, nth_of(progress, index, len(checkpoints)))
        for index, checkpoint in enumerate(checkpoints)
    ]
    is_packed = any(map(_has_packed, states))
    paths = ", ".join(str(each.path) for each in checkpoints)
    with LoadCheck(paths).watching() as check, _layers_for(is_packed):
        states = [
            comfy.utils.convert_old_quants(state, metadata=dict(checkpoint.metadata))[0]
            for state, checkpoint in zip(states, checkpoints, strict=True)
        ]
        embeddings = folder_paths.get_folder_paths("embeddings")
        clip = comfy.sd.load_text_encoder_state_dicts(
            states, embeddings, clip_type, {}, disable_dynamic=disable_dynamic or is_packed
        )
    check.verify_encoders(clip.cond_stage_model)
    check.verify_scales([name for checkpoint in checkpoints for name in checkpoint])
    check.report.notes += [note for each in checkpoints for note in each.notes]
    _finish(clip.patcher, check.report, is_packed)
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


def _has_packed(state: Mapping[str, Tensor]) -> bool:
    return any(isinstance(tensor, PackedTensor) for tensor in state.values())


def _layers_for(is_packed: bool) -> AbstractContextManager[None]:
    return keeping_packed() if is_packed else nullcontext()


def _finish(patcher: ModelPatcher, report: BuildReport, is_packed: bool) -> None:
    if is_packed:
        patcher.__class__ = PackedPatcher  # ComfyUI's loaders cannot be told which to make
    report.held_bytes = comfy.model_management.module_size(patcher.model)
    report.packed_count = sum(
        bool(each.weight.nbytes) for each in packed_layers(patcher.model).values()
    )


def _loadable_model(checkpoint: Checkpoint) -> tuple[Checkpoint, int]:
    """Return the diffusion model as ComfyUI wants it, and how many other tensors there are."""
    is_gguf = checkpoint.format == "gguf"  # it is reshaped as blocks, so that it stays packed
    model = model_of_pipeline(checkpoint)
    whole = model if is_gguf else loadable(model)
    weights = with_network_shapes(with_original_names(_diffusion_model_in(whole)))
    skipped_count = len(checkpoint) - len(model) + len(whole) - len(weights)
    return loadable(weights) if is_gguf else weights, skipped_count


def _diffusion_model_in(checkpoint: Checkpoint) -> Checkpoint:
    """Leave out the VAE and the text encoders of an all-in-one checkpoint."""
    prefix = comfy.model_detection.unet_prefix_from_state_dict(checkpoint.tensors)
    inside = {name: name for name in checkpoint if name.startswith(prefix)}
    return checkpoint.renamed(inside) or checkpoint


def _read(checkpoint: Checkpoint, device: torch.device, progress: Progress) -> dict[str, Tensor]:
    state: dict[str, Tensor] = {}
    done_bytes, total_bytes = 0, max(checkpoint.nbytes, 1)
    for name, tensor in checkpoint.tensors.items():
        if isinstance(tensor, Packable):
            dtype = getattr(torch, tensor.info.dtype.name)
            state[name] = PackedTensor.of(tensor.read_packed(band_values(device)), dtype)
        else:
            state[name] = tensor.read()
        done_bytes += checkpoint.info(name).nbytes
        progress(done_bytes / total_bytes)
    return state
