"""What a file is, and where it goes in ComfyUI."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...formats.kinds import Kind
from ...formats.lora.description import LoraDescription


@dataclass(frozen=True)
class Identity:
    kind: str = Kind.UNKNOWN.value
    family: str | None = None
    family_source: str | None = None
    """What tells the family: its layers, its header or ComfyUI."""
    folder: str | None = None
    """Under ComfyUI's `models`."""
    loader: str | None = None
    lora: LoraDescription | None = None
    metadata: tuple[tuple[str, str], ...] = ()
    """The header's first entries, shortened and printable."""
    metadata_count: int = 0

    @property
    def is_language_model(self) -> bool:
        return self.kind == Kind.LANGUAGE_MODEL.value

    def to_json(self) -> dict[str, Any]:
        lora = self.lora.to_json() if self.lora else None
        return vars(self) | {"lora": lora, "metadata": dict(self.metadata)}
