"""What a config or a GGUF header states about a model, under one name for each fact."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...core.text import printable
from ...loaders.checkpoint import Checkpoint
from ...loaders.reading.json_files import read_object

MAX_COUNT = 1 << 40  # beyond any size of a model, and safe to multiply
MAX_LAYERS = 10_000  # each gets a description, so a config must not claim millions

# Each fact's keys in transformers, diffusers and remote code, and then in GGUF.
SPELLINGS = {
    "layers": ("num_layers", "num_hidden_layers", "n_layer", "n_layers", "block_count"),
    "hidden_size": ("hidden_size", "n_embd", "d_model", "dim", "embedding_length"),
    "heads": ("num_attention_heads", "n_head", "n_heads", "num_heads", "attention.head_count"),
    "kv_heads": (
        "num_key_value_heads",
        "num_kv_heads",
        "n_kv_heads",
        "kv_n_heads",
        "n_head_kv",
        "multi_query_group_num",
        "num_attention_groups",
        "attention.head_count_kv",
    ),
    "head_dim": ("head_dim", "attention_head_dim", "kv_channels", "attention.key_length"),
    "value_dim": ("v_head_dim", "attention.value_length"),
    "latent_dim": ("kv_lora_rank", "attention.kv_lora_rank"),
    "rope_dim": ("qk_rope_head_dim", "rope.dimension_count"),
    "index_dim": ("index_head_dim", "attention.indexer.key_length"),
    "max_context": (
        "max_position_embeddings",
        "n_positions",
        "max_seq_len",
        "seq_length",
        "model_max_length",
        "context_length",
    ),
    "window": (
        "sliding_window",
        "sliding_window_size",
        "attention_window_size",
        "attention.sliding_window",
    ),
    "window_pattern": (
        "sliding_window_pattern",
        "global_attn_every_n_layers",
        "hybrid_layer_pattern",
        "attention.sliding_window_pattern",
    ),
    "layer_types": ("layer_types", "layers_block_type"),
    "kv_shared_layers": ("num_kv_shared_layers", "attention.shared_kv_layers"),
    "experts": (
        "n_routed_experts",
        "num_routed_experts",
        "num_local_experts",
        "num_experts",
        "moe_num_experts",
        "expert_count",
    ),
    "experts_per_token": (
        "num_experts_per_tok",
        "num_experts_per_token",
        "experts_per_token",
        "num_activated_experts",
        "n_activated_experts",
        "num_selected_experts",
        "top_k_experts",
        "moe_topk",
        "moe_top_k",
        "moe_k",
        "moe_router_topk",
        "moe_num_active_primary_experts",
        "expert_used_count",
    ),
}
_TEXT_SECTIONS = ("thinker_config", "text_config", "llm_config", "language_config")
_PART_SECTIONS = ("attn_config", "ffn_config", "moe")
_GENERATOR = re.compile(r"Causal|LMHead|ConditionalGeneration")


@dataclass(frozen=True)
class Facts:
    """A flat config. A value of the wrong type counts as not stated."""

    values: Mapping[str, Any]
    architecture: str | None = None
    is_gguf: bool = False

    def get(self, fact: str) -> Any:
        """Return a fact of SPELLINGS, or else the value of the key `fact`."""
        stated = (self.values.get(key) for key in SPELLINGS.get(fact, (fact,)))
        return next((value for value in stated if value is not None), None)

    def count(self, fact: str, layer: int | None = None) -> int | None:
        """Return a whole number. Of a list, return the entry of `layer`, or else the largest."""
        value = self.get(fact)
        if isinstance(value, list):
            own = value[layer : layer + 1] if layer is not None else []
            value = max(filter(_is_count, own or value), default=None)
        return value if _is_count(value) else None

    @property
    def layers(self) -> int | None:
        """The layers of the one main stack, without those for multi-token prediction."""
        count = self.count("layers")
        if not count or count > MAX_LAYERS or not self.has_one_stack:
            return None
        return max(0, count - (self.count("nextn_predict_layers") or 0)) or None

    @property
    def has_one_stack(self) -> bool:
        """The config of a diffusion model or an encoder-decoder counts only some of the layers."""
        is_t5_gguf = self.get("attention.relative_buckets_count") is not None
        return not ("_class_name" in self.values or self.get("is_encoder_decoder") or is_t5_gguf)

    @property
    def is_decoder(self) -> bool:
        """Whether the model generates token by token, and does so without an encoder."""
        if not self.has_one_stack or self.get("use_bidirectional_attention") is True:
            return False
        if self.is_gguf:
            return self.layers is not None and self.get("attention.causal") is not False
        has_cache_sizes = self.count("kv_heads") or self.count("latent_dim")
        return bool(has_cache_sizes or _GENERATOR.search(self.architecture or ""))


def facts_of(checkpoint: Checkpoint, component: str = "") -> Facts:
    """Gather the facts. In a diffusers pipeline they are those of `component`."""
    if checkpoint.format == "gguf" and "general.architecture" in checkpoint.metadata:
        return _from_gguf(checkpoint.metadata)
    if checkpoint.format != "diffusers pipeline":
        return _from_config(checkpoint.config or _params_file(checkpoint))
    path = checkpoint.path / component / "config.json"
    own = read_object(path) if path in checkpoint.files else {}
    return _from_config({**own, "_class_name": checkpoint.config.get("_class_name")})


def _params_file(checkpoint: Checkpoint) -> dict[str, Any]:
    """Read what Meta's and Mistral's own releases have in place of a config."""
    paths = [path for path in checkpoint.side_files if path.name == "params.json"]
    return read_object(paths[0]) if paths else {}


def _from_config(config: Mapping[str, Any]) -> Facts:
    values = dict(config)
    for key in _TEXT_SECTIONS:
        if isinstance(section := values.get(key), dict):
            values |= section
    for key in _PART_SECTIONS:
        if isinstance(section := values.get(key), dict):
            values = section | values
    match config:
        case {"_class_name": str(name)} | {"architectures": [str(name), *_]}:
            return Facts(values, printable(name))
        case {"model_type": str(name)}:
            return Facts(values, printable(name))
    return Facts(values)


def _from_gguf(metadata: Mapping[str, str]) -> Facts:
    architecture = metadata["general.architecture"]
    values: dict[str, Any] = {"model_type": architecture}
    for key, text in metadata.items():
        if key.startswith(f"{architecture}."):
            with suppress(ValueError, RecursionError):
                values[key.removeprefix(f"{architecture}.")] = json.loads(text)
    return Facts(values, printable(architecture), is_gguf=True)


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value <= MAX_COUNT
