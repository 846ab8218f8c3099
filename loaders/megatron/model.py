"""What resharding needs to know of a model: its family's tables, and a few sizes."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ...core.errors import CheckpointError, Option
from ...core.layout import MAX_RANKS
from ...core.text import printable, quoted
from .families import FAMILIES
from .rules import TITLES, Family, Tower, TowerKey

Config = Mapping[str, Any]

# Where a config may keep a tower's settings. The first that has a setting gives it.
_SECTIONS: dict[TowerKey, tuple[tuple[str, ...], ...]] = {
    "llm": (("thinker_config", "text_config"), ("text_config",), ()),
    "vit": (("thinker_config", "vision_config"), ("vision_config",)),
    "audio": (("thinker_config", "audio_config"), ("audio_config",)),
}
LAYERS = ("encoder_layers", "depth", "num_hidden_layers")
HEADS = ("encoder_attention_heads", "num_heads", "num_attention_heads")
KV_HEADS = ("num_key_value_heads",)
EXPERTS = ("num_local_experts", "num_experts")
TIED = "tie_word_embeddings"
GIVE_CONFIG = Option("config", "Or give it with {}.")
OVERRIDES: dict[str, tuple[TowerKey, tuple[str, ...]]] = {
    "num_experts": ("llm", EXPERTS),
    "num_key_value_heads": ("llm", KV_HEADS),
    "llm_num_layers": ("llm", LAYERS),
    "vit_num_layers": ("vit", ("depth",)),
    "audio_num_layers": ("audio", ("num_hidden_layers", "encoder_layers")),
    TIED: ("llm", (TIED,)),
}
"""What a layout file may say in place of the config."""

_DERIVED = ("num_key_value_heads", "head_dim", "layer_types", TIED)  # from the others, if absent
_DECODER_SETTINGS = (
    *("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "vocab_size"),
    *("rms_norm_eps", "rope_theta", "max_window_layers", "moe_intermediate_size"),
    *("num_experts_per_tok", *EXPERTS, *_DERIVED),
)


@dataclass(frozen=True)
class Sizes:
    """A tower's sizes. 0 is none, or for a LoRA without a config, not known."""

    layers: int
    heads: int = 0
    kv_heads: int = 0
    experts: int = 0


@dataclass(frozen=True)
class Model:
    path: Path
    """What errors name."""
    kind: str
    config: Config
    sizes: Mapping[TowerKey, Sizes]
    unfused: bool = False

    @classmethod
    def of(cls, config: Config, path: Path) -> Model:
        kind = _kind(config, path)
        family = FAMILIES[kind]
        sizes = {tower.key: _sizes(config, tower.key, family, path) for tower in family.towers}
        return cls(path, kind, config, sizes)

    @property
    def family(self) -> Family:
        return FAMILIES[self.kind]

    @property
    def towers(self) -> tuple[Tower, ...]:
        return _unfused_towers(self.kind) if self.unfused else self.family.towers

    @property
    def decoder(self) -> Tower:
        return self.towers[-1]

    @property
    def says_tied(self) -> bool | None:
        """Whether the config ties the head to the embedding, or None if it does not say."""
        tied = self.config.get(TIED, setting(self.config, "llm", (TIED,)))
        return None if tied is None else bool(tied)

    @property
    def needs_head(self) -> bool:
        """Whether the config unties the head, and none of its sections says otherwise."""
        return self.says_tied is False and not setting(self.config, "llm", (TIED,))

    @property
    def is_guessed(self) -> bool:
        """Whether this is the base of a LoRA that came without a config."""
        return not self.sizes["llm"].heads

    def error(self, problem: str, advice: str, option: Option | None = None) -> CheckpointError:
        return CheckpointError(self.path, problem, advice, option)


def setting(config: Config, tower: TowerKey, keys: tuple[str, ...]) -> Any:
    """Return a tower's setting under any of its names, or None."""
    values = (section.get(key) for section in _sections(config, tower) for key in keys)
    return next((value for value in values if value is not None), None)


def with_setting(config: Config, tower: TowerKey, keys: tuple[str, ...], value: object) -> Config:
    """Return a config with a setting changed wherever it is, or added under its last name."""
    changed = copy.deepcopy(dict(config))
    sections = _sections(changed, tower)
    places = [(section, key) for section in sections for key in keys if key in section]
    for section, key in places or [(section, keys[-1]) for section in sections[:1]]:
        section[key] = value
    return changed


def with_overrides(config: Config, overrides: Mapping[str, int]) -> Config:
    for key, (tower, keys) in OVERRIDES.items():
        if config and key in overrides:
            config = with_setting(config, tower, keys, overrides[key])
    return config


def with_decoder_of(config: Config, second: Config) -> Config:
    """Return a config with the language model of another. Its rotary sections stay the tower's."""
    rotary = [setting(c, "llm", ("rope_parameters",)) for c in (config, second)]
    values = {key: second.get(key, setting(second, "llm", (key,))) for key in _DECODER_SETTINGS}
    if isinstance(rotary[1], dict):
        values["rope_theta"] = rotary[1].get("rope_theta")
    if isinstance(rotary[0], dict) and values["rope_theta"]:
        values["rope_parameters"] = {**rotary[0], "rope_theta": values.pop("rope_theta")}
    for key, value in values.items():
        if value is not None or (key in _DERIVED and setting(config, "llm", (key,)) is not None):
            config = with_setting(config, "llm", (key,), value)
    return config


def _sections(config: Config, tower: TowerKey) -> list[Any]:
    found = []
    for path in _SECTIONS[tower]:
        section: Any = config
        for key in path:
            section = section.get(key) if isinstance(section, Mapping) else None
        if isinstance(section, Mapping):
            found.append(section)
    return found


@cache
def _unfused_towers(kind: str) -> tuple[Tower, ...]:
    return tuple(tower.unfused() for tower in FAMILIES[kind].towers)


def _kind(config: Config, path: Path) -> str:
    if not config:
        raise CheckpointError(
            path,
            "there is no config.json, which says how many heads and layers the model has.",
            "Put the model's config.json in this folder.",
            GIVE_CONFIG,
        )
    kind = str(config.get("model_type") or "")
    if not kind:
        name = re.sub(r"For[A-Z].*|[\W_]", "", str(config.get("architectures"))).lower()
        kind = next((known for known in FAMILIES if known.replace("_", "") == name), "")
    if kind not in FAMILIES:
        raise CheckpointError(
            path,
            f"Megatron's names are not known for the model_type {quoted(kind)}, only for "
            f"{', '.join(FAMILIES)}.",
            "The layout 'dcp' takes any model.",
        )
    return kind


def _sizes(config: Config, tower: TowerKey, family: Family, path: Path) -> Sizes:
    def count(keys: tuple[str, ...], default: int | None = None) -> int:
        value = setting(config, tower, keys)
        value = family.defaults.get(keys[-1], default) if value is None else value
        if type(value) is not int or not (0 < value <= MAX_RANKS or value == default):
            found = "no" if value is None else f"{printable(repr(value))} for"
            raise CheckpointError(
                path,
                f"the config of {TITLES[tower]} has {found} {' or '.join(reversed(keys))}.",
                "Correct config.json.",
            )
        return value

    heads = count(HEADS)
    sizes = Sizes(count(LAYERS), heads, count(KV_HEADS, heads), count(EXPERTS, 0))
    if heads % sizes.kv_heads:
        raise CheckpointError(
            path,
            f"the config has {heads} attention heads, which do not share {sizes.kv_heads} "
            "key-value heads evenly.",
            "Correct num_key_value_heads.",
        )
    return sizes
