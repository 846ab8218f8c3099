"""The size of a decoder's cache of keys and values, at any context."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

ELEMENT_BYTES = 2  # float16 or bfloat16, every engine's default


@dataclass(frozen=True)
class KvLayer:
    """What one attention layer keeps. A latent cache (MLA) is one head, so it is never split."""

    index: int
    heads: int
    head_elements: int
    """Of one head and one token, key and value together."""
    window: int | None = None

    def elements(self, tokens: int, devices: int = 1) -> int:
        kept = tokens if self.window is None else min(tokens, self.window)
        return kept * -(-self.heads // devices) * self.head_elements


@dataclass(frozen=True)
class KvCache:
    """The layers that keep something per token. Linear attention keeps nothing of the kind."""

    kind: Literal["gqa", "mla", "none"]
    layers: tuple[KvLayer, ...]

    def nbytes(self, tokens: int, element_bytes: float = ELEMENT_BYTES, devices: int = 1) -> int:
        """Return the bytes of one sequence on the fullest of `devices` in tensor parallel."""
        return round(sum(layer.elements(tokens, devices) for layer in self.layers) * element_bytes)

    @property
    def windowed_layers(self) -> int:
        return sum(layer.window is not None for layer in self.layers)

    @property
    def full_layers(self) -> int:
        return len(self.layers) - self.windowed_layers

    @property
    def window(self) -> int | None:
        """The longest, where layers differ."""
        return max((layer.window for layer in self.layers if layer.window), default=None)

    def to_json(self, context: int) -> dict[str, Any]:
        sizes = {layer.elements(1) * ELEMENT_BYTES for layer in self.layers} or {0}
        return {
            "kind": self.kind,
            "bytes_per_element": ELEMENT_BYTES,
            "bytes_per_token_per_layer": sizes.pop() if len(sizes) == 1 else None,
            "full_layers": self.full_layers,
            "windowed_layers": self.windowed_layers,
            "window": self.window,
            "bytes_per_token": self.nbytes(1),
            f"bytes_at_{context}_tokens": self.nbytes(context),
        }
