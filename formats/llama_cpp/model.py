"""Checked access to what llama.cpp's converter wrote about a model.

Its settings are keys such as `llama.attention.head_count`, which start with the architecture.
"""

from __future__ import annotations

import json
import struct
from dataclasses import dataclass
from typing import Any

from ...core.errors import SchemeError
from ...core.text import printable, quoted
from ...loaders.checkpoint import Checkpoint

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

    def keys_under(self, prefix: str) -> list[str]:
        start = f"{self.architecture}.{prefix}"
        return [key.partition(".")[2] for key in self.checkpoint.metadata if key.startswith(start)]

    def value(self, key: str, default: Any = None) -> Any:
        text = self.checkpoint.metadata.get(f"{self.architecture}.{key}")
        try:
            return default if text is None else json.loads(text)
        except (ValueError, RecursionError):
            return text

    def count(self, key: str, default: int | None = None) -> int:
        return int(self._positive(key, default, (int,), "whole number"))

    def number(self, key: str, default: float | None = None) -> float:
        return _as_written(self._positive(key, default, (int, float), "number"))

    def expect(self, key: str, supported: Any) -> None:
        """Refuse a setting for which the model's class in transformers has no place."""
        if self.value(key, supported) != supported:
            raise self.error(
                f"has {self._setting(key)}, and its config can only express "
                f"{json.dumps(supported)}.",
                USE_THE_ORIGINAL,
            )

    def _positive(self, key: str, default: Any, types: tuple[type, ...], kind: str) -> Any:
        value = self.value(key, default)
        if type(value) not in types or not 0 < value < MAX_SETTING:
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
