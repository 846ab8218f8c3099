"""Measurements along a mask's outline, each spread over the pixels that are nearest to it."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Plane = NDArray[Any]


def blur(values: Plane, width: float) -> Plane:
    """Return the mean [H, W] under a tent that falls to 0 at about `width` pixels."""
    size = int(width) // 2 * 2 + 1
    once = ndimage.uniform_filter(values.astype(np.float32), size)
    return np.asarray(ndimage.uniform_filter(once, size))


class Outline:
    """The outermost pixels of a bool `subject` [H, W] that is neither empty nor full.

    Distances are counted in bands of `band` pixels, and every result is [H, W].
    """

    def __init__(self, subject: Plane, band: float) -> None:
        self.subject = subject
        self.band = band
        self._edge = subject & ndimage.binary_dilation(~subject)
        pixels, nearest = ndimage.distance_transform_edt(~self._edge, return_indices=True)
        self.distance: Plane = pixels.astype(np.float32) / band
        self._nearest = np.ravel_multi_index(tuple(nearest), subject.shape)

    def thickness(self, amounts: Plane, stretch: float) -> Plane:
        """Return the sum of `amounts` for each pixel of outline, over a `stretch` of it."""
        return self.mean(amounts, self._edge, stretch)

    def share(self, marked: Plane, ring: tuple[float, float], stretch: float) -> Plane:
        """Return the share that is marked among the pixels between two distances outside."""
        within = ~self.subject & (self.distance > ring[0]) & (self.distance <= ring[1])
        return self.mean(marked & within, within, stretch)

    def mean(self, amounts: Plane, counted: Plane, stretch: float) -> Plane:
        """Return the sum of `amounts` for each pixel that is `counted`, or 0 where none is."""
        sums, counts = (self._gather(plane, stretch) for plane in (amounts, counted))
        return np.asarray((sums / (counts + 1e-4)).ravel()[self._nearest])

    def _gather(self, values: Plane, stretch: float) -> Plane:
        sums = np.bincount(self._nearest.ravel(), values.ravel(), values.size)
        return blur(sums.reshape(values.shape), stretch * self.band)
