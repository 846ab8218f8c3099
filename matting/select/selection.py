"""What a selector is: it decides what the subject is, and leaves the edge to a refiner."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from ..hints import Hint


@dataclass(frozen=True, eq=False)
class Selection:
    mask: Tensor
    """float32 [H, W] in 0..1, with the subject's edge at 0.5."""
    notes: tuple[str, ...] = ()
    """Doubts about it."""
    candidates: int = 1
    """How many masks the prompt could mean, this one included."""


class Selector(Protocol):
    def select(self, pixels: Tensor, hint: Hint, candidate: int = 0) -> Selection:
        """Find in pixels [H, W, 3] what the hint's box and points mean, or else the main subject.

        Candidate 0 is the selector's own choice, and higher ones step through the others.
        """
