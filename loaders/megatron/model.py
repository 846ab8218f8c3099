"""What resharding needs to know of a model: its family's tables, and a few sizes."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from ...core.errors import CheckpointError, Option
from ...core.layout import MAX_RANKS, Layout
from ...core.text import quoted
from ..config import TIED, Config, TowerKey, Values, with_setting
from .families import FAMILIES
from .rules import TITLES, Family, Tower

LAYERS = ("encoder_layers", "depth", "num_hidden_layers")
HEADS = ("encoder_attention_heads", "num_heads", "num_attention_heads")
KV_HEADS = ("num_key_value_heads",)
EXPERTS = ("num_local_experts", "num_experts")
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
    config: Values
    sizes: Mapping[TowerKey, Sizes]
    unfused: bool = False

    @classmethod
    def of(cls, config: Values, path: Path) -> Model:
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

    def settings(self, tower: TowerKey) -> Config:
        return Config(self.config, self.path).tower(tower)

    @property
    def says_tied(self) -> bool | None:
        return Config(self.config, self.path).says_tied

    @property
    def needs_head(self) -> bool:
        """Whether the config unties the head, and none of its sections says otherwise."""
        return self.says_tied is False and not self.settings("llm").flag(TIED)

    @property
    def is_guessed(self) -> bool:
        """Whether this is the base of a LoRA that came without a config."""
        return not self.sizes["llm"].heads

    def error(self, problem: str, advice: str, option: Option | None = None) -> CheckpointError:
        return CheckpointError(self.path, problem, advice, option)


def adapter_model(
    path: Path, config: Values, layout: Layout, known: Callable[[Model], int]
) -> Model:
    """Return the config's model, or else one with the layout's layers.

    Its family is the first that has the layout's towers and knows most of the tensors. A config
    with nothing but a `model_type` names the family.
    """
    if config.keys() - {"model_type"}:
        return replace(Model.of(config, path), unfused=True)
    counts = {tower: sum(layout.layer_counts(tower)) for tower in TITLES}
    named = [kind for kind in FAMILIES if kind == config.get("model_type")]
    models = []
    for kind in named or FAMILIES:
        sizes = {t.key: Sizes(counts[t.key] or MAX_RANKS) for t in FAMILIES[kind].towers}
        # Every expert rank holds the same copy of a LoRA that leaves the experts alone.
        sizes["llm"] = replace(sizes["llm"], experts=layout.ep_size)
        if named or all(tower in sizes for tower, count in counts.items() if count):
            models.append(Model(path, kind, {"model_type": kind}, sizes, unfused=True))
    return max(models, key=known)


def with_overrides(config: Values, overrides: Mapping[str, int]) -> Values:
    for key, (tower, keys) in OVERRIDES.items():
        if config and key in overrides:
            config = with_setting(config, tower, keys, overrides[key])
    return config


def with_decoder_of(config: Values, second: Values) -> Values:
    """Return a config with the language model of another. Its rotary sections stay the tower's."""
    ours, theirs = (Config(values).tower("llm") for values in (config, second))
    rotary = [decoder.get("rope_parameters") for decoder in (ours, theirs)]
    values = {key: second.get(key, theirs.get(key)) for key in _DECODER_SETTINGS}
    if isinstance(rotary[1], dict):
        values["rope_theta"] = rotary[1].get("rope_theta")
    if isinstance(rotary[0], dict) and values["rope_theta"]:
        values["rope_parameters"] = {**rotary[0], "rope_theta": values.pop("rope_theta")}
    for key, value in values.items():
        if value is not None or (key in _DERIVED and ours.spelling(key)):
            config = with_setting(config, "llm", (key,), value)
    return config


@cache
def _unfused_towers(kind: str) -> tuple[Tower, ...]:
    return tuple(tower.unfused() for tower in FAMILIES[kind].towers)


def _kind(config: Values, path: Path) -> str:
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


def _sizes(config: Values, tower: TowerKey, family: Family, path: Path) -> Sizes:
    settings = Config(config, path).tower(tower)

    def count(keys: tuple[str, ...], default: int | None = None) -> int:
        default = family.defaults.get(keys[-1], default)
        value = settings.count(*keys, least=0 if default == 0 else 1, most=MAX_RANKS)
        if value is not None:
            return value
        if default is None:
            problem = f"the config of {TITLES[tower]} has no {' or '.join(reversed(keys))}."
            raise CheckpointError(path, problem, "Correct config.json.")
        return default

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
