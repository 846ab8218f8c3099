"""What an adapter's config promises and its weights file lacks."""

from __future__ import annotations

import re
from collections.abc import Collection

from ...core.patterns import match_all
from ...core.text import examples
from ...loaders.config import Config
from .peft import CONFIG_FILE, PeftAdapter

_LAYER_NUMBER = re.compile(r"\.(\d{1,9})\.")


def refuse_absent_parts(adapter: PeftAdapter) -> None:
    """Refuse an adapter whose updates would come out wrong without what it lacks."""
    config, layers = adapter.config, adapter.layers
    absent = {
        "lora_magnitude_vector (use_dora)": config.flag("use_dora")
        and [module for module, layer in layers.items() if not layer.magnitude],
        "lora_B.bias (lora_bias)": config.flag("lora_bias")
        and [module for module, layer in layers.items() if not (layer.bias or layer.is_embedding)],
        "new rows (trainable_token_indices)": config.get("trainable_token_indices")
        and not adapter.token_rows
        and ["the embedding"],
    }
    if listed := [f"{part} for {examples(modules)}" for part, modules in absent.items() if modules]:
        raise adapter.error(
            f"it lacks what {CONFIG_FILE} asks for: {'; '.join(listed)}.",
            "Use the config that was saved with these weights, or save the adapter again.",
        )


def untrained_notes(config: Config, untouched: Collection[str]) -> list[str]:
    """Name those of the base's `untouched` modules that the config says were trained."""
    targeted = _named(config, "target_modules", untouched)
    excluded = set(_named(config, "exclude_modules", targeted))
    absent = {
        "target_modules": [m for m in targeted if m not in excluded and _is_in_layers(config, m)],
        "modules_to_save": _named(config, "modules_to_save", untouched),
    }
    return [
        f"Unchanged, because the adapter has no tensors for them, though its {key} names them: "
        f"{examples(modules)}."
        for key, modules in absent.items()
        if modules
    ]


def _named(config: Config, key: str, modules: Collection[str]) -> list[str]:
    """PEFT takes one expression for whole names, or a list of their last levels."""
    if isinstance(value := config.get(key), str):
        named = match_all([value], modules, "whole", config.path).first
        return [module for module in modules if module in named]
    endings = tuple(f".{name}" for name in value) if isinstance(value, list) else ()
    return [module for module in modules if f".{module}".endswith(endings)]


def _is_in_layers(config: Config, module: str) -> bool:
    if (chosen := config.get("layers_to_transform")) in (None, []):
        return True
    number = _LAYER_NUMBER.search(module)
    return number is not None and int(number[1]) in (chosen if type(chosen) is list else [chosen])
