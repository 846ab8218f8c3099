"""A checkpoint's quantization config, wherever its writer put it, with the user's on top."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core.errors import ConfigError
from ...core.patterns import Matches, match_all
from ...loaders.checkpoint import Checkpoint
from ...loaders.config import Config, sections
from ...loaders.reading.json_files import parse_object, read_object
from ...loaders.reading.source import reading
from ...loaders.reading.typed_files import TypingError, parse_json, read_typed, unknown_keys

SECTION = "quantization_config"
SECTIONS = (SECTION, "compression_config")  # compressed-tensors' first name for it
IGNORE_KEYS = (
    "ignore",
    "modules_to_not_convert",
    "exclude_modules",
    "ignored_layers",
    "llm_int8_skip_modules",
)
# Writers state some values twice. The user's has to replace every spelling.
SYNONYMS = (
    {"bits", "w_bit", "wbits"},
    {"group_size", "q_group_size"},
    {"format", "checkpoint_format"},
)
# What the dialects read, at the top and in a compressed-tensors group. A near miss is a typo.
KEYS = (
    *("quant_method", "method", "quant_algo", "version", "model_type", "quantization", *SECTIONS),
    *("desc_act", "sym", "dynamic", "is_marlin_format", "weight_block_size", *IGNORE_KEYS),
    *("config_groups", "sparsity_config", "transform_config", "weight_scale_semantics"),
    *("kv_cache_scheme", "kv_cache_quant_algo", *sorted(set().union(*SYNONYMS))),
)
GROUP_KEYS = (
    *("targets", "weights", "format", "type", "num_bits", "strategy", "group_size"),
    *("block_structure", "symmetric", "actorder", "dynamic"),
)
# Side files that hold nothing else, each with the method that it implies.
SETTINGS_FILES = {
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
    "hf_quant_config.json": "modelopt",
}


class Settings(Config):
    """A quantization config. It says how layers are quantized; their tensors say which are."""

    @property
    def method(self) -> str:
        """The writer, in lower case, or nothing if there is no config."""
        if "quant_algo" in self.values:
            return "modelopt"
        implied = "compressed-tensors" if "config_groups" in self.values else ""
        named = self.values.get("quant_method") or self.values.get("method") or implied
        return str(named).lower().replace("_", "-")

    @property
    def ignored(self) -> list[str]:
        lists = (self.get(key, default=[]) for key in IGNORE_KEYS)
        return [
            str(name) for names in lists for name in (names if type(names) is list else [names])
        ]

    def overridden_by(self, user: Settings) -> Settings:
        """Put the user's values on top. The layers that they ignore stay quantized."""
        own = {key: value for key, value in user.values.items() if key not in IGNORE_KEYS}
        if user.method in ("", self.method):
            respelled = {key for keys in SYNONYMS if own.keys() & keys for key in keys}
            kept = {key: value for key, value in self.values.items() if key not in respelled}
            return replace(self, values={**kept, **own})
        return replace(self, values={**own, "ignore": self.ignored})

    def ignoring(self, modules: Iterable[str]) -> dict[str, Any]:
        """Return the config, with further modules listed as not quantized."""
        usual = "ignore" if self.method in ("compressed-tensors", "modelopt") else IGNORE_KEYS[1]
        key = next((key for key in IGNORE_KEYS if key in self.values), usual)
        return {**self.values, key: [*self.ignored, *modules]}


def settings_of(checkpoint: Checkpoint) -> Settings:
    """Look in config.json, then in the writers' own files, then in the header."""
    values: dict[str, Any] = {}
    for path in checkpoint.side_files:
        if path.name in SETTINGS_FILES:
            own = read_object(path, checkpoint.file_system)
            own = section_in(own) or own
            values |= {"quant_method": own.get("method") or SETTINGS_FILES[path.name], **own}
        elif path.name == "params.json" and not checkpoint.config:  # Mistral's
            own = section_in(read_object(path, checkpoint.file_system))
            values |= {"quant_method": "fp8"} if own.get("qformat_weight") == "fp8_e4m3" else own
    values |= section_in(checkpoint.config)
    if not values and SECTION in checkpoint.metadata:
        with reading(checkpoint.path):
            values = parse_object(checkpoint.metadata[SECTION].encode(errors="replace"), SECTION)
    return Settings(values, checkpoint.path)


