"""The names that the installed transformers gives a checkpoint's model."""

from __future__ import annotations

import itertools
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import (
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)

from ...core.errors import CheckpointError
from ...core.text import counted, printable, quoted, shown
from ...loaders.checkpoint import Checkpoint

MAX_COUNT = 100_000  # of layers, experts or labels; ImageNet-21k has the most
PARTS_PER_TENSOR, SPARE_PARTS = 10, 5_000  # modules and parameters; a model has about 3 a tensor

_COUNT_KEY = re.compile(r"(layers?|depths?|blocks|stages|experts|labels|heads|codebooks|types)$")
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
    for key, count in _counts(config):
        if count > MAX_COUNT:
            problem = f"its config sets {printable(key)} to {shown(count)}, which no model has."
            raise refusal(problem, "Check config.json.")
    try:
        with torch.device("meta"), _no_larger_than(checkpoint):
            model: nn.Module = model_class(model_class.config_class(**_sizes_only(config)))
    except CheckpointError:
        raise
    except Exception as error:  # a bad config can fail anywhere in transformers
        problem = f"transformers cannot build {name} from its config ({printable(str(error))})."
        raise refusal(problem, "Check config.json.") from error
    return model


def _counts(value: object, key: str = "") -> Iterator[tuple[str, float]]:
    """Yield the settings that a config class may loop over before any module is built."""
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _counts(item, str(inner))
    elif isinstance(value, list):
        for item in value:
            yield from _counts(item, key)
    elif isinstance(value, int | float) and _COUNT_KEY.search(key):
        yield key, value


@contextmanager
def _no_larger_than(checkpoint: Checkpoint) -> Iterator[None]:
    """Stop this thread from building far more than could fit, whichever setting asks for it."""
    thread, built = threading.get_ident(), itertools.count()
    limit = SPARE_PARTS + PARTS_PER_TENSOR * len(checkpoint)

    def count_part(*_: object) -> None:
        if threading.get_ident() == thread and next(built) > limit:
            raise CheckpointError(
                checkpoint.path,
                "its config describes a model with far more layers or experts than its "
                f"{counted(len(checkpoint), 'tensor')} could fill.",
                "Check config.json.",
            )

    with (
        register_module_module_registration_hook(count_part),
        register_module_parameter_registration_hook(count_part),
    ):
        yield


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
