"""What a search for layouts found."""

from __future__ import annotations

from dataclasses import dataclass

from .accelerators import Accelerator
from .megatron import megatron_environment, megatron_flags
from .search.fastest import Found
from .shape.sizes import TOWER_KEYS, ModelShape


@dataclass(frozen=True)
class Outcome(Found):
    source: str
    shape: ModelShape | None
    """None for a profile."""
    accelerator: Accelerator
    memory_limit_mib: float | None
    notes: tuple[str, ...] = ()
    detail: bool = False

    @property
    def fits(self) -> bool:
        return bool(self.best)

    @property
    def megatron_flags(self) -> str:
        """The winner's. Empty if nothing fits."""
        vocabulary = self.shape.vocabulary if self.shape else None
        return " ".join(megatron_flags(self.plan, vocabulary)) if self.fits else ""

    @property
    def megatron_environment(self) -> dict[str, str]:
        """What must be set where the flags are used."""
        return megatron_environment(self.plan) if self.fits else {}

    @property
    def needs_engine_names(self) -> bool:
        """The flags leave Megatron-LM its default layers. A model with towers is MindSpeed-MM's."""
        return self.shape is not None and not any(map(self.shape.facts.get, TOWER_KEYS))
