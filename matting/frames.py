"""An image with its prompt, and how batches of each are paired."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..core.errors import MattingError
from .pictures.images import ImageLike


@dataclass(frozen=True, eq=False)
class Frame:
    """What one cut-out is made from, not yet loaded or checked."""

    image: ImageLike
    mask: ImageLike | None = None
    trimap: ImageLike | None = None
    box: Sequence[float] | None = None
    points: Sequence[Sequence[float]] | None = None
    not_points: Sequence[Sequence[float]] | None = None
    is_empty: bool = False
    """Whether a detector found no subject, which is not the same as giving no prompt."""
    notes: tuple[str, ...] = ()


def pair(**batches: Any) -> list[dict[str, Any]]:
    """Take an item of each batch for each result. A batch of one pairs with any other."""
    given = {name: batch for name, batch in batches.items() if batch is not None}
    for name, batch in given.items():
        if isinstance(batch, (str, bytes)) or not hasattr(batch, "__len__"):
            raise MattingError(f"The {name} batch is a {type(batch).__name__}.", "Give a list.")
    sizes = {name: len(batch) for name, batch in given.items()}
    count = max(sizes.values())
    if not set(sizes.values()) <= {1, count}:
        found = ", ".join(f"{size} for {name}" for name, size in sizes.items())
        raise MattingError(f"The batch sizes differ: {found}.", "Give equally many, or one.")
    return [{name: given[name][i % size] for name, size in sizes.items()} for i in range(count)]
