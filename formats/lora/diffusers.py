"""LoRA as diffusers saved it before it took PEFT's names, and as XLabs' scripts do.

    attn1.processor.to_q_lora.down.weight, .up.weight    XLabs numbers the stream: qkv_lora1
    attn1.to_q.lora.down.weight, .up.weight
    q_proj.lora_linear_layer.down.weight, .up.weight     in a text encoder

Newer files have PEFT's names after `unet.`, `transformer.` or `text_encoder.`, and may keep PEFT's
config in the header, with that word before each key.
"""

from __future__ import annotations

from ...loaders.checkpoint import Checkpoint
from ...loaders.config import Config
from ...loaders.reading.json_files import parse_object
from .adapter import LORA, Dialect

METADATA_KEY = "lora_adapter_metadata"

_BEFORE = r"(?:_lora(?P<stream>[12])?|\.lora|\.lora_linear_layer)"
DIALECT = Dialect(
    "diffusers",
    {
        rf"{_BEFORE}\.down\.weight": (LORA, "down"),
        rf"{_BEFORE}\.up\.weight": (LORA, "up"),
        rf"{_BEFORE}\.down\.weight\.alpha": ("", "alpha"),
    },
)


def header_configs(checkpoint: Checkpoint) -> dict[str, Config]:
    """Return PEFT's configs from the header, by what the names of their layers start with."""
    if not (text := checkpoint.metadata.get(METADATA_KEY)):
        return {}
    groups: dict[str, dict[str, object]] = {}
    models = {"", *(name.partition(".")[0] for name in checkpoint)}
    for key, value in parse_object(text.encode(errors="replace"), METADATA_KEY).items():
        model, dot, setting = key.rpartition(".")
        if model in models:
            groups.setdefault(model + dot, {})[setting] = value
    return {start: Config(values, checkpoint.path) for start, values in groups.items()}
