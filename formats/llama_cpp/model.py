"""Checked access to what llama.cpp's converter wrote about a model.

Its settings are keys such as `llama.attention.head_count`, which start with the architecture.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ...core.errors import SchemeError
from ...core.text import printable, quoted
from ...core.values import as_integer, as_number
from ...loaders.checkpoint import Checkpoint
from ...loaders.config import Config, gguf_settings

ARCHITECTURE_KEY = "general.architecture"
EMBEDDING = "token_embd.weight"
OUTPUT = "output.weight"
ROPE_FACTORS = "rope_freqs.weight"

USE_THE_ORIGINAL = "Use the model's safetensors release."
CONVERT_AGAIN = "Download or convert the model again."

MAX_SETTING = 1 << 64  # no key holds a larger whole number, and no setting needs one


@dataclass(frozen=True)
class Model:
    """A checkpoint with llama.cpp's names. Keys are given without the architecture."""

    checkpoint: Checkpoint
    architecture: str

    def error(self, problem: str, advice: str) -> SchemeError:
        return SchemeError(
            self.checkpoint.path, f"this {quoted(self.architecture)} model {problem}", advice
        )

    @cached_property
    def settings(self) -> Config:
        return Config(gguf_settings(self.checkpoint.metadata, self.architecture))

    def without(self, key: str) -> Model:
        """Hide a setting that the caller deals with itself."""
        metadata = dict(self.checkpoint.metadata)
        metadata.pop(f"{self.architecture}.{key}", None)
        return replace(self, checkpoint=replace(self.checkpoint, metadata=metadata))

    def count(self, key: str, default: int | None = None) -> int:
        return int(self._positive(key, default, as_integer, "whole number"))

    def number(self, key: str, default: float | None = None) -> float:
        return _as_written(self._positive(key, default, as_number, "number"))

    def expect(self, key: str, supported: Any) -> None:
        """Refuse a setting for which the model's class in transformers has no place."""
        if self.settings.get(key, default=supported) != supported:
            raise self.error(
                f"has {self._setting(key)}, and its config can only express "
                f"{json.dumps(supported)}.",
                USE_THE_ORIGINAL,
            )

    def _positive(
        self, key: str, default: Any, convert: Callable[[object], float | None], kind: str
    ) -> float:
        value = convert(self.settings.get(key, default=default))
        if value is None or not 0 < value < MAX_SETTING:
            raise self.error(
                f"has {self._setting(key)}, where a positive {kind} is needed.", CONVERT_AGAIN
            )
        return value

    def _setting(self, key: str) -> str:
        name = f"{self.architecture}.{key}"
        text = self.checkpoint.metadata.get(name)
        return printable(f"no {name}" if text is None else f"{name} = {text}")


def _as_written(value: float) -> float:
    """Return the shortest decimal that gives the same float32: 1e-05, not 9.99999974e-06."""
    stored = struct.pack("f", value)
    decimals = (float(f"{value:.{digits}g}") for digits in range(1, 10))
    return next((short for short in decimals if struct.pack("f", short) == stored), value)
