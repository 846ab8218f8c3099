"""The one reader of settings: a model's, an adapter's, a quantizer's or a layout's. No torch."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

from ..core.errors import ConfigError
from ..core.text import printable, shown
from ..core.values import as_integer, as_number, as_truth

MAX_COUNT = 1 << 40  # beyond any size of a model, and safe to multiply
TIED = "tie_word_embeddings"

Values = Mapping[str, Any]
TowerKey = Literal["llm", "vit", "audio"]
Value = TypeVar("Value")

# Where a multimodal config keeps each tower's settings, at its top or under `thinker_config`.
TOWER_SECTIONS: dict[TowerKey, tuple[str, ...]] = {
    "llm": ("text_config", "llm_config", "language_config"),
    "vit": ("vision_config",),
    "audio": ("audio_config",),
}


@dataclass(frozen=True)
class Config:
    """Settings that are asked for by type, each under one or more spellings.

    One that is absent or null gives None. One of the wrong type raises ConfigError.
    """

    values: Values
    path: Path = field(default=Path("config.json"), compare=False)
    """What errors name."""

    def get(self, *keys: str, default: Any = None) -> Any:
        key = self.spelling(*keys)
        return default if key is None else self.values[key]

    def spelling(self, *keys: str) -> str | None:
        """Return the first of these keys that is set."""
        return next((key for key in keys if self.values.get(key) is not None), None)

    def count(self, *keys: str, least: int = 0, most: int = MAX_COUNT) -> int | None:
        def within(value: object) -> int | None:
            number = as_integer(value)
            return number if number is not None and least <= number <= most else None

        return self._read(keys, within, f"a whole number from {least} to {most:,}")

    def number(self, *keys: str) -> float | None:
        return self._read(keys, as_number, "a finite number")

    def flag(self, *keys: str) -> bool | None:
        return self._read(keys, as_truth, "true or false")

    def text(self, *keys: str) -> str | None:
        return self._read(keys, lambda v: v if isinstance(v, str) else None, "text in quotes")

    def group(self, *keys: str) -> Config:
        """Return the settings under a key, which are none if it is absent."""
        values = self._read(keys, lambda v: v if isinstance(v, Mapping) else None, "a group")
        return replace(self, values=values or {})

    def tower(self, tower: TowerKey) -> Config:
        """Return a tower's settings. The language model's own stand above those at the top."""
        outside_in = reversed(sections(self.values, tower))
        return replace(self, values={k: v for part in outside_in for k, v in part.items()})

    @cached_property
    def says_tied(self) -> bool | None:
        """Whether the head is the embedding. transformers 5 reads this at the top."""
        return (self if self.spelling(TIED) else self.tower("llm")).flag(TIED)

    def refuse(self, problem: str) -> None:
        """Deal with a value of the wrong type."""
        raise ConfigError(self.path, problem, "Correct it in the config.")

    def _read(
        self, keys: tuple[str, ...], convert: Callable[[Any], Value | None], expected: str
    ) -> Value | None:
        if (key := self.spelling(*keys)) is None:
            return None
        if (value := convert(self.values[key])) is None:
            self.refuse(f"{printable(key)} must be {expected}, not {shown(self.values[key])}.")
        return value


def sections(values: Values, tower: TowerKey) -> list[Any]:
    """List the places of a tower's settings, from the innermost out."""
    holders = [part for part in (values.get("thinker_config"), values) if isinstance(part, Mapping)]
    own = [holder.get(key) for holder in holders for key in TOWER_SECTIONS[tower]]
    return [part for part in own if isinstance(part, Mapping)] + holders * (tower == "llm")


def with_setting(values: Values, tower: TowerKey, keys: tuple[str, ...], value: object) -> Values:
    """Return a config with a setting changed wherever it is, or added under its last name."""
    changed = copy.deepcopy(dict(values))
    parts = sections(changed, tower)
    places = [(part, key) for part in parts for key in keys if key in part]
    for part, key in places or [(part, keys[-1]) for part in parts[:1]]:
        part[key] = value
    return changed


def gguf_settings(metadata: Mapping[str, str], architecture: str) -> dict[str, Any]:
    """Return the keys such as `llama.block_count` without the architecture, and their values."""

    def parsed(text: str) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return text

    start = f"{architecture}."
    return {key[len(start) :]: parsed(v) for key, v in metadata.items() if key.startswith(start)}
