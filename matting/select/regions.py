"""The connected parts of bool regions [H, W]."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Array = NDArray[Any]


def grown(region: Array, radius: int) -> Array:
    """Grow a region by a square."""
    result: Array = ndimage.maximum_filter(region, 2 * radius + 1)
    return result


def shrunk(region: Array, radius: int) -> Array:
    """Shrink a region by a square. The frame is not its edge."""
    return ~grown(~region, radius)


def parts_with(region: Array, weights: Array, more_than: float = 0) -> Array:
    """Keep the parts of a region whose pixels' weights add up to more than the given sum."""
    parts, _ = ndimage.label(region)
    kept: Array = region & (np.bincount(parts.ravel(), weights.ravel()) > more_than)[parts]
    return kept


def one_per_part(region: Array) -> Array:
    """Mark one pixel in each part of a region."""
    parts, _ = ndimage.label(region)
    marked = np.zeros_like(region)
    marked.flat[np.unique(parts, return_index=True)[1]] = True
    return marked & region


def holes_in(region: Array) -> Array:
    """Mark what a region encloses."""
    holes: Array = ~region & ~parts_with(~region, rim(region.shape))
    return holes


def rim(shape: tuple[int, ...], depth: int = 1) -> Array:
    """Mark the frame's outermost pixels."""
    region = np.ones(shape, bool)
    region[depth:-depth, depth:-depth] = False
    return region
