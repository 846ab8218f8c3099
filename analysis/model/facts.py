"""What a config or a GGUF header states about a model, under one name for each fact."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...core.text import printable
from ...core.values import as_integer, as_truth
from ...loaders.checkpoint import Checkpoint
from ...loaders.config import MAX_COUNT, Config, gguf_settings
from ...loaders.reading.json_files import read_object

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
_PART_SECTIONS = ("attn_config", "ffn_config", "moe")
_GENERATOR = re.compile(r"Causal|LMHead|ConditionalGeneration")


@dataclass(frozen=True)
class LenientConfig(Config):
    """A report does without a value of the wrong type, and names it."""

    problems: set[str] = field(default_factory=set, compare=False)

    def refuse(self, problem: str) -> None:
        self.problems.add(problem)


@dataclass(frozen=True)
class Facts:
    """A language model's settings. Each is asked for by a fact of SPELLINGS, or by its key."""

    config: LenientConfig
    architecture: str | None = None
    is_gguf: bool = False

    def get(self, fact: str) -> Any:
        return self.config.get(*SPELLINGS.get(fact, (fact,)))

    def flag(self, key: str) -> bool | None:
        return self.config.flag(key)

    def count(self, fact: str, layer: int | None = None) -> int | None:
        """Return a whole number. Of a list, return the entry of `layer`, or else the largest."""
        if not isinstance(listed := self.get(fact), list):
            return self.config.count(*SPELLINGS.get(fact, (fact,)))
        own = listed[layer : layer + 1] if layer is not None else []
        counts = map(as_integer, own or listed)
        return max((n for n in counts if n is not None and 0 <= n <= MAX_COUNT), default=None)

    def kv_heads(self, layer: int | None = None) -> int | None:
        if self.flag("multi_query") and not self.flag("new_decoder_architecture"):
            return 1
        return self.count("kv_heads", layer) or self.count("heads", layer) or None

    @property
    def family(self) -> str:
        return str(self.get("model_type"))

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
        is_diffusers = "_class_name" in self.config.values
        is_t5_gguf = self.get("attention.relative_buckets_count") is not None
        return not (is_diffusers or self.flag("is_encoder_decoder") or is_t5_gguf)

    @property
    def is_decoder(self) -> bool:
        """Whether the model generates token by token, and does so without an encoder."""
        if not self.has_one_stack or as_truth(self.get("use_bidirectional_attention")):
            return False
        if self.is_gguf:
            return self.layers is not None and self.flag("attention.causal") is not False
        has_cache_sizes = self.count("kv_heads") or self.count("latent_dim")
        return bool(has_cache_sizes or _GENERATOR.search(self.architecture or ""))


def facts_of(checkpoint: Checkpoint, component: str = "") -> Facts:
    """Gather the facts. In a diffusers pipeline they are those of `component`."""
    if checkpoint.format == "gguf" and (name := checkpoint.metadata.get("general.architecture")):
        values = {"model_type": name, **gguf_settings(checkpoint.metadata, name)}
        return Facts(LenientConfig(values), printable(name), is_gguf=True)
    if checkpoint.format != "diffusers pipeline":
        return _from_config(checkpoint.config or _params_file(checkpoint))
    path = checkpoint.path / component / "config.json"
    own = read_object(path) if path in checkpoint.files else {}
    return _from_config({**own, "_class_name": checkpoint.config.get("_class_name")})


def _params_file(checkpoint: Checkpoint) -> dict[str, Any]:
    """Read what Meta's and Mistral's own releases have in place of a config."""
    paths = [path for path in checkpoint.side_files if path.name == "params.json"]
    return read_object(paths[0], checkpoint.file_system) if paths else {}


def _from_config(config: Mapping[str, Any]) -> Facts:
    values = dict(Config(config).tower("llm").values)
    for key in _PART_SECTIONS:
        if isinstance(section := values.get(key), dict):
            values = section | values
    match config:
        case {"_class_name": str(x)} | {"architectures": [str(x), *_]} | {"model_type": str(x)}:
            return Facts(LenientConfig(values), printable(x))
    return Facts(LenientConfig(values))
