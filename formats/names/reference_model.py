"""The names that the installed transformers gives a checkpoint's model."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

import torch
from torch import nn

from ...core.errors import CheckpointError
from ...core.text import printable, quoted
from ...loaders.checkpoint import Checkpoint

_REFERENCE = "a reference checkpoint whose names it should take"
_CLIP_LAYER = re.compile(r"encoder\.layers\.(\d{1,3})\.mlp\.fc1\.weight$")


def transformers_layout(checkpoint: Checkpoint) -> nn.Module:
    """Build, on the meta device, the model that the config names, or a bare CLIP text model."""
    import transformers

    refusal = partial(CheckpointError, checkpoint.path)
    config = dict(checkpoint.config) or _clip_text_config(checkpoint)
    match config.get("architectures"):
        case [str(name), *_]:
            model_class: Any = getattr(transformers, name, None)  # never the folder's own code
        case _:
            advice = f"Open its folder with config.json, or give {_REFERENCE}."
            raise refusal("nothing says which model this is.", advice)
    if transformers.PreTrainedModel not in getattr(model_class, "__mro__", ()):
        problem = f"transformers {transformers.__version__} has no model {quoted(name)}."
        raise refusal(problem, f"Give {_REFERENCE}.")
    try:
        with torch.device("meta"):
            model: nn.Module = model_class(model_class.config_class(**_sizes_only(config)))
    except Exception as error:  # a bad config can fail anywhere in transformers
        problem = f"transformers cannot build {name} from its config ({printable(str(error))})."
        raise refusal(problem, "Check config.json.") from error
    return model


def _sizes_only(config: dict[str, Any]) -> dict[str, Any]:
    """Drop the options by which a config can make transformers fetch or import code."""
    return {
        key: _sizes_only(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not (key.startswith("_") or key.endswith("_implementation") or key == "auto_map")
    }


def _clip_text_config(checkpoint: Checkpoint) -> dict[str, Any]:
    """Read a CLIP text model's sizes from its shapes. Return nothing if it is not one."""

    def shape_of(ending: str) -> tuple[int, ...]:
        return next((s for name, s in checkpoint.shapes.items() if name.endswith(ending)), ())

    layers = [int(found[1]) for name in checkpoint if (found := _CLIP_LAYER.search(name))]
    projection = shape_of("text_projection.weight")
    match shape_of("token_embedding.weight"), shape_of("position_embedding.weight"), layers:
        case (vocabulary, width), (positions, _), [_, *_]:
            return {
                "architectures": ["CLIPTextModelWithProjection" if projection else "CLIPTextModel"],
                "vocab_size": vocabulary,
                "hidden_size": width,
                "intermediate_size": shape_of("mlp.fc1.weight")[0],
                "max_position_embeddings": positions,
                "num_hidden_layers": max(layers) + 1,
                "num_attention_heads": 1,  # no shape depends on it
                "projection_dim": projection[0] if projection else width,
            }
    return {}
