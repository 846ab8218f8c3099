"""Ask ComfyUI's own network, built on the meta device, which weights it would load with scales."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import comfy.model_detection
import comfy.ops
import comfy.quant_ops
import torch

from ...core.errors import SchemeError
from ...formats.targets.comfy import GIVES_SIZES, NO_SCALE
from ...formats.targets.formats import Comfy
from ...loaders.checkpoint import Checkpoint
from .detection import META, State, meta_state, network_prefix
from .load_check import BUILD_FAILURES


def misloaded_weights(
    checkpoint: Checkpoint, format: Comfy, names: Collection[str]
) -> dict[str, str] | None:
    """Say which of a plain model's weights ComfyUI would misload in a format, and why.

    The answer is None if ComfyUI knows no such diffusion model.
    """
    if format.name not in comfy.quant_ops.QUANT_ALGOS:
        problem = f"this ComfyUI could not load the result, since it lacks {format.name}."
        raise SchemeError(checkpoint.path, problem, "Update ComfyUI, or choose another format.")
    prefix = network_prefix(checkpoint)
    model = checkpoint.under(prefix)
    plain = meta_state(model.shapes)
    parts = {
        name: {
            output.name: torch.empty(output.info.shape, device=META)
            for output in format.outputs(name, model.info(name), format.layout)
        }
        for name in (name.removeprefix(prefix) for name in names if name.startswith(prefix))
    }
    try:
        config = _detected(plain, model.metadata)
        if config is None:
            return None
        reasons = dict.fromkeys(_sizing(plain, parts, model.metadata), GIVES_SIZES)
        scaled = _scaled(config, plain, parts) - reasons.keys()
    except BUILD_FAILURES:
        return None
    return {
        name: reasons.get(name.removeprefix(prefix), NO_SCALE)
        for name in names
        if name.removeprefix(prefix) not in scaled
    }


def _scaled(config: Any, plain: State, parts: Mapping[str, State]) -> set[str]:
    """Name the weights whose parts all arrive, after any renaming, at a layer that takes scales."""
    config.set_inference_dtype(torch.float32, None)
    config.custom_operations = operations = comfy.ops.mixed_precision_ops({}, torch.float32)
    network = config.get_model({}, device=META).diffusion_model
    linear = {
        path for path, layer in network.named_modules() if isinstance(layer, operations.Linear)
    }
    state = plain | {key: tensor for each in parts.values() for key, tensor in each.items()}
    arrivals = {
        id(tensor): name.rpartition(".")[0]
        for name, tensor in config.process_unet_state_dict(state).items()
    }
    layers = {name: {arrivals.get(id(part)) for part in parts[name].values()} for name in parts}
    return {name for name, paths in layers.items() if len(paths) == 1 and paths <= linear}


def _sizing(plain: State, parts: Mapping[str, State], metadata: Mapping[str, str]) -> list[str]:
    """Name the weights whose stored shapes would make ComfyUI build another network."""

    def settings(changed: list[str]) -> object:
        config = _detected(plain | {name: parts[name][name] for name in changed}, metadata)
        return config and config.unet_config

    def culprits(names: list[str]) -> list[str]:
        if settings(names) == right:
            return []
        half = len(names) // 2
        return culprits(names[:half]) + culprits(names[half:]) if half else names

    right = settings([])
    return culprits([name for name in parts if parts[name][name].shape != plain[name].shape])


def _detected(state: State, metadata: Mapping[str, str]) -> Any:
    return comfy.model_detection.model_config_from_unet(dict(state), "", metadata=dict(metadata))