def read_override(source: Path | Mapping[str, Any]) -> tuple[Mapping[str, Any], list[str]]:
    """Return the user's config, and those of its quantization keys that no dialect reads."""
    try:
        config = parse_json(read_typed(source)) if isinstance(source, Path) else source
        if not isinstance(config, Mapping):
            raise TypingError('this is not a group of settings, such as {"bits": 4}.')
        settings = users_settings(config)
        for group in settings.group("config_groups").values.values():
            if isinstance(group, dict) and isinstance(weights := group.get("weights", {}), dict):
                unknown_keys([*group, *weights], GROUP_KEYS)
        return config, unknown_keys(settings.values, KEYS)
    except TypingError as error:
        path = source if isinstance(source, Path) else "config"
        raise ConfigError(path, error.problem, error.advice) from error


def users_settings(config: Mapping[str, Any]) -> Settings:
    """Read the user's config: a whole config.json, or only its quantization section."""
    own = {key: value for key, value in config.items() if key != "model_type"}
    section = section_in(own)
    extra = Settings(own).ignored if section else []
    return Settings({**section, "ignore": Settings(section).ignored + extra} if section else own)


def section_in(config: Mapping[str, Any]) -> dict[str, Any]:
    for holder in reversed(sections(config, "llm")):
        for key in (*SECTIONS, "quantization"):
            if isinstance(holder.get(key), dict) and holder[key]:
                return dict(holder[key])
    return {}


def without_section(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: without_section(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if key not in SECTIONS
    }


def header_entry(config: Mapping[str, Any]) -> dict[str, str]:
    """Return the metadata that lets a single file be decoded without its config.json."""
    section = section_in(config)
    return {SECTION: json.dumps(section)} if section else {}


def match_entries(
    entries: Iterable[str], names: Iterable[str], path: Path | None = None
) -> Matches:
    """Compare with exact names, and with `re:` and an expression anchored at the start."""
    entries, known = dict.fromkeys(entries), dict.fromkeys(names)
    found = match_all((e[3:] for e in entries if e.startswith("re:")), known, path=path)
    first = {name: f"re:{pattern}" for name, pattern in found.first.items()}
    first |= {entry: entry for entry in entries if entry in known}  # an exact name comes first
    idle = {f"re:{pattern}" for pattern in found.unused}
    unused = [e for e in entries if (e in idle if e.startswith("re:") else e not in known)]
    return Matches(first, unused)


def as_patterns(patterns: Iterable[str]) -> tuple[str, ...]:
    """Take one string as one pattern, not as its letters."""
    return (patterns,) if isinstance(patterns, str) else tuple(patterns)


def select(names: Iterable[str], patterns: Iterable[str]) -> tuple[set[str], list[str]]:
    """Return every tensor of the layers that `patterns` name, and the patterns that name none."""
    if not (patterns := as_patterns(patterns)):
        return set(), []
    layers = {name: _layer_of(name) for name in names}
    named, unused = match_entries(patterns, (name for layer in layers.values() for name in layer))
    return {name for name, layer in layers.items() if not named.keys().isdisjoint(layer)}, unused


_FUSED = re.compile(r"(.*experts\.[a-z_\d]+?)(?:_(?:weight_|input_)?scale\w*|_blocks)?")


def module_of(name: str) -> str:
    return name.partition(".weight.")[0] if ".weight." in name else name.rpartition(".")[0]


def _layer_of(name: str) -> tuple[str, str]:
    """Return the module that a tensor belongs to, and the name of its plain weight."""
    module, fused = module_of(name), _FUSED.fullmatch(name)
    return module, fused[1] if fused else f"{module}.weight" if module else name
